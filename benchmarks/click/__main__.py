"""Scores the one-click model on ARCADE's stenosis/val: python -m benchmarks.click ARCADE."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from annotator.cli.console import show_progress
from annotator.prediction.suggester import Suggester
from benchmarks.arcade import load_examples, read_frames
from benchmarks.click.training import sample_interior_point, train_click_network
from learners.angiography.click.predictor import CLICK_MODEL_PATH, outline_at
from learners.angiography.click.window import Prompt
from learners.angiography.phantom.angiogram import draw_phantom
from learners.metrics.frame_scores import compute_region_dice
from learners.protocol import Budget, Run
from learners.regions import Region
from learners.registry import STARTER
from learners.shapes import Box, Image, Shape, get_size_hw
from learners.tasks import Task

PROMPTS = (("click", 3), ("tight box", 1), ("loose box", 1))
PHANTOM_SEEDS = range(10_000, 10_040)
Lesions = Sequence[tuple[Image, Region]]


def train_model(arcade: Path, start: Path, run_directory: Path, minutes: float) -> Path:
    with show_progress() as progress:
        run = Run(run_directory, Budget(minutes), 0, progress)
        return train_click_network(load_examples(arcade, Task.STENOSIS), start, run)


def simulate_prompt(kind: str, shape: Shape, rng: np.random.Generator) -> Prompt:
    if kind == "click":
        return sample_interior_point(rng, shape)
    margins = rng.uniform(0, 15 if kind == "loose box" else 0, 4) * (-1, -1, 1, 1)
    return Box(*(shape.geometry().bounds + margins))


def print_scores(name: str, lesions: Lesions, model: Path) -> None:
    """Print the mean Dice for each kind of prompt. A missing outline scores zero."""
    rng = np.random.default_rng(1)
    for kind, repeat_count in PROMPTS:
        dice, durations_s = [], []
        for image, lesion in list(lesions) * repeat_count:
            prompt, start_s = simulate_prompt(kind, lesion.shape, rng), time.process_time()
            outline = outline_at(image, prompt, model)
            durations_s.append(time.process_time() - start_s)
            predicted = (replace(lesion, shape=outline),) if outline else ()
            dice.append(compute_region_dice(predicted, (lesion,), get_size_hw(image)))
        standard_error = np.reshape(dice, (repeat_count, -1)).mean(0).std() / np.sqrt(len(lesions))
        print(
            f"{name}, {kind}: mean Dice {np.mean(dice):.3f} (standard error {standard_error:.3f})",
            f"over {len(lesions)} lesions, {1000 * np.median(durations_s):.1f} CPU ms each",
        )


def print_prediction_time(images: Sequence[Image]) -> None:
    model, durations_s = Suggester(STARTER, Task.STENOSIS), []
    for image in images:
        start_s = time.process_time()
        model.suggest([image])
        durations_s.append(time.process_time() - start_s)
    print(f"one prediction: {1000 * np.median(durations_s):.1f} CPU ms")


def main(
    arcade: Path,
    train: Annotated[Path | None, typer.Option(help="First train a model here.")] = None,
    start: Annotated[Path, typer.Option(help="The U-Net to train from.")] = STARTER,
    minutes: float = 25,
) -> None:
    cv2.setNumThreads(1)
    model = train_model(arcade, start, train, minutes) if train else CLICK_MODEL_PATH
    real = [(f.load(), f.labels[Task.STENOSIS]) for f in read_frames(arcade, Task.STENOSIS, "val")]
    synthetic = [(phantom.image, phantom.stenoses) for phantom in map(draw_phantom, PHANTOM_SEEDS)]
    for name, annotated_images in (("ARCADE", real), ("phantoms", synthetic)):
        print_scores(
            name, [(image, r) for image, regions in annotated_images for r in regions], model
        )
    print_prediction_time([image for image, _ in real[:40]])


if __name__ == "__main__":
    typer.run(main)
