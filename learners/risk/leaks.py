"""Detection of target leakage: columns that determine the outcome, alone or together.

No valid clinical predictor determines a diagnosis by a simple rule. A leak is therefore a short
rule that is almost always right: a disjunction of a few thresholds, or a weighted sum of two or
three features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from learners.shapes import BoolArray, Float64Array

MAX_COLUMNS, MAX_CONDITIONS = 6, 20
MAX_CODES = 5
WARNING_ACCURACY = 0.85
"""The accuracy from which a single column is reported: a diseased vessel count can be this low."""
CODED_LEAK_ACCURACY, CONTINUOUS_LEAK_ACCURACY, WEIGHTED_SUM_LEAK_ACCURACY = 0.95, 0.98, 0.99
"""The accuracy from which a rule is a leak. A more flexible rule fits valid data better too."""


@dataclass(frozen=True)
class LeakRule:
    """A rule on `columns`. `accuracy` is balanced, over the rows where they are not missing."""

    columns: tuple[str, ...]
    accuracy: float
    is_leak: bool


def find_leaks(
    table: Float64Array, feature_columns: Sequence[str], diseased: BoolArray
) -> list[LeakRule]:
    """Return the leaks, then at most one column that reaches `WARNING_ACCURACY`.

    `feature_columns` names the column that each feature of `table` comes from.
    """
    detected: list[LeakRule] = []
    names = np.array(feature_columns)
    while len(names):
        rules = list(_generate_rules(table, names.tolist(), diseased))
        leaks = [rule for rule in rules if rule.is_leak]
        if not leaks:
            suspected = [
                rule
                for rule in rules
                if len(rule.columns) == 1 and rule.accuracy >= WARNING_ACCURACY
            ]
            return detected + suspected[:1]
        detected.append(min(leaks, key=lambda rule: (len(rule.columns), -rule.accuracy)))
        remaining = ~np.isin(names, detected[-1].columns)
        table, names = table[:, remaining], names[remaining]
    return detected


def _generate_rules(
    table: Float64Array, feature_columns: Sequence[str], diseased: BoolArray
) -> Iterator[LeakRule]:
    def build_rule(features: Sequence[int], accuracy: float, min_accuracy: float) -> LeakRule:
        columns = tuple(dict.fromkeys(feature_columns[feature] for feature in sorted(features)))
        min_accuracy = CODED_LEAK_ACCURACY if len(columns) == 1 else min_accuracy
        return LeakRule(columns, accuracy, accuracy >= min_accuracy and len(columns) <= MAX_COLUMNS)

    is_coded = np.array([len(np.unique(values)) <= MAX_CODES for values in table.T])
    accuracies = [_score_best_threshold(values, diseased) for values in table.T]
    yield build_rule([int(np.argmax(accuracies))], max(accuracies), CODED_LEAK_ACCURACY)
    for is_positive in (diseased, ~diseased):
        features, accuracy = _fit_pruned_disjunction(table, is_positive)
        yield build_rule(
            features,
            accuracy,
            CODED_LEAK_ACCURACY if is_coded[features].all() else CONTINUOUS_LEAK_ACCURACY,
        )
    for features, weighted in _fit_weighted_sums(table, diseased):
        yield build_rule(
            features, _score_best_threshold(weighted, diseased), WEIGHTED_SUM_LEAK_ACCURACY
        )


def _count_above_thresholds(
    values: Float64Array, is_positive: BoolArray
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return each distinct value, and the positive and negative row counts at or above it."""
    is_present = ~np.isnan(values)
    thresholds, value_indices = np.unique(values[is_present], return_inverse=True)
    true_positives, false_positives = (
        np.bincount(value_indices, rows[is_present], len(thresholds))[::-1].cumsum()[::-1] * 1.0
        for rows in (is_positive, ~is_positive)
    )
    return thresholds, true_positives, false_positives


def _is_representative(rows: BoolArray, is_positive: BoolArray) -> bool:
    return all(
        rows[class_rows].sum() >= max(5, class_rows.sum() / 3)
        for class_rows in (is_positive, ~is_positive)
    )


def _score_best_threshold(values: Float64Array, diseased: BoolArray) -> float:
    if not _is_representative(~np.isnan(values), diseased):
        return 0.5
    _, true_positives, false_positives = _count_above_thresholds(values, diseased)
    return float(
        0.5
        + np.abs(true_positives / true_positives[0] - false_positives / false_positives[0]).max()
        / 2
    )


def _fit_pruned_disjunction(table: Float64Array, is_positive: BoolArray) -> tuple[list[int], float]:
    """Fit a disjunction, then drop features that the greedy search added but does not need."""
    features, accuracy = _fit_disjunction(table, is_positive)
    for candidate in list(features) if accuracy >= WARNING_ACCURACY else ():
        rest = [feature for feature in features if feature != candidate]
        used, pruned_accuracy = _fit_disjunction(table[:, rest], is_positive)
        if pruned_accuracy >= accuracy:
            features = [rest[index] for index in used]
            accuracy = pruned_accuracy
    return features, accuracy


def _fit_disjunction(table: Float64Array, is_positive: BoolArray) -> tuple[list[int], float]:
    """Greedily cover the positive rows with conditions that few negative rows meet."""
    features: list[int] = []
    is_covered = np.zeros_like(is_positive)
    is_missing = np.zeros_like(is_positive)
    while len(features) < MAX_CONDITIONS:
        remaining_rows = ~is_covered & ~is_missing
        condition = _find_best_condition(table[remaining_rows], is_positive[remaining_rows])
        if condition is None:
            break
        feature, sign, threshold = condition
        features.append(feature)
        is_covered |= sign * table[:, feature] >= threshold
        is_missing |= np.isnan(table[:, feature])
    is_decided = is_covered | ~is_missing
    if not features or not _is_representative(is_decided, is_positive):
        return [0], 0.5
    return features, float(
        is_covered[is_decided & is_positive].mean()
        + 1
        - is_covered[is_decided & ~is_positive].mean()
    ) / 2


def _find_best_condition(
    table: Float64Array, is_positive: BoolArray
) -> tuple[int, int, float] | None:
    """Return the feature, sign and threshold with the best gain, if it is significant."""
    if is_positive.all() or not is_positive.any():
        return None
    options = []
    for feature, values in enumerate(table.T):
        for sign in (1, -1) if not np.isnan(values).all() else ():
            thresholds, true_positives, false_positives = _count_above_thresholds(
                sign * values, is_positive
            )
            gains = true_positives / is_positive.sum() - 10 * false_positives / (~is_positive).sum()
            best = gains.argmax()
            options.append(
                (
                    gains[best],
                    true_positives[best],
                    false_positives[best],
                    feature,
                    sign,
                    thresholds[best],
                )
            )
    if not options:
        return None
    gain, hit, miss, feature, sign, threshold = max(options)
    p_value = hypergeom.sf(hit - 1, len(is_positive), is_positive.sum(), hit + miss)
    return (feature, sign, threshold) if gain > 0 and p_value < 0.01 / len(options) else None


def _fit_weighted_sums(
    table: Float64Array, diseased: BoolArray
) -> Iterator[tuple[list[int], Float64Array]]:
    """Yield the least-squares fit of the best feature pair, then with the best third added."""
    means = np.nansum(table, axis=0) / np.maximum(np.isfinite(table).sum(axis=0), 1)
    centred = np.nan_to_num(table - means)
    unit_vectors = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    target = diseased - diseased.mean()
    correlations = unit_vectors.T @ unit_vectors
    target_projections = unit_vectors.T @ target
    squares = (
        target_projections[:, None] ** 2
        + target_projections**2
        - 2 * correlations * np.outer(target_projections, target_projections)
    )
    explained = squares / np.maximum(1 - correlations**2, 1e-9)
    features = list(divmod(int(explained.argmax()), len(target_projections)))
    # With few rows of a class, some sum among so many separates them by chance.
    while len(features) <= 3 and min(diseased.sum(), (~diseased).sum()) >= 12 * len(features):
        basis = np.linalg.qr(unit_vectors[:, features]).Q
        fitted = basis @ (basis.T @ target)
        yield list(features), np.where(np.isnan(table[:, features]).any(axis=1), np.nan, fitted)
        rest = unit_vectors - basis @ (basis.T @ unit_vectors)
        gains = (rest.T @ target) ** 2 / np.maximum((rest**2).sum(axis=0), 1e-9)
        features.append(int(gains.argmax()))
