"""The risk ensemble: fit every method, select or average the best, and calibrate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from learners.risk.boosting import BoostingMethod
from learners.risk.cohort import (
    PatientFeatures,
    RiskCohort,
    RiskMethod,
    WeightArrays,
    compute_log_losses,
    split_folds,
)
from learners.risk.logistic import LogisticMethod
from learners.risk.preprocessing import fit_preprocessing, preprocess_features
from learners.risk.recurrent import RecurrentMethod
from learners.shapes import BoolArray, Float64Array

METHODS: Mapping[str, RiskMethod] = {
    "bi-lstm": RecurrentMethod(("bi-lstm",)),
    "gru": RecurrentMethod(("gru",)),
    "hybrid": RecurrentMethod(("bi-lstm", "gru")),
    "logistic": LogisticMethod(),
    "boosting": BoostingMethod(),
}
INNER_FOLDS = 4
PREPARATION = "preparation"
CLOSE_STANDARD_ERRORS = 2

EnsembleMember = Mapping[str, WeightArrays]
"""One inner fold's preprocessing parameters, and each method's weights."""


@dataclass(frozen=True)
class PlattCalibration:
    """Platt scaling of log odds."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, log_odds: Float64Array, diseased: BoolArray) -> Self:
        """Fit the slope and intercept to out-of-fold `log_odds`."""
        # Platt's soft targets keep the slope finite when the classes are fully separated.
        diseased_count, healthy_count = diseased.sum(), (~diseased).sum()
        targets = np.where(
            diseased, (diseased_count + 1) / (diseased_count + 2), 1 / (healthy_count + 2)
        )

        def compute_loss(parameters: Float64Array) -> float:
            scaled = parameters[0] * log_odds + parameters[1]
            return float(np.mean(np.logaddexp(0, scaled) - targets * scaled))

        # A negative slope would invert the ranking of an uninformative model.
        return cls(
            *minimize(compute_loss, [1.0, 0.0], bounds=[(0.05, 20), (None, None)]).x.tolist()
        )

    def __call__(self, log_odds: Float64Array) -> Float64Array:
        return self.slope * log_odds + self.intercept


@dataclass(frozen=True)
class RiskModel:
    """The calibrated mean of the log odds that each member's `methods` give."""

    members: Sequence[EnsembleMember]
    methods: Sequence[str]
    calibration: PlattCalibration

    def predict_log_odds(self, patients: PatientFeatures) -> Float64Array:
        predictions = []
        for member in self.members:
            prepared = preprocess_features(member[PREPARATION], patients)
            predictions += [
                METHODS[name].predict_log_odds(member[name], prepared) for name in self.methods
            ]
        return self.calibration(np.mean(predictions, axis=0))

    def predict_probability(self, patients: PatientFeatures) -> Float64Array:
        return np.asarray(expit(self.predict_log_odds(patients)))

    @property
    def selected_features(self) -> set[int]:
        """The features that at least one member selected. The others have no effect."""
        return {int(feature) for member in self.members for feature in member[PREPARATION]["kept"]}

    def get_feature_moments(self, feature: int) -> list[tuple[float, float]]:
        """Return the feature's mean and standard deviation in each member that selected it."""
        scalings = [member[PREPARATION] for member in self.members]
        return [
            (float(scaling["mean"][index]), float(scaling["spread"][index]))
            for scaling in scalings
            for index in np.flatnonzero(scaling["kept"] == feature)
        ]


@dataclass(frozen=True)
class FittedRiskModels:
    """`selected` is the final model. `by_method` has each method alone, for comparison."""

    selected: RiskModel
    by_method: Mapping[str, RiskModel]


def fit_risk_models(
    cohort: RiskCohort, seed: int = 0, methods: Sequence[str] = tuple(METHODS)
) -> FittedRiskModels:
    """Fit `methods` in inner folds, then select and calibrate on out-of-fold predictions."""
    members = []
    out_of_fold = {name: np.zeros(len(cohort)) for name in methods}
    for fold, (training_rows, held_out_rows) in enumerate(
        split_folds(cohort.diseased, cohort.groups, INNER_FOLDS, seed)
    ):
        member = {PREPARATION: fit_preprocessing(cohort[training_rows])}
        prepared = replace(
            cohort, patients=preprocess_features(member[PREPARATION], cohort.patients)
        )
        for name in methods:
            member[name] = METHODS[name].fit(
                prepared[training_rows], prepared[held_out_rows], seed * INNER_FOLDS + fold
            )
            out_of_fold[name][held_out_rows] = METHODS[name].predict_log_odds(
                member[name], prepared.patients[held_out_rows]
            )
        members.append(member)

    def build_ensemble(names: Sequence[str]) -> RiskModel:
        mean = np.mean([out_of_fold[name] for name in names], axis=0)
        ensemble_members = [
            {part: member[part] for part in (PREPARATION, *names)} for member in members
        ]
        return RiskModel(ensemble_members, names, PlattCalibration.fit(mean, cohort.diseased))

    by_method = {name: build_ensemble([name]) for name in methods}
    losses = {
        name: compute_log_losses(by_method[name].calibration(out_of_fold[name]), cohort.diseased)
        for name in methods
    }
    return FittedRiskModels(build_ensemble(select_best_methods(losses)), by_method)


def select_best_methods(losses: Mapping[str, Float64Array]) -> list[str]:
    """Return the methods whose row `losses` are not significantly above the best method's.

    Choosing among these would fit noise.
    """
    best = min(losses.values(), key=np.mean)
    return [
        name
        for name, row_losses in losses.items()
        if (row_losses - best).mean()
        <= CLOSE_STANDARD_ERRORS * (row_losses - best).std() / np.sqrt(len(best))
    ]
