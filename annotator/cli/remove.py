"""The `remove` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.console import print_stderr
from annotator.cli.options import (
    FrameOption,
    ImportOption,
    PatientOption,
    SourcePathsArgument,
    WorkspaceOption,
    open_existing_workspace,
)
from learners.errors import UserError
from learners.plurals import format_count

if TYPE_CHECKING:
    from annotator.curation.removal import RemovalPlan


def remove_frames(
    paths: SourcePathsArgument = None,
    import_ids: ImportOption = None,
    patients: PatientOption = None,
    frame_names: FrameOption = None,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", "-y", description="Do not ask for confirmation.")
    ] = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Delete imports, patients or frames. Their readings and Label Studio tasks are deleted too."""
    from annotator.curation.removal import remove_selection
    from annotator.curation.selection import FrameSelection

    def confirm_plan(plan: RemovalPlan) -> bool:
        _print_plan(plan)
        try:
            return is_confirmed or typer.confirm("This cannot be undone. Continue?", err=True)
        except typer.Abort:
            return False

    workspace = open_existing_workspace(workspace_directory)
    selection = FrameSelection(paths or (), import_ids or (), patients or (), frame_names or ())
    plan = remove_selection(workspace, selection, confirm_plan)
    if plan is None:
        raise UserError("nothing was removed; answer y, or pass --yes")
    frames = format_count(plan.frame_count, "frame")
    print(f"Removed {frames} and {format_count(plan.annotation_count, 'reading')}.", flush=True)
    if external_project := workspace.secrets.joined:
        url = external_project.address
        print_stderr(f"Their tasks in the project at {url} are ignored; delete them there.")
    elif workspace.label_studio_directory.exists() and not workspace.is_locked("up"):
        print_stderr("Their Label Studio tasks are deleted when `annotator up` next runs.")


def _print_plan(plan: RemovalPlan) -> None:
    print(
        f"To remove: {format_count(plan.frame_count, 'frame')} "
        f"of {format_count(plan.patient_count, 'known patient')}, and "
        f"{format_count(plan.annotation_count, 'reading')} "
        f"({plan.label_studio_annotation_count:,} made in Label Studio)."
    )
    if plan.shared_frame_count:
        shared = format_count(plan.shared_frame_count, "frame stays", "frames stay")
        print(f"{shared} because of another import.")
    if plan.snapshot_names:
        print(f"Snapshots that lose them: {', '.join(plan.snapshot_names)}")
    names = ", ".join(plan.model_names)
    models = f"{names} (their weights do not change)" if names else "none"
    print(f"Models trained on them: {models}", flush=True)
