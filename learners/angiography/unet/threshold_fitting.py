"""Refitting a U-Net's score thresholds on held-out frames."""

from collections.abc import Hashable, Sequence
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from learners.angiography.unet.settings import UNetSettings
from learners.metrics.frame_scores import compute_dice_matrix, filter_positives, match_greedily
from learners.metrics.gate import MISS_COST
from learners.regions import Regions, Suggestion
from learners.shapes import Float64Array

THRESHOLD_GRID = np.array(list(combinations_with_replacement(np.arange(2, 19) / 20, 2)))
"""Pairs of `first_score` and `further_score`, from 0.1 to 0.9; the second is never lower."""
RESAMPLE_COUNT = 200
PRIOR_LESION_COUNT = 20
"""The inherited thresholds weigh as much as this many lesions."""


def refit_thresholds(
    model_directory: Path,
    predictions: Sequence[Suggestion],
    annotations: Sequence[Regions],
    patients: Sequence[Hashable],
) -> None:
    """Rewrite `first_score` and `further_score` in the model's settings.

    Each bootstrap resample of the patients votes for the pair with the lowest cost, where a missed
    lesion costs `MISS_COST` false suggestions. The mean vote is shrunk towards the inherited pair,
    so few lesions move the thresholds little. The three sequences describe the same frames.
    """
    settings = UNetSettings.read(model_directory)
    inherited = np.array([settings.first_score, settings.further_score])
    # With the inherited pair among the options, nearest first, a tie changes nothing.
    options = np.vstack([inherited, THRESHOLD_GRID])
    options = options[np.argsort(np.linalg.norm(options - inherited, axis=1), kind="stable")]
    costs = {patient: np.zeros(len(options)) for patient in patients}
    for prediction, annotation, patient in zip(predictions, annotations, patients, strict=True):
        candidates = (*prediction.regions, *prediction.doubtful)[: settings.most_lesions]
        costs[patient] += _compute_costs(candidates, filter_positives(annotation), options)
    rng = np.random.default_rng(0)
    uniform = np.full(len(costs), 1 / len(costs))
    resampled = rng.multinomial(len(costs), uniform, RESAMPLE_COUNT) @ np.array([*costs.values()])
    fitted = options[resampled.argmin(axis=1)].mean(axis=0)
    lesion_count = sum(len(filter_positives(annotation)) for annotation in annotations)
    weight = lesion_count / (lesion_count + PRIOR_LESION_COUNT)
    first, further = (inherited + weight * (fitted - inherited)).round(3).tolist()
    update = {"first_score": first, "further_score": further}
    settings.model_copy(update=update).write(model_directory)


def _compute_costs(
    candidates: Regions, lesions: Regions, options: Float64Array
) -> NDArray[np.int64]:
    """Return one frame's cost under each pair of thresholds. `candidates` are best first."""
    dice = compute_dice_matrix(candidates, lesions)
    shown_counts = np.arange(len(candidates) + 1)
    matched = np.array([len(match_greedily(dice[:count])) for count in shown_counts])
    cost_by_count = MISS_COST * (len(lesions) - matched) + (shown_counts - matched)
    thresholds = options[:, np.minimum(shown_counts[:-1], 1)]
    passes = np.array([candidate.score or 0 for candidate in candidates]) >= thresholds
    return np.asarray(cost_by_count[passes.cumprod(axis=1).sum(axis=1)])
