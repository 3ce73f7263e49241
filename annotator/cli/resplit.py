"""The `resplit` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.console import print_stderr
from annotator.cli.options import (
    DryRunOption,
    FrameOption,
    ImportOption,
    MetadataOption,
    PatientOption,
    PatientPatternOption,
    SourcePathsArgument,
    SplitOption,
    WorkspaceOption,
    open_existing_workspace,
)
from learners.plurals import format_count

if TYPE_CHECKING:
    from annotator.curation.resplitting import ResplitReport


def resplit_frames(
    paths: SourcePathsArgument = None,
    patient_pattern: PatientPatternOption = None,
    metadata_path: MetadataOption = None,
    split: SplitOption = None,
    import_ids: ImportOption = None,
    patients: PatientOption = None,
    frame_names: FrameOption = None,
    redraw: Annotated[
        bool,
        typer.Option(
            "--redraw", description="Ignore declared train and val splits; hold out a fifth."
        ),
    ] = False,
    dry_run: DryRunOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Correct patients and splits. Each patient is put into one split."""
    from annotator.api.arguments import parse_split
    from annotator.curation.resplitting import resplit_workspace
    from annotator.curation.selection import FrameSelection
    from annotator.ingestion.options import GroupingOptions

    report = resplit_workspace(
        open_existing_workspace(workspace_directory),
        FrameSelection(paths or (), import_ids or (), patients or (), frame_names or ()),
        GroupingOptions(patient_pattern, metadata_path, parse_split(split)),
        redraw=redraw,
        is_dry_run=dry_run,
    )
    _print_report(report, is_dry_run=dry_run)


def _print_report(report: ResplitReport, *, is_dry_run: bool) -> None:
    from annotator.imaging.records import Split

    change_verb, move_verb = ("Would change", "move") if is_dry_run else ("Changed", "moved")
    print(
        f"{change_verb} the patient of {format_count(report.corrected_count, 'frame')} "
        f"and {move_verb} {format_count(report.moves.total(), 'frame')}."
    )
    for (old_split, new_split), count in sorted(report.moves.items()):
        print(f"  {old_split} to {new_split}: {count:,}")
    split_counts = ", ".join(f"{report.split_counts[split]:,} {split}" for split in Split)
    print(f"Splits    {split_counts}")
    print(f"Patients  {report.patient_counts}", flush=True)
    if model_names := ", ".join(report.model_names):
        print(f"Trained on frames now held out, so not scored on them: {model_names}")
    print_stderr(*report.notes)
