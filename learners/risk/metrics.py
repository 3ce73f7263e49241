"""Metrics of held-out probabilities, with bootstrap intervals over patients."""

from collections.abc import Mapping

import numpy as np

from learners.metrics.gate import Estimate
from learners.risk.cohort import IntpArray
from learners.shapes import BoolArray, Float64Array

DECISION_THRESHOLD = 0.5
RESAMPLE_COUNT = 1000
_RESAMPLE_BATCH_SIZE = 100


def score_probabilities(
    probabilities: Float64Array, diseased: BoolArray, groups: IntpArray
) -> Mapping[str, Estimate]:
    """Return AUC, accuracy, precision, recall, F1 and Brier score, with 95% intervals.

    Args:
        probabilities: An array of repeats x rows. Each metric is averaged over the repeats.
        groups: Each row's patient, which is the unit of resampling.
    """

    def compute_mean_metrics(counts: Float64Array) -> Float64Array:
        return np.asarray(
            np.mean([_compute_metrics(row, diseased, counts) for row in probabilities], 0)
        )

    rng = np.random.default_rng(0)
    distinct, group_indices = np.unique(groups, return_inverse=True)
    group_probabilities = np.full(len(distinct), 1 / len(distinct))
    resampled = []
    for _ in range(RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE):
        group_counts = rng.multinomial(len(distinct), group_probabilities, _RESAMPLE_BATCH_SIZE)
        resampled.append(compute_mean_metrics(group_counts[:, group_indices].astype(np.float64)))
    lows, highs = np.nanpercentile(np.hstack(resampled), [2.5, 97.5], axis=1)
    values = compute_mean_metrics(np.ones((1, len(groups))))[:, 0]
    names = ("auc", "accuracy", "precision", "recall", "f1", "brier")
    rows = np.column_stack([values, lows, highs]).tolist()
    return {name: Estimate(*row) for name, row in zip(names, rows, strict=True)}


def _compute_metrics(
    probability: Float64Array, diseased: BoolArray, counts: Float64Array
) -> Float64Array:
    """Return the metrics for each bootstrap sample, given its row multiplicities in `counts`.

    scikit-learn's metrics need one call for each sample, which takes longer than the training.
    """
    is_predicted = probability >= DECISION_THRESHOLD
    total = counts.sum(axis=1)
    positives = counts @ diseased
    predicted_positives = counts @ is_predicted
    true_positives = counts @ (is_predicted & diseased)
    order = np.argsort(probability[~diseased])
    healthy_scores = probability[~diseased][order]
    below = np.pad(counts[:, ~diseased][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    concordant_counts = sum(
        below[:, np.searchsorted(healthy_scores, probability[diseased], side)]
        for side in ("left", "right")
    )
    with np.errstate(invalid="ignore"):
        return np.array(
            [
                (counts[:, diseased] * concordant_counts).sum(axis=1)
                / (2 * positives * (total - positives)),
                counts @ (is_predicted == diseased) / total,
                true_positives / np.maximum(predicted_positives, 1),
                true_positives / positives,
                2 * true_positives / (positives + predicted_positives),
                counts @ (probability - diseased) ** 2 / total,
            ]
        )
