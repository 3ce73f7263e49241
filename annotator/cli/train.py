"""The `train` command."""

import os
import signal
from typing import Annotated

import typer

import annotator
from annotator.cli.console import print_stderr, show_progress
from annotator.cli.options import TaskOption, WorkspaceOption
from annotator.cli.snapshot import SnapshotOption
from learners.plurals import format_count
from learners.tasks import Task

NICENESS = 10


def train_model(
    task: TaskOption = Task.STENOSIS,
    learner: Annotated[
        str | None, typer.Option(description="The learner; by default the served model's.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(ge=0.01, le=1e5, description="The training time in minutes.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(ge=1, description="Training steps, instead of a time.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(description="With --steps, gives the same weights each time.")
    ] = None,
    snapshot: SnapshotOption = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="NAME|scratch", description="By default, the served model."),
    ] = None,
    until_plateau: Annotated[
        bool,
        typer.Option(
            "--until-plateau",
            description="unet: stop when the score on held-out training patients levels off.",
        ),
    ] = False,
    learning_rate: Annotated[
        float | None, typer.Option(description="The peak learning rate.")
    ] = None,
    resolution: Annotated[
        int | None, typer.Option(metavar="PIXELS", description="The network's input size.")
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(
            description="yolo: a weights file to start from, or a size such as yolov8m-seg."
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            "--backbone", "--encoder", description="unet and classifier: a timm model's name."
        ),
    ] = None,
    imagenet: Annotated[
        bool, typer.Option("--imagenet", description="Download the backbone's ImageNet weights.")
    ] = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Run one round now. The result is served only if it beats the served model."""
    # A thread inherits its priority when it starts, so this precedes the imports that start any.
    os.nice(NICENESS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with show_progress() as progress:
        result = annotator.Workspace(workspace_directory).train(
            task,
            learner=learner,
            minutes=minutes,
            steps=steps,
            seed=seed,
            snapshot=snapshot,
            start=start,
            until_plateau=until_plateau,
            learning_rate=learning_rate,
            resolution=resolution,
            weights=weights,
            backbone=backbone,
            imagenet=imagenet,
            progress=progress,
        )
    outcome = "promoted" if result.is_promoted else "not promoted"
    print(f"{result.model_name} was {outcome}: {result.reason}", flush=True)
    print_stderr(_describe_run(result))


def _describe_run(result: annotator.TrainingResult) -> str:
    provenance = result.provenance
    start = provenance.parent or ("pretrained weights" if provenance.start_hash else "scratch")
    step_count = provenance.completed_steps
    steps = f" for {format_count(step_count, 'step')}" if step_count else ""
    return (
        f"Trained from {start}{steps} with seed {provenance.seed} "
        f"on snapshot {provenance.snapshot}. Its provenance and curves are in {result.directory}"
    )
