"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import print_stderr, show_progress
from annotator.cli.options import WorkspaceOption
from annotator.cli.snapshot import SnapshotOption
from learners.plurals import format_count
from learners.tasks import Task


def export_annotations(
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", description="A new or empty directory.")
    ],
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            description="coco (the default), yolo, voc, cadica, masks, nnunet, label-studio, "
            "dicom-seg or csv. For CT: nifti (the default), nnunet or dicom-seg.",
        ),
    ] = None,
    task: Annotated[
        Task | None,
        typer.Option(
            case_sensitive=False, description="By default stenosis, or the only task with readings."
        ),
    ] = None,
    snapshot: SnapshotOption = None,
    tracked: Annotated[
        bool,
        typer.Option(
            "--tracked",
            description="Add readings propagated to nearby cine frames, marked model-labelled.",
        ),
    ] = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Write the readings as a data set, with a data card."""
    with show_progress() as progress:
        summary = annotator.Workspace(workspace_directory).export(
            output_directory,
            format=format_name,
            task=task,
            snapshot=snapshot,
            tracked=tracked,
            progress=progress,
        )
    count = format_count(summary.count, summary.task.spec.unit.removesuffix("s"))
    inferred_task = "" if summary.task in (task, Task.STENOSIS) else f" of {summary.task}"
    print(f"Exported {count}{inferred_task} to {output_directory}", flush=True)
    print_stderr(*summary.notes)
