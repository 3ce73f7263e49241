"""What augmentation and pseudo-labels add: python -m benchmarks.ablation ARCADE RUN.

Each arm has the same steps on `stenosis/train`, and `syntax/train` is unlabelled.
Repeat the command to resume it.
"""

from dataclasses import replace
from pathlib import Path

import typer

from annotator.cli.console import show_progress
from annotator.evaluation.frames import build_metrics_report, score_frames
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from benchmarks import arcade
from learners.angiography.unet.learner import UNetLearner
from learners.angiography.yolo.learner import YoloLearner
from learners.protocol import Budget, Run
from learners.self_training import self_train
from learners.tasks import Task
from learners.transforms.projective import CROP_ONLY


def main(
    arcade_directory: Path,
    output_directory: Path,
    learner: str = "unet",
    steps: int = 1000,
    side: int = 224,
) -> None:
    labelled = arcade.load_examples(arcade_directory, Task.STENOSIS)
    unlabelled = [
        replace(example, labels={}, is_read=False)
        for example in arcade.load_examples(arcade_directory, Task.SEGMENTS)
    ]
    base_learner = (
        UNetLearner(imagenet=True, frame_px=side)
        if learner == "unet"
        else YoloLearner(frame_px=side)
    )
    arms = {
        "projective": (base_learner, labelled),
        "pseudo-labels too": (base_learner, labelled + unlabelled),
    }
    if learner == "unet":
        arms = {"plain": (replace(base_learner, projective=CROP_ONLY), labelled), **arms}
    validation_frames = arcade.read_frames(arcade_directory, Task.STENOSIS, "val")
    for name, (arm_learner, examples) in arms.items():
        with show_progress() as progress:
            run = Run(output_directory / learner / name, Budget(1, steps), 0, progress)
            model_directory = self_train(arm_learner, examples, Task.STENOSIS, None, run)
        Provenance(learner=learner, tasks=(Task.STENOSIS,), minutes=0).write(model_directory)
        model = Suggester(model_directory, Task.STENOSIS)
        scored_frames = score_frames(model, validation_frames, Task.STENOSIS)
        print(learner, name, build_metrics_report(scored_frames, Task.STENOSIS), flush=True)


if __name__ == "__main__":
    typer.run(main)
