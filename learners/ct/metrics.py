"""Metrics for coronary masks and lesions in CT: Dice, centreline Dice, HD95, lesion matching."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects
from skimage.morphology import skeletonize

from learners.ct.measurement.lesions import CtLesion
from learners.ct.phantom.trees import CtPhantomLesion
from learners.ct.volume import VoxelMask
from learners.metrics.frame_scores import MIN_MATCH_DICE, FrameScore, compute_mask_dice
from learners.regions import Regions
from learners.shapes import SizeHW, rasterize_union

LESION_MATCH_DISTANCE_MM = 4


@dataclass(frozen=True)
class MaskScore:
    """Agreement of two masks. `hd95_mm` is the symmetric 95th percentile Hausdorff distance."""

    dice: float
    centreline_dice: float
    hd95_mm: float


def score_mask(predicted: VoxelMask, true: VoxelMask, spacing_mm: tuple[float, ...]) -> MaskScore:
    """Compare two masks on one grid. `hd95_mm` is infinite if exactly one of them is empty."""
    if not predicted.any() or not true.any():
        overlap = compute_mask_dice(predicted, true)
        return MaskScore(overlap, overlap, 0 if overlap else np.inf)
    [block] = find_objects((predicted | true).view(np.uint8))
    predicted, true = predicted[block], true[block]
    precision = _compute_centreline_overlap(predicted, true)
    recall = _compute_centreline_overlap(true, predicted)
    return MaskScore(
        dice=compute_mask_dice(predicted, true),
        centreline_dice=2 * precision * recall / max(precision + recall, 1e-9),
        hd95_mm=_compute_hd95_mm(predicted, true, spacing_mm),
    )


def score_labelled_slices(
    region_pairs: Iterable[tuple[Regions, Regions]], size_hw: SizeHW
) -> FrameScore:
    """Score one volume by its 3D Dice, averaged over labels.

    Empty slices therefore do not raise the score.

    Args:
        region_pairs: The predicted and the true regions of each labelled slice.
        size_hw: The size of a slice.
    """
    predicted_areas = Counter[str]()
    true_areas = Counter[str]()
    overlap_areas = Counter[str]()
    for pair in region_pairs:
        for label in {region.label for regions in pair for region in regions}:
            predicted_mask, true_mask = (
                rasterize_union((r.shape for r in rs if r.label == label), size_hw) for rs in pair
            )
            for areas, mask in (
                (predicted_areas, predicted_mask),
                (true_areas, true_mask),
                (overlap_areas, predicted_mask & true_mask),
            ):
                areas[label] += int(mask.sum())
    dice_scores = [
        2 * overlap_areas[label] / total_area
        for label, total_area in (predicted_areas + true_areas).items()
    ]
    matched_count = sum(dice >= MIN_MATCH_DICE for dice in dice_scores)
    return FrameScore(
        float(np.mean(dice_scores or [1])), len(+predicted_areas), len(+true_areas), matched_count
    )


def match_lesions(
    predicted: Sequence[CtLesion], true: Sequence[CtPhantomLesion]
) -> list[CtLesion | None]:
    """Return the nearest unmatched prediction within 4 mm of each true lesion, or None."""
    unmatched, matches = list(predicted), list[CtLesion | None]()
    for true_lesion in true:
        distances_mm = [
            float(np.linalg.norm(lesion.position_mm - true_lesion.centre_mm))
            for lesion in unmatched
        ]
        is_matched = min(distances_mm, default=np.inf) <= LESION_MATCH_DISTANCE_MM
        matches.append(unmatched.pop(int(np.argmin(distances_mm))) if is_matched else None)
    return matches


def _compute_hd95_mm(predicted: VoxelMask, true: VoxelMask, spacing_mm: tuple[float, ...]) -> float:
    # Imported here because scoring slices on a CPU must not wait for torch to load.
    import torch
    from monai.metrics.hausdorff_distance import compute_hausdorff_distance

    distance = compute_hausdorff_distance(
        torch.from_numpy(predicted)[None, None],
        torch.from_numpy(true)[None, None],
        include_background=True,
        percentile=95,
        spacing=[float(step_mm) for step_mm in spacing_mm],
    )
    return float(distance)


def _compute_centreline_overlap(mask: VoxelMask, other: VoxelMask) -> float:
    """Return the fraction of the skeleton of `mask` that lies inside `other`."""
    centreline = skeletonize(mask)
    return float(np.count_nonzero(centreline & other) / max(1, int(centreline.sum())))
