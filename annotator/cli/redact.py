"""The `redact` command."""

from annotator.cli.console import exit_on_errors, show_progress
from annotator.cli.options import DryRunOption, WorkspaceOption, open_existing_workspace
from learners.plurals import format_count


def redact_frames(
    dry_run: DryRunOption = False, workspace_directory: WorkspaceOption = None
) -> None:
    """Blank burned-in text in frames added by version 0.3.0."""
    from annotator.curation.redaction import redact_workspace

    workspace = open_existing_workspace(workspace_directory)
    with show_progress() as progress:
        report = redact_workspace(workspace, progress, is_dry_run=dry_run)
    action = "would blank" if dry_run else "blanked"
    blanked_count = len(report.blanked_names)
    scanned = format_count(report.scanned_count, "frame")
    print(f"Scanned {scanned} and {action} text in {blanked_count:,}.")
    for name in report.blanked_names:
        print(f"  {name}")
    exit_on_errors(report.errors)
