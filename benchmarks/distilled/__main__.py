"""Trains the angiography models: python -m benchmarks.distilled DATA RUN [--fine-tune].

DATA holds arcade/, cadica-patients/ and danilov-patients/. Repeat the command to resume it.
Distillation needs a GPU, and downloads three encoders' ImageNet weights. `--fine-tune` runs on a
CPU, and starts from weights in the git history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import typer

from annotator.cli.console import show_progress
from annotator.prediction.provenance import Provenance
from benchmarks.click import training as click_training
from benchmarks.distilled import fine_tuning
from benchmarks.distilled.calibration import calibrate_model
from benchmarks.distilled.distillation import STUDENT, TEACHERS, train_student, train_teacher
from benchmarks.distilled.samples import FRAME_PX, Sampler, SourceExample
from benchmarks.distilled.sources import load_training_examples, read_box_frames
from learners.angiography.classifier.settings import ClassifierSettings
from learners.angiography.classifier.training import train_classifier
from learners.angiography.unet.learner import HEAD_TASKS, record_training, write_unet
from learners.angiography.unet.network import ENCODER, UNet
from learners.angiography.unet.settings import UNetSettings
from learners.inference.weights import load_weights
from learners.protocol import Budget, Example, ProgressCallback, Run
from learners.tasks import Task

CLICK_TRAINING_CONFIG = replace(click_training.TRAINING_CONFIG, batch_size=48)
CLICK_STEP_COUNT = 2500
LESION_STEP_COUNT = 400


@dataclass(frozen=True)
class Pipeline:
    """The stages of the recipe. Each writes to its own subdirectory of `run_directory`."""

    data: Path
    run_directory: Path
    step_fraction: float
    progress: ProgressCallback

    def distil_starter(self, examples: Sequence[SourceExample]) -> Path:
        """Write the starter, and return the directory of the student's weights."""
        sampler, teachers = Sampler(examples), []
        for seed, config in enumerate(TEACHERS):
            run = self._create_run(config.encoder, config.step_count, seed)
            train_teacher(config, sampler, run)
            teachers.append(config.load_network(run.folder))
        run = self._create_run("student", STUDENT.step_count, len(TEACHERS))
        train_student(STUDENT, teachers, sampler, run)
        base_settings = UNetSettings(frame_px=FRAME_PX)
        sample_count = run.budget.steps * STUDENT.training_config.batch_size
        settings = record_training(base_settings, examples, sample_count)
        self._write_starter(load_weights(UNet(), run.folder), settings)
        return run.folder

    def fine_tune_starter(self, examples: Sequence[SourceExample]) -> Path:
        """Write the starter, and return the directory of the weights before their averaging."""
        run = self._create_run("fine-tuned", fine_tuning.STEP_COUNT)
        base_settings = fine_tuning.fine_tune_release(examples, run)
        sample_count = run.budget.steps * fine_tuning.TRAINING_CONFIG.batch_size
        settings = record_training(base_settings, examples, sample_count)
        self._write_starter(fine_tuning.average_with_release(run.folder), settings)
        return run.folder

    @property
    def starter_directory(self) -> Path:
        return self.run_directory / "starter"

    def _write_starter(self, network: UNet, settings: UNetSettings) -> None:
        directory = self.starter_directory
        directory.mkdir(exist_ok=True)
        write_unet(network, settings, directory)
        calibrate_model(directory, self.data)
        Provenance(learner="unet", tasks=HEAD_TASKS, minutes=0).write(directory)

    def train_click_model(self, examples: Sequence[SourceExample]) -> None:
        outlined = [example for example in examples if example.is_read and not example.has_boxes]
        run = self._create_run("click", CLICK_STEP_COUNT)
        click_training.train_click_network(
            outlined, self.starter_directory, run, CLICK_TRAINING_CONFIG
        )

    def train_lesion_classifier(self, unet_directory: Path) -> None:
        frames = read_box_frames(self.data, "cadica", "train")
        examples = [Example(frame.load().view, frame.labels) for frame in frames]
        settings = ClassifierSettings(
            backbone=ENCODER, frame_px=UNetSettings.read(self.starter_directory).frame_px
        )
        run = self._create_run("lesion", LESION_STEP_COUNT)
        train_classifier(
            examples, settings, None, run, imagenet=False, unet_directory=unet_directory
        )
        settings.write(run.folder)
        Provenance(learner="classifier", tasks=(Task.LESION,), minutes=0).write(run.folder)

    def _create_run(self, name: str, step_count: int, seed: int = 0) -> Run:
        budget = Budget(minutes=0, steps=step_count).scale(self.step_fraction)
        return Run(self.run_directory / name, budget, seed, self.progress)


def main(
    data: Path,
    run: Path,
    fine_tune: bool = False,
    skip_click: bool = False,
    step_fraction: float = 1,
) -> None:
    """Leave the models in RUN/starter, RUN/click and RUN/lesion."""
    cv2.setNumThreads(1)  # The data loader's workers occupy the cores.
    examples = load_training_examples(data)
    with show_progress() as progress:
        pipeline = Pipeline(data, run, step_fraction, progress)
        train_starter = pipeline.fine_tune_starter if fine_tune else pipeline.distil_starter
        pipeline.train_lesion_classifier(train_starter(examples))
        if not skip_click:
            pipeline.train_click_model(examples)


if __name__ == "__main__":
    typer.run(main)
