"""Shows that the lesion classifier learns, on synthetic frames: python -m benchmarks.lesion."""

import json
import tempfile
import time
from pathlib import Path

import typer

from annotator.evaluation.frames import build_metrics_report, score_frames
from annotator.imaging.records import LabelledFrame
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from learners.angiography.classifier.learner import ClassifierLearner
from learners.angiography.phantom.angiogram import draw_phantom
from learners.protocol import Budget, Example, Run
from learners.regions import Region
from learners.shapes import Box, get_size_hw
from learners.tasks import LESION, Task

TRAINING_SEEDS, TEST_SEEDS = range(120), range(1000, 1160)


def draw_frame(seed: int) -> LabelledFrame:
    """Draw a labelled phantom. Three seeds in four give one with a lesion."""
    phantom = draw_phantom(seed, lesions=None if seed % 4 else 0)
    regions = (Region(LESION, Box(0, 0, *phantom.image.shape)),) if phantom.stenoses else ()
    size_hw = get_size_hw(phantom.image)
    return LabelledFrame(f"{seed}.png", size_hw, lambda: phantom.image, {Task.LESION: regions})


def draw_example(seed: int) -> Example:
    frame = draw_frame(seed)
    return Example(frame.load, frame.labels)


def main(backbone: str | None = None, imagenet: bool = False, steps: int = 120) -> None:
    training = [draw_example(seed) for seed in TRAINING_SEEDS]
    with tempfile.TemporaryDirectory() as directory:
        start_s, run = time.process_time(), Run(Path(directory), Budget(600, steps))
        ClassifierLearner(backbone, imagenet).fit(training, Task.LESION, None, run)
        minutes = (time.process_time() - start_s) / 60
        Provenance(learner="classifier", tasks=(Task.LESION,), minutes=minutes).write(run.folder)
        test_frames = [draw_frame(seed) for seed in TEST_SEEDS]
        scored = score_frames(Suggester(run.folder, Task.LESION), test_frames, Task.LESION)
    print(f"trained in {minutes:.1f} CPU minutes")
    print(json.dumps(build_metrics_report(scored, Task.LESION), indent=2))


if __name__ == "__main__":
    typer.run(main)
