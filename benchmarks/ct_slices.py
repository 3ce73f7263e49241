"""Guided against plain Mask R-CNN, and fused against ResNet alone, on slices of phantoms.

Usage: python -m benchmarks.ct_slices structures|lesion DIRECTORY [--seed N]

The learners of a comparison get the same slices, steps and seed. No volume is on both sides of the
split. An interrupted run resumes from DIRECTORY.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from learners.batches import iterate_batches
from learners.ct.classifier.learner import DeepConvNet, HaralickResNet, ResNetAlone
from learners.ct.mask_rcnn.learner import StructureLearner
from learners.ct.phantom.scan import STRUCTURES, CtPhantom, draw_phantom
from learners.ct.slices import apply_window, convert_label_map_to_regions
from learners.metrics.frame_scores import score_frame
from learners.metrics.gate import estimate_mean_score
from learners.protocol import Budget, Example, Learner, Run
from learners.regions import Region, Regions
from learners.self_training import fit_unless_finished
from learners.shapes import Box, get_size_hw
from learners.tasks import LESION, Task

TRAINING_SEEDS, TEST_SEEDS = range(32), range(5000, 5020)
TEST_SLICE_STRIDE = 5
LESION_RADIUS_MM = 2

COMPARISONS: dict[str, tuple[Task, int, dict[str, Learner]]] = {
    "structures": (
        Task.CT_STRUCTURES,
        600,
        {"guided": StructureLearner(True, 128), "plain": StructureLearner(False, 128)},
    ),
    "lesion": (
        Task.LESION,
        800,
        {
            "haralick-resnet": HaralickResNet(192),
            "resnet": ResNetAlone(192),
            "deepconvnet": DeepConvNet(192),
        },
    ),
}


def label_lesion_slices(phantom: CtPhantom) -> dict[int, Regions]:
    """A slice has a lesion if it passes within 2 mm of a narrowing of 50% or more."""
    depth, height, width = phantom.volume.hu.shape
    levels_mm = np.array(
        [lesion.centre_mm[0] for lesion in phantom.narrowings if lesion.percent >= 50]
    )
    slices_mm = (np.arange(depth) + 0.5) * phantom.volume.spacing_mm[0]
    crosses = (np.abs(slices_mm[:, None] - levels_mm) <= LESION_RADIUS_MM).any(1)
    slice_region = (Region(LESION, Box(0, 0, width, height)),)
    return {index: slice_region if crossed else () for index, crossed in enumerate(crosses)}


def build_examples(phantom: CtPhantom, task: Task) -> list[Example]:
    is_lesion = task is Task.LESION
    regions_by_slice = (
        label_lesion_slices(phantom)
        if is_lesion
        else convert_label_map_to_regions(phantom.structures, STRUCTURES)
    )
    frames = apply_window(phantom.volume.hu)
    return [
        Example(partial(frames.__getitem__, index), {task: regions})
        for index, regions in regions_by_slice.items()
    ]


def compare_learners(
    name: str, directory: Path, seed: int, draw: Callable[[int], CtPhantom] = draw_phantom
) -> None:
    task, steps, learners = COMPARISONS[name]
    training = [
        example for volume in TRAINING_SEEDS for example in build_examples(draw(volume), task)
    ]
    test = [
        (volume_seed, example)
        for volume_seed in TEST_SEEDS
        for example in build_examples(draw(volume_seed), task)[::TEST_SLICE_STRIDE]
    ]
    print(f"{len(training):,} training and {len(test):,} test slices; {steps:,} steps each")
    for title, learner in learners.items():
        start_s = time.process_time()
        run = Run(directory / f"{title}-{seed}", Budget(60, steps), seed)
        fit_unless_finished(learner, training, task, None, run)
        duration = f"{time.process_time() - start_s:.0f} CPU seconds"
        print(
            f"{title}: {_format_test_score(learner, run.folder, test, task)}; {duration}",
            flush=True,
        )


def _format_test_score(
    learner: Learner, directory: Path, test: Sequence[tuple[int, Example]], task: Task
) -> str:
    predictor, scores = learner.load(directory), []
    for batch in iterate_batches([example for _, example in test]):
        images = [example.load() for example in batch]
        for example, image, suggestion in zip(
            batch, images, predictor.predict(images, task), strict=True
        ):
            scores.append(
                score_frame(task, suggestion.regions, example.labels[task], get_size_hw(image))
            )
    overall = estimate_mean_score(task, scores, [volume for volume, _ in test])
    return f"{task.spec.metric} {overall.value:.3f} ({overall.low:.3f} to {overall.high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    compare_learners(arguments.comparison, arguments.directory, arguments.seed)


if __name__ == "__main__":
    main()
