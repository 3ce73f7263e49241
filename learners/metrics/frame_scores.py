"""Scores of a prediction against the ground truth of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from learners.regions import Region, Regions
from learners.shapes import BinaryMask, Box, Float64Array, SizeHW, rasterize_union
from learners.tasks import Task

MIN_MATCH_DICE = 0.2


@dataclass(frozen=True)
class FrameScore:
    """The score of one frame.

    Attributes:
        value: The task's metric, from 0 to 1.
        predicted: The number of predicted lesions, or for segmentation tasks of predicted labels.
        true: The same count in the ground truth.
        matched: The number of true ones that match a prediction.
        matched_dice: For stenoses, the mean Dice of the matches.
    """

    value: float
    predicted: int
    true: int
    matched: int
    matched_dice: float = 1.0

    @property
    def correction_count(self) -> int:
        """The number of predictions that a reader would delete, plus the regions they would add."""
        return self.true + self.predicted - 2 * self.matched


def score_frame(task: Task, predicted: Regions, true: Regions, size_hw: SizeHW) -> FrameScore:
    """Score `predicted` against `true`, on a frame of `size_hw`.

    The value is ARCADE's F1 for stenoses, correctness for the lesion task, and otherwise the mean
    Dice of each label. A frame with no predicted and no true region scores 1.
    """
    if task is Task.STENOSIS:
        true = filter_positives(true)
    if not predicted or not true:
        return FrameScore(float(not predicted and not true), len(predicted), len(true), 0)
    if task is Task.STENOSIS:
        dice = compute_dice_matrix(predicted, true)
        # ARCADE's rule: each prediction takes its best lesion, and the larger count divides.
        value = float(dice.max(axis=1).sum() / max(dice.shape))
        matches = [float(dice[pair]) for pair in match_greedily(dice)]
        mean_dice = sum(matches) / len(matches) if matches else 1.0
        return FrameScore(value, len(predicted), len(true), len(matches), mean_dice)
    if task is Task.LESION:
        return FrameScore(1, 1, 1, 1)
    predicted_labels = {region.label for region in predicted}
    true_labels = {region.label for region in true}
    label_dice = [
        compute_region_dice(
            _filter_by_label(predicted, label), _filter_by_label(true, label), size_hw
        )
        for label in sorted(predicted_labels | true_labels)
    ]
    matched_count = sum(value >= MIN_MATCH_DICE for value in label_dice)
    return FrameScore(
        float(np.mean(label_dice)), len(predicted_labels), len(true_labels), matched_count
    )


def compute_region_dice(first: Regions, second: Regions, size_hw: SizeHW) -> float:
    """Return the Dice of the unions of `first` and `second`, or 1 if both are empty."""
    return compute_mask_dice(
        *(
            rasterize_union((region.shape for region in regions), size_hw)
            for regions in (first, second)
        )
    )


def compute_mask_dice(first: BinaryMask, second: BinaryMask) -> float:
    """Return the Dice of two masks, or 1 if both are empty."""
    total_area = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total_area) if total_area else 1.0


def filter_positives(regions: Regions) -> Regions:
    """Return `regions` without those graded below 50%."""
    return tuple(region for region in regions if not region.is_mild)


def get_frame_classes(task: Task, scores: Sequence[FrameScore]) -> NDArray[np.int64]:
    """Return each frame's class for balancing: 1 for a lesion-task positive, otherwise 0."""
    return np.array([task is Task.LESION and score.true > 0 for score in scores], dtype=np.int64)


def compute_dice_matrix(first: Regions, second: Regions) -> Float64Array:
    """Return the Dice of each region of `first` (rows) with each of `second` (columns)."""
    return np.array(
        [
            [_compute_pair_dice(row_region, column_region) for column_region in second]
            for row_region in first
        ]
    ).reshape(len(first), len(second))


def match_greedily(dice: Float64Array) -> list[tuple[int, int]]:
    """Return one-to-one (row, column) matches of `MIN_MATCH_DICE` or more, best first."""
    remaining = dice.copy()
    pairs = []
    while remaining.size and remaining.max() >= MIN_MATCH_DICE:
        row, column = divmod(int(remaining.argmax()), remaining.shape[1])
        pairs.append((row, column))
        remaining[row] = remaining[:, column] = 0
    return pairs


def _compute_pair_dice(first: Region, second: Region) -> float:
    first_geometry = first.shape.geometry()
    second_geometry = second.shape.geometry()
    # A box has no contour, so it is compared with the other shape's bounding box.
    if isinstance(first.shape, Box) or isinstance(second.shape, Box):
        first_geometry = shapely.envelope(first_geometry)
        second_geometry = shapely.envelope(second_geometry)
    return float(
        2
        * first_geometry.intersection(second_geometry).area
        / max(first_geometry.area + second_geometry.area, 1e-9)
    )


def _filter_by_label(regions: Regions, label: str) -> Regions:
    return tuple(region for region in regions if region.label == label)
