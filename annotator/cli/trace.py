"""The `trace` command."""

import annotator
from annotator.cli.console import print_stderr, print_table
from annotator.cli.options import (
    MetadataOption,
    PathsArgument,
    PatientPatternOption,
    WorkspaceOption,
)


def trace_files(
    paths: PathsArgument,
    patient_pattern: PatientPatternOption = None,
    metadata_path: MetadataOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Show the pseudonyms and frames of original files."""
    from annotator.api.trace import trace_sources
    from annotator.ingestion.options import GroupingOptions

    workspace = annotator.Workspace(workspace_directory)
    # Only the default workspace may be absent, so that a mistyped one gives no wrong pseudonyms.
    context = workspace.context if workspace_directory or workspace.exists() else None
    grouping = GroupingOptions(patient_pattern, metadata_path)
    traced_files, errors = trace_sources(paths, context, grouping)
    print_table(("File", "Frame", "Split", "Patient", "Study", "Series"), traced_files)
    if context is None:
        print_stderr(
            f"Used the per-user pseudonym key: there is no workspace at {workspace.directory}"
        )
    print_stderr(*errors)
