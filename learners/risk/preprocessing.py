"""Winsorising, z-scores and Pearson feature selection, fitted on the training rows only."""

import numpy as np

from learners.risk.cohort import IntpArray, PatientFeatures, RiskCohort, WeightArrays
from learners.shapes import BoolArray, Float64Array

MAX_Z = 3.0
MIN_FEATURES, MAX_FEATURES = 4, 40
MIN_T_STATISTIC = 1.28
"""p < 0.2: a strict filter would lose the weak predictors that only count together."""
MAX_FEATURE_CORRELATION = 0.95


def fit_preprocessing(training: RiskCohort) -> WeightArrays:
    """Return the selected features (`kept`) with their `mean` and standard deviation (`spread`)."""
    table = training.patients.table
    table = np.where(np.isnan(table).all(axis=0), 0.0, table)
    # One mistyped value must not set the scale of its column.
    tail = min(0.01, 5 / len(table))
    limits = np.array(
        [np.nanquantile(values, [tail, 1 - tail], method="nearest") for values in table.T]
    )
    table = np.clip(table, *limits.reshape(-1, 2).T)
    mean = np.nanmean(table, axis=0)
    standard_deviation = np.nanstd(table, axis=0)
    varying = np.flatnonzero(standard_deviation > 1e-9 * np.abs(mean))
    scores = _compute_z_scores(table[:, varying], mean[varying], standard_deviation[varying])
    selected = varying[_select_features(scores, training.diseased)]
    return {"kept": selected, "mean": mean[selected], "spread": standard_deviation[selected]}


def preprocess_features(weights: WeightArrays, patients: PatientFeatures) -> PatientFeatures:
    """Return the selected features as z-scores, strongest first, imputing the mean."""
    table = _compute_z_scores(
        patients.table[:, weights["kept"]], weights["mean"], weights["spread"]
    )
    return PatientFeatures(table, patients.vessels)


def flatten_features(patients: PatientFeatures) -> Float64Array:
    """Return the table with summary statistics of the profiles, for non-recurrent methods."""
    # The constant leaves something to fit when no feature varies.
    parts = [patients.table, np.zeros((len(patients), 1))]
    if patients.vessels.size:
        vessels = np.nan_to_num(patients.vessels)
        lowest = np.sort(vessels.reshape(len(patients), -1), axis=1)[:, [0, 2, 5]]
        steepest = np.abs(vessels[..., 2:] - vessels[..., :-2]).max(axis=(1, 2))
        return np.column_stack([*parts, 5 * lowest, 5 * steepest])
    return np.column_stack([*parts, np.zeros((len(patients), 4))])


def _compute_z_scores(
    table: Float64Array, mean: Float64Array, standard_deviation: Float64Array
) -> Float64Array:
    return np.clip(np.nan_to_num((table - mean) / standard_deviation), -MAX_Z, MAX_Z)


def _select_features(scores: Float64Array, diseased: BoolArray) -> IntpArray:
    centred = np.column_stack([scores, diseased]).astype(np.float64)
    centred -= centred.mean(axis=0)
    unit_vectors = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)
    correlations = np.abs(unit_vectors[:, :-1].T @ unit_vectors[:, -1])
    selected: list[int] = []
    for feature in np.argsort(-correlations.round(12), kind="stable"):
        is_weak = correlations[feature] * np.sqrt(len(scores)) < MIN_T_STATISTIC
        if len(selected) == MAX_FEATURES or (is_weak and len(selected) >= MIN_FEATURES):
            break
        if not (
            np.abs(unit_vectors[:, feature] @ unit_vectors[:, selected]) > MAX_FEATURE_CORRELATION
        ).any():
            selected.append(int(feature))
    return np.array(selected, dtype=np.intp)
