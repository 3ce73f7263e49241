"""The `pseudonymize` command."""

from annotator.cli.options import WorkspaceOption, open_existing_workspace
from learners.plurals import format_count


def pseudonymize_frames(workspace_directory: WorkspaceOption = None) -> None:
    """Replace identifying file names. These may hold a name, a date or a record number."""
    from annotator.curation.pseudonymizing import pseudonymize_names

    replaced_count = pseudonymize_names(open_existing_workspace(workspace_directory))
    print(f"Replaced the names of {format_count(replaced_count, 'frame')}.")
