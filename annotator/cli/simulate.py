"""The `simulate` command."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

import annotator
from annotator.cli.console import print_stderr, print_table, show_progress
from annotator.cli.options import DatasetArgument, TaskOption, WorkspaceOption
from learners.errors import UserError
from learners.plurals import format_count
from learners.tasks import ModalityName, Task, list_tasks

if TYPE_CHECKING:
    from annotator.active_learning.simulation.experiment import SimulationResult
    from annotator.active_learning.simulation.plan import SimulationPlan

SIZE_MULTIPLE_PX = 32
UNTRAINED_SIZE_PX = 224
MODEL_SIZE_PX = 512


def simulate_loop(
    dataset: DatasetArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", description="The output directory.")
    ] = Path("simulation"),
    task: TaskOption = Task.STENOSIS,
    seed_count: Annotated[int, typer.Option("--seeds", ge=1, description="Runs per arm.")] = 3,
    round_count: Annotated[int, typer.Option("--rounds", ge=1, description="Rounds per run.")] = 2,
    label_count: Annotated[
        int, typer.Option("--labels", ge=5, le=2500, description="Frames read in a round.")
    ] = 120,
    steps: Annotated[int, typer.Option(ge=2, description="Training steps in a round.")] = 400,
    size_px: Annotated[
        int | None,
        typer.Option(
            "--side",
            ge=64,
            le=1024,
            description="The frame size in pixels; by default 224, or 512 with --model.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="served|NAME|DIR", description="The model to start from; by default none."
        ),
    ] = None,
    imagenet: Annotated[
        bool, typer.Option("--imagenet", description="Download the encoder's ImageNet weights.")
    ] = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Plot active-learning curves with a simulated reader. Repeat the command to resume."""
    from annotator.active_learning.simulation.experiment import run_simulation
    from annotator.active_learning.simulation.plan import SimulationPlan
    from annotator.distributed.cluster import RayCluster
    from annotator.settings import Settings

    size_px = size_px or (MODEL_SIZE_PX if model else UNTRAINED_SIZE_PX)
    _check_arguments(task, size_px, model, imagenet=imagenet)
    if (workspace := annotator.Workspace(workspace_directory)).exists():
        settings, cluster = workspace.context.settings, workspace.context.cluster
    else:
        settings, cluster = Settings.model_construct(), RayCluster()
    plan = SimulationPlan(
        dataset=dataset.resolve(),
        task=task,
        strategy=settings.strategy,
        rounds=round_count,
        labels=label_count,
        steps=steps,
        side_px=size_px,
        imagenet=imagenet,
    )
    if model:
        plan = _start_from_model(plan, workspace, model)
    with show_progress() as progress:
        result = run_simulation(plan, seed_count, output_directory.resolve(), cluster, progress)
    _print_result(result)
    print_stderr(f"The curves are in {output_directory}")


def _start_from_model(
    plan: SimulationPlan, workspace: annotator.Workspace, model: str
) -> SimulationPlan:
    from annotator.active_learning.simulation.frames import find_seen_frames

    loaded_model = workspace.load_model(None if model == "served" else model, task=plan.task)
    directory = loaded_model.suggester.model_directory.resolve()
    context = workspace.context if workspace.exists() else None
    if seen_frames := find_seen_frames(plan.dataset, plan.task, directory, context):
        print_stderr(
            f"The model was trained on the patients of {format_count(len(seen_frames), 'frame')}. "
            "These frames are not scored, and their labels add little in training."
        )
    return plan.model_copy(update={"model": directory, "seen_frames": seen_frames})


def _check_arguments(task: Task, size_px: int, model: str | None, *, imagenet: bool) -> None:
    from learners.registry import LEARNERS

    if model and imagenet:
        raise UserError("--model and --imagenet are mutually exclusive")
    tasks = list_tasks(ModalityName.ANGIOGRAPHY) if model else LEARNERS["unet"].tasks
    if task not in tasks:
        raise UserError(f"--task must be one of {', '.join(tasks)}, not {task}")
    if remainder := size_px % SIZE_MULTIPLE_PX:
        raise UserError(
            f"--side must be a multiple of {SIZE_MULTIPLE_PX}, such as {size_px - remainder}, "
            f"not {size_px}"
        )


def _format_workload(result: SimulationResult, arm: str, label_count: int) -> list[str]:
    """Return the seeds' mean corrections a frame and their mean recall, where they are recorded."""
    points = [
        point
        for curve in result.curves
        for point in curve.points
        if (curve.arm.name, point.labels) == (arm, label_count)
    ]
    columns = (
        [point.corrections for point in points if point.corrections is not None],
        [point.recall for point in points if point.recall is not None],
    )
    return [f"{fmean(values):.2f}" if values else "" for values in columns]


def _print_result(result: SimulationResult) -> None:
    from annotator.active_learning.simulation.experiment import ARM_CAPTIONS

    rows = [
        (ARM_CAPTIONS[arm], label_count, score, *_format_workload(result, arm, label_count))
        for arm, scores in result.scores.items()
        for label_count, score in scores.items()
    ]
    headers = "Arm", "Labels", f"Mean {result.metric} (range)", "Corrections a frame", "Recall"
    print_table(headers, rows)
    print()
    if start := result.start:
        print(
            f"The starting model: {start.score:.3f}, with {start.corrections:.2f} corrections "
            f"a frame and a recall of {start.recall:.2f}"
        )
    for name, gain in result.gains.items():
        print(f"Gain {name}: {gain}", flush=True)
