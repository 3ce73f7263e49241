"""Inter-reader agreement."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from learners.metrics.frame_scores import (
    compute_dice_matrix,
    compute_region_dice,
    filter_positives,
    match_greedily,
    score_frame,
)
from learners.regions import Grade, Regions
from learners.shapes import SizeHW
from learners.tasks import Task

MIN_AGREEMENT_DICE = 0.6


@dataclass(frozen=True)
class Agreement:
    """Agreement over pairs of annotations.

    Attributes:
        frames: The number of pairs.
        dice: The mean over frames of the mean Dice of each label.
        lesion_f1: The F1 score of matched regions, pooled over frames.
        kappa: Linearly weighted, over the lesions that both readers graded themselves. None until
            those have two different grades.
    """

    frames: int
    dice: float
    lesion_f1: float
    kappa: float | None


def is_in_agreement(task: Task, first: Regions, second: Regions, size_hw: SizeHW) -> bool:
    """Return whether two annotations of a frame agree.

    Stenoses agree if every lesion has a match. Other tasks need a score of `MIN_AGREEMENT_DICE`.
    """
    if task is Task.STENOSIS:
        score = score_frame(task, filter_positives(first), second, size_hw)
        return score.matched == score.predicted == score.true
    return score_frame(task, first, second, size_hw).value >= MIN_AGREEMENT_DICE


def compute_agreement(task: Task, pairs: Sequence[tuple[Regions, Regions, SizeHW]]) -> Agreement:
    """Return the agreement over `pairs`, each two annotations of a frame and its size."""
    scores = [
        score_frame(task, filter_positives(first), second, size_hw)
        for first, second, size_hw in pairs
    ]
    region_count = sum(score.predicted + score.true for score in scores)
    grades = [
        (first[first_index].grade, second[second_index].grade)
        for first, second, _ in (pairs if task is Task.STENOSIS else ())
        for first_index, second_index in match_greedily(compute_dice_matrix(first, second))
    ]
    return Agreement(
        frames=len(pairs),
        dice=round(fmean(_compute_label_dice(*pair) for pair in pairs), 3),
        lesion_f1=round(2 * sum(score.matched for score in scores) / region_count, 3)
        if region_count
        else 1.0,
        kappa=_compute_kappa([(first, second) for first, second in grades if first and second]),
    )


def _compute_label_dice(first: Regions, second: Regions, size_hw: SizeHW) -> float:
    """Return the mean Dice of each label's pixels, or 1 if neither annotation has a positive."""
    first = filter_positives(first)
    second = filter_positives(second)
    dice_values = [
        compute_region_dice(
            tuple(region for region in first if region.label == label),
            tuple(region for region in second if region.label == label),
            size_hw,
        )
        for label in {region.label for region in first + second}
    ]
    return fmean(dice_values) if dice_values else 1.0


def _compute_kappa(grades: Sequence[tuple[Grade, Grade]]) -> float | None:
    if len({grade for pair in grades for grade in pair}) < 2:
        return None
    from sklearn.metrics import cohen_kappa_score

    first, second = np.array(grades, dtype=str).T
    kappa = cohen_kappa_score(first, second, labels=list(map(str, Grade)), weights="linear")
    return round(float(kappa), 3)
