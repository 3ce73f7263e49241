"""Nested, repeated cross-validation, which repeats selection and calibration in every fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from learners.protocol import ProgressCallback, ignore_progress
from learners.risk.cohort import RiskCohort, check_cohort_size, split_folds
from learners.risk.model import METHODS, fit_risk_models
from learners.shapes import Float64Array

OUTER_FOLDS = 5


@dataclass(frozen=True)
class OutOfFoldProbabilities:
    """Arrays of repeats x rows, each from models that were not fitted on that row's patient."""

    selected: Float64Array
    by_method: Mapping[str, Float64Array]


def choose_repeat_count(cohort: RiskCohort) -> int:
    """Return up to 5 repeats: fewer for large cohorts, and one with profiles, which are slow."""
    return 1 if cohort.patients.vessels.size else int(np.clip(2500 // len(cohort), 1, 5))


def cross_validate(
    cohort: RiskCohort,
    repeat_count: int,
    seed: int = 0,
    methods: Sequence[str] = tuple(METHODS),
    progress: ProgressCallback = ignore_progress,
) -> OutOfFoldProbabilities:
    """Predict every row `repeat_count` times, by grouped `OUTER_FOLDS`-fold cross-validation."""
    check_cohort_size(cohort.diseased, cohort.groups)
    selected = np.zeros((repeat_count, len(cohort)))
    by_method = {name: np.zeros_like(selected) for name in methods}
    for repeat, repeat_seed in enumerate(
        np.random.default_rng(seed).integers(2**24, size=repeat_count)
    ):
        splits = split_folds(cohort.diseased, cohort.groups, OUTER_FOLDS, int(repeat_seed))
        for fold, (training_rows, held_out_rows) in enumerate(splits):
            progress("cross-validating", (repeat + fold / OUTER_FOLDS) / repeat_count)
            candidates = fit_risk_models(cohort[training_rows], int(repeat_seed) + fold, methods)
            selected[repeat, held_out_rows] = candidates.selected.predict_probability(
                cohort.patients[held_out_rows]
            )
            for name, model in candidates.by_method.items():
                by_method[name][repeat, held_out_rows] = model.predict_probability(
                    cohort.patients[held_out_rows]
                )
    progress("cross-validating", 1.0)
    return OutOfFoldProbabilities(selected, by_method)
