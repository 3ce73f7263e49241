"""Gradient-boosted trees, fitted by scikit-learn and stored as arrays instead of a pickle."""

import numpy as np
from scipy.special import logit
from sklearn.ensemble import GradientBoostingClassifier

from learners.risk.cohort import (
    IntpArray,
    PatientFeatures,
    RiskCohort,
    WeightArrays,
    compute_log_losses,
)
from learners.risk.preprocessing import flatten_features
from learners.shapes import Float64Array

TREE_COUNT, TREE_DEPTH, LEARNING_RATE = 150, 3, 0.05
_NODES_PER_TREE = 2 ** (TREE_DEPTH + 1) - 1


class BoostingMethod:
    """Gradient boosting, truncated to the tree count with the lowest held-out loss."""

    def fit(self, training: RiskCohort, held_out: RiskCohort, seed: int) -> WeightArrays:
        fitted = GradientBoostingClassifier(
            n_estimators=TREE_COUNT,
            learning_rate=LEARNING_RATE,
            max_depth=TREE_DEPTH,
            min_samples_leaf=int(np.clip(len(training) // 20, 2, 30)),
            max_features="sqrt",
            random_state=seed,
        ).fit(flatten_features(training.patients), training.diseased)
        weights = convert_trees_to_arrays(fitted)
        staged_log_odds = _predict_leaf_values(weights, held_out.patients).cumsum(axis=0)
        tree_count = (
            1 + compute_log_losses(staged_log_odds, held_out.diseased).mean(axis=1).argmin()
        )
        return {name: array[:tree_count] for name, array in weights.items()}

    def predict_log_odds(self, weights: WeightArrays, patients: PatientFeatures) -> Float64Array:
        return np.asarray(_predict_leaf_values(weights, patients).sum(axis=0))


def convert_trees_to_arrays(fitted: GradientBoostingClassifier) -> WeightArrays:
    """Return arrays of trees x nodes. The first tree's values include the prior log odds."""
    trees = [estimator.tree_ for estimator in fitted.estimators_[:, 0]]
    arrays = {}
    for name in ("children_left", "children_right", "feature", "threshold", "value"):
        rows = [getattr(tree, name).ravel() for tree in trees]
        arrays[name] = np.stack([np.pad(row, (0, _NODES_PER_TREE - len(row))) for row in rows])
    arrays["value"] *= fitted.learning_rate
    arrays["value"][0] += logit(fitted.init_.class_prior_[1])
    return arrays


def _predict_leaf_values(weights: WeightArrays, patients: PatientFeatures) -> Float64Array:
    """Return each tree's leaf value for each patient."""
    # scikit-learn chooses its thresholds between single-precision values.
    table = flatten_features(patients).astype(np.float32)
    trees, rows = np.ogrid[: len(weights["value"]), : len(table)]
    nodes: IntpArray = np.zeros((trees.size, rows.size), dtype=np.intp)
    for _ in range(TREE_DEPTH):
        left, right = (weights[f"children_{side}"][trees, nodes] for side in ("left", "right"))
        goes_left = (
            table[rows, weights["feature"][trees, nodes]] <= weights["threshold"][trees, nodes]
        )
        nodes = np.where(left < 0, nodes, np.where(goes_left, left, right))
    return np.asarray(weights["value"][trees, nodes])
