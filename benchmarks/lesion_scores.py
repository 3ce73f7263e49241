"""Scores of suggested stenoses against outlines and against boxes, as ratios over frames."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from learners.metrics.frame_scores import compute_dice_matrix, filter_positives
from learners.regions import Regions

MIN_BOX_COVERAGE = 0.1
RESAMPLE_COUNT = 2000

type Ratios = dict[str, tuple[float, float]]
"""For each measure, one frame's contribution to its numerator and to its denominator."""


def score_outlines(predicted: Regions, annotated: Regions) -> Ratios:
    """Return ARCADE's F1, with each lesion matched to one suggestion at most."""
    if not predicted or not annotated:
        return {"f1": (float(not predicted and not annotated), 1)}
    dice = compute_dice_matrix(predicted, annotated)
    return {"f1": (dice[linear_sum_assignment(dice, maximize=True)].sum() / max(dice.shape), 1)}


def score_boxes(predicted: Regions, annotated: Regions) -> Ratios:
    """Count the lesions found, the suggestions that touch no lesion, and a clean healthy frame."""
    coverage = compute_box_coverage(predicted, annotated)
    is_healthy = not coverage.shape[1]
    return {
        "recall": ((coverage >= MIN_BOX_COVERAGE).any(axis=0).sum(), coverage.shape[1]),
        "false_per_frame": ((~coverage.any(axis=1)).sum(), 1),
        "clean_healthy_frames": (is_healthy and not predicted, is_healthy),
    }


def compute_box_coverage(predicted: Regions, annotated: Regions) -> np.ndarray:
    """Return the fraction of each lesion's box (columns) that each suggestion (rows) covers."""
    boxes = [region.shape.geometry() for region in filter_positives(annotated)]
    outlines = [region.shape.geometry() for region in predicted]
    fractions = [outline.intersection(box).area / box.area for outline in outlines for box in boxes]
    return np.reshape(fractions, (len(outlines), len(boxes)))


def estimate_measures(
    frame_ratios: Sequence[Ratios], patients: Sequence[Hashable]
) -> dict[str, tuple[float, float, float]]:
    """Return each measure with its 95% interval, from a bootstrap over patients."""
    _, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = patient_indices.max() + 1
    uniform = np.full(patient_count, 1 / patient_count)
    counts = np.random.default_rng(0).multinomial(patient_count, uniform, RESAMPLE_COUNT)
    estimates = {}
    for name in frame_ratios[0]:
        ratios = np.array([each[name] for each in frame_ratios], float)
        if ratios[:, 1].any():
            numerators, denominators = (counts[:, patient_indices] @ ratios).T
            resampled = numerators[denominators > 0] / denominators[denominators > 0]
            estimates[name] = (np.divide(*ratios.sum(0)), *np.percentile(resampled, [2.5, 97.5]))
    return estimates
