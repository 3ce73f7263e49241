"""What unlabelled frames add to few labels: python -m benchmarks.few_labels ARCADE RUN.

One U-Net learns stenoses and vessels, from the ImageNet encoder and a fraction of each task's
labels. A supervised first round is followed by a second, in which the arms differ. Repeat the
command to resume it, or to add seeds.
"""

import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import typer

from annotator.evaluation.frames import score_frames
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from benchmarks import arcade
from learners.angiography.unet.learner import UNetLearner
from learners.metrics.detection import DetectionCurve
from learners.metrics.gate import RESAMPLE_COUNT
from learners.protocol import Budget, Example, Run
from learners.self_training import self_train
from learners.tasks import Task

TASKS = (Task.STENOSIS, Task.VESSELS)
SECOND_ROUND_STEP_FRACTION = 0.6


@dataclass(frozen=True)
class Arm:
    name: str
    label_fraction: float
    uses_unlabelled: bool = False


ARMS = (Arm("supervised", 0.05), Arm("doubled", 0.1), Arm("semi-supervised", 0.05, True))


def select_examples(task_examples: Sequence[list[Example]], arm: Arm, seed: int) -> list[Example]:
    """Return the arm's examples. At one seed, a smaller label set is a subset of a larger one."""
    selected = []
    for examples in task_examples:
        shuffled = random.Random(seed).sample(examples, len(examples))
        count = round(arm.label_fraction * len(examples))
        selected += shuffled[:count]
        if arm.uses_unlabelled:
            selected += [replace(each, labels={}, is_read=False) for each in shuffled[count:]]
    return selected


def train_arm(learner: UNetLearner, examples: Sequence[Example], run: Run) -> Path:
    """Run both rounds. Arms with the same labels and seed share the first."""
    labelled = [example for example in examples if example.is_read]
    first_run = replace(run, folder=run.folder.with_name(f"first-{len(labelled)}-{run.seed}"))
    start = self_train(learner, labelled, Task.STENOSIS, None, first_run)
    second_run = replace(run, budget=run.budget.scale(SECOND_ROUND_STEP_FRACTION))
    start_s = time.process_time()
    model_directory = self_train(learner, examples, Task.STENOSIS, start, second_run)
    print(f"{run.folder.name}: {time.process_time() - start_s:.0f} CPU s in round 2", flush=True)
    return model_directory


def score_model(model_directory: Path, arcade_directory: Path) -> dict[str, list[float]]:
    """Return the score of each validation frame, by task."""
    Provenance(learner="unet", tasks=TASKS, minutes=0).write(model_directory)
    scores = {}
    for task in TASKS:
        frames = arcade.read_frames(arcade_directory, task, "val")
        scored_frames = score_frames(Suggester(model_directory, task), frames, task)
        scores[str(task)] = [scored.score.value for scored in scored_frames]
    return scores


def compute_average_precision(model_directory: Path, arcade_directory: Path) -> float:
    """Return a score of the stenosis candidates that depends on no score threshold."""
    frames = arcade.read_frames(arcade_directory, Task.STENOSIS, "val")
    model = Suggester(model_directory, Task.STENOSIS)
    predictions = model.predict_unmeasured([frame.load() for frame in frames])
    return DetectionCurve.from_frames(
        ((*prediction.regions, *prediction.doubtful), frame.labels[Task.STENOSIS])
        for prediction, frame in zip(predictions, frames, strict=True)
    ).compute_average_precision()


def format_estimate(values: np.ndarray) -> str:
    """Format the mean of a seeds x frames array, with a bootstrap interval over both axes."""
    rng = np.random.default_rng(0)
    means = [
        values[np.ix_(*(rng.integers(size, size=size) for size in values.shape))].mean()
        for _ in range(RESAMPLE_COUNT)
    ]
    low, high = np.percentile(means, [2.5, 97.5])
    return f"{values.mean():.3f} ({low:.3f} to {high:.3f})"


def main(
    arcade_directory: Path,
    output_directory: Path,
    seeds: int = 3,
    steps: int = 1500,
    resolution: int = 224,
) -> None:
    task_examples = [arcade.load_examples(arcade_directory, task) for task in TASKS]
    learner = UNetLearner(imagenet=True, frame_px=resolution)
    results: dict[str, list[dict]] = {arm.name: [] for arm in ARMS}
    for seed in range(seeds):
        for arm in ARMS:
            path = output_directory / f"{arm.name}-{seed}" / "scores.json"
            if not path.exists():
                examples = select_examples(task_examples, arm, seed)
                model_directory = train_arm(
                    learner, examples, Run(path.parent, Budget(0, steps), seed)
                )
                scores = score_model(model_directory, arcade_directory)
                precision = compute_average_precision(model_directory, arcade_directory)
                path.write_text(json.dumps(scores | {"average_precision": precision}))
            results[arm.name].append(json.loads(path.read_text()))
    for name, runs in results.items():
        precision = np.mean([run["average_precision"] for run in runs])
        print(f"average precision, {name}: {precision:.3f}")
    for task in TASKS:
        values = {name: np.array([run[task] for run in runs]) for name, runs in results.items()}
        for name, arm_values in values.items():
            print(f"{task}, {name}: {format_estimate(arm_values)}")
        for name in ("supervised", "doubled"):
            gain = format_estimate(values["semi-supervised"] - values[name])
            print(f"{task}, semi-supervised minus {name}: {gain}")


if __name__ == "__main__":
    typer.run(main)
