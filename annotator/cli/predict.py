"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import exit_on_errors, print_stderr, show_progress
from annotator.cli.options import (
    BurnedInOption,
    ModelOption,
    PathsArgument,
    TaskOption,
    WorkspaceOption,
)
from learners.tasks import Task


def predict_files(
    paths: PathsArgument,
    output_path: Annotated[
        Path,
        typer.Option(
            "--out",
            description="A .json file for COCO, or a .csv table. "
            "For CT, a .nii.gz file or a directory.",
        ),
    ],
    task: TaskOption = Task.STENOSIS,
    model: ModelOption = None,
    overlay_directory: Annotated[
        Path | None,
        typer.Option("--overlay", metavar="DIR", description="Write an overlay for each frame."),
    ] = None,
    all_frames: Annotated[
        bool,
        typer.Option(
            "--all-frames", description="Predict every frame of a cine, not only its key frames."
        ),
    ] = False,
    allow_burned_in: BurnedInOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Suggest regions for files. No workspace is needed."""
    loaded_model = annotator.Workspace(workspace_directory).load_model(model, task=task)
    with show_progress() as progress:
        summary = loaded_model.write_predictions(
            paths,
            output_path,
            overlay_directory=overlay_directory,
            all_frames=all_frames,
            allow_burned_in=allow_burned_in,
            progress=progress,
        )
    print_stderr(*summary.notes)
    for message in summary.messages:
        print(message, flush=True)
    exit_on_errors(summary.errors)
