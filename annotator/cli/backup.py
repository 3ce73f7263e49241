"""The `backup` command."""

from pathlib import Path
from typing import Annotated

import typer

from annotator.cli.console import show_progress
from annotator.cli.options import WorkspaceOption, open_existing_workspace


def create_backup(
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", description="A new or empty directory.")
    ],
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Copy the workspace, even while it is in use. The copy is itself a workspace."""
    from annotator.backup import back_up_workspace

    with show_progress() as progress:
        back_up_workspace(open_existing_workspace(workspace_directory), output_directory, progress)
    print(f"Backed up to {output_directory}")
