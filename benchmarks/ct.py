"""Trains `ct-coronary` on phantoms, and scores it on others.

Usage: python -m benchmarks.ct train DIRECTORY [--start MODEL] [--minutes N]
       python -m benchmarks.ct score [DIRECTORY] [--first-seed N] [--volumes N]
"""

import argparse
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
from scipy.ndimage import label

from annotator.cli.console import show_progress
from annotator.prediction.provenance import Provenance
from learners.ct.coronary.learner import CoronaryLearner
from learners.ct.coronary.model import CoronaryModel
from learners.ct.measurement.lesions import CtLesion, compute_cad_rads
from learners.ct.metrics import match_lesions, score_mask
from learners.ct.phantom.scan import CtPhantom, draw_phantom
from learners.ct.phantom.trees import CtPhantomLesion
from learners.ct.slices import LazyVolume, Slice, convert_label_map_to_regions
from learners.ct.volume import Volume
from learners.metrics.frame_scores import compute_mask_dice
from learners.protocol import Budget, Example, Run
from learners.regions import Regions
from learners.registry import CT_PHANTOM_MODEL
from learners.tasks import VESSEL, Task

TRAINING_SEEDS = range(32)
TRAINING_LESIONS = 10
FIRST_TEST_SEED = 5000
THRESHOLDS_HU = (150, 200, 250, 300, 350)
TASK = Task.CT_CORONARY


def build_slice_examples(
    name: str, volume: Volume, regions_by_slice: Mapping[int, Regions], task: Task
) -> list[Example]:
    lazy_volume = LazyVolume(name, lambda: volume)
    return [
        Example(Slice(lazy_volume, index), {task: regions})
        for index, regions in regions_by_slice.items()
    ]


def draw_labelled_phantom(seed: int) -> tuple[Volume, Mapping[int, Regions]]:
    phantom = draw_phantom(seed, lesions=TRAINING_LESIONS)
    return phantom.volume, convert_label_map_to_regions(phantom.lumen.view(np.uint8), [VESSEL])


def train_model(directory: Path, start: Path | None, minutes: float) -> None:
    with ProcessPoolExecutor() as pool, show_progress() as progress:
        phantoms = zip(TRAINING_SEEDS, pool.map(draw_labelled_phantom, TRAINING_SEEDS), strict=True)
        examples = [
            example
            for seed, regions_by_slice in phantoms
            for example in build_slice_examples(str(seed), *regions_by_slice, TASK)
        ]
        CoronaryLearner().fit(examples, TASK, start, Run(directory, Budget(minutes), 0, progress))
    Provenance(learner="coarse-to-fine", tasks=(TASK,), minutes=minutes).write(directory)


def compute_threshold_dice(phantom: CtPhantom) -> float:
    """Return the best Dice over all thresholds and component size limits: an oracle baseline."""
    best_dice, voxel_ml = 0.0, np.prod(phantom.volume.spacing_mm) / 1000
    for threshold in THRESHOLDS_HU:
        components, _ = label(phantom.volume.hu > threshold)
        sizes_ml = np.bincount(components[components > 0], minlength=1) * voxel_ml
        for max_ml in (1, 5, np.inf):
            is_kept = (sizes_ml > 0.03) & (sizes_ml < max_ml)
            best_dice = max(best_dice, compute_mask_dice(is_kept[components], phantom.lumen))
    return best_dice


def score_model(
    directory: Path, seeds: range, draw: Callable[[int], CtPhantom] = draw_phantom
) -> None:
    model = CoronaryModel(directory)
    mask_scores = []
    baselines = []
    categories = []
    pairs: list[tuple[CtPhantomLesion, CtLesion | None]] = []
    false_positives: list[float] = []
    for phantom in map(draw, seeds):
        segmentation = model.measure_lumen(model.segment(phantom.volume))
        lesions = model.detect_lesions(segmentation)
        matches = match_lesions(lesions, phantom.narrowings)
        mask_scores.append(
            astuple(score_mask(segmentation.mask, phantom.lumen, phantom.volume.spacing_mm))
        )
        baselines.append(compute_threshold_dice(phantom))
        pairs += zip(phantom.narrowings, matches, strict=True)
        false_positives += [lesion.percent for lesion in lesions if lesion not in matches]
        true_category = compute_cad_rads(true_lesion.percent for true_lesion in phantom.narrowings)
        categories.append(compute_cad_rads(lesion.percent for lesion in lesions) == true_category)
    dice, centreline, hd95_mm = np.transpose(mask_scores)
    print(f"{len(seeds)} phantoms from seed {seeds.start}")
    print(f"threshold and components: Dice {np.mean(baselines):.3f}, at most {max(baselines):.3f}")
    print(f"Dice {dice.mean():.3f}, at least {dice.min():.3f}")
    print(f"centreline Dice {centreline.mean():.3f}")
    print(f"HD95 mean {hd95_mm.mean():.1f} mm, median {np.median(hd95_mm):.1f} mm")
    _print_lesions(pairs, false_positives, len(seeds))
    print(f"CAD-RADS right in {sum(categories)} of {len(seeds)}")


def _print_lesions(
    pairs: list[tuple[CtPhantomLesion, CtLesion | None]],
    false_positives: list[float],
    volume_count: int,
) -> None:
    """Print the detection and measurement errors. A missed lesion counts as measured at 0%."""
    measured = [(true, predicted.percent if predicted else 0) for true, predicted in pairs]
    severe = np.array([percent for true, percent in measured if true.percent >= 50])
    errors = [
        abs(measured_percent - true.percent)
        for true, measured_percent in measured
        if true.reference_diameter_mm >= 2.5
    ]
    print(
        f"lesions of 50% or more: {np.sum(severe > 0)} of {len(severe)} found, "
        f"{np.sum(severe >= 50)} also measured at 50% or more"
    )
    print(
        f"false lesions a volume: {len(false_positives) / volume_count:.2f}, "
        f"{sum(percent >= 50 for percent in false_positives) / volume_count:.2f} of 50% or more"
    )
    print(
        f"error in vessels of 2.5 mm or more: {np.mean(errors):.1f} points, {len(errors)} lesions"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=("train", "score"))
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--first-seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--volumes", type=int, default=20)
    parser.add_argument("--start", type=Path)
    parser.add_argument("--minutes", type=float, default=32)
    arguments = parser.parse_args()
    if arguments.action == "score":
        score_model(
            arguments.directory or CT_PHANTOM_MODEL,
            range(arguments.first_seed, arguments.first_seed + arguments.volumes),
        )
    else:
        directory = arguments.directory or parser.error("train needs a directory for the model")
        train_model(directory, arguments.start, arguments.minutes)


if __name__ == "__main__":
    main()
