"""The risk models' input types, the `RiskMethod` protocol, and grouped cross-validation folds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from learners.errors import UserError
from learners.plurals import format_count
from learners.shapes import BoolArray, Float64Array

IntpArray = NDArray[np.intp]
WeightArrays = Mapping[str, NDArray[Any]]
VesselProfile = NDArray[np.floating[Any]]
"""The diameters along one vessel, at even spacing and in any unit."""

PROFILE_STEPS = 32
MAX_VESSELS = 12
MIN_PATIENTS_PER_CLASS = 10


@dataclass(frozen=True)
class PatientFeatures:
    """One row for each patient or visit. NaN marks a missing value or an absent vessel.

    Attributes:
        table: An array of rows x features.
        vessels: An array of rows x vessels x `PROFILE_STEPS`.
    """

    table: Float64Array
    vessels: Float64Array

    @classmethod
    def from_profiles(
        cls, table: Float64Array, profiles: Sequence[Sequence[VesselProfile]] = ()
    ) -> Self:
        """Resample the first `MAX_VESSELS` of each row's `profiles`, which have any length."""
        vessel_count = min(MAX_VESSELS, max(map(len, profiles), default=0))
        vessels = np.full((len(table), vessel_count, PROFILE_STEPS), np.nan)
        for row, row_profiles in enumerate(profiles):
            for vessel_index, profile in enumerate(row_profiles[:vessel_count]):
                vessels[row, vessel_index] = _resample_profile(profile)
        return cls(table, vessels)

    @property
    def has_vessels(self) -> BoolArray:
        return np.asarray(np.isfinite(self.vessels).any(axis=(1, 2)))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: IntpArray | slice) -> PatientFeatures:
        return PatientFeatures(self.table[rows], self.vessels[rows])


def _resample_profile(profile: VesselProfile) -> Float64Array:
    """Return each interval's minimum diameter, as a relative deviation from the median."""
    starts = np.arange(PROFILE_STEPS) * len(profile) // PROFILE_STEPS
    minima = np.minimum.reduceat(profile, starts)
    return np.asarray(
        np.clip(minima / np.maximum(np.median(profile), 1e-6) - 1, -1, 1), dtype=float
    )


@dataclass(frozen=True)
class RiskCohort:
    """Patients with a known outcome. Rows of one group are always in the same fold."""

    patients: PatientFeatures
    diseased: BoolArray
    groups: IntpArray

    def __len__(self) -> int:
        return len(self.diseased)

    def __getitem__(self, rows: IntpArray) -> RiskCohort:
        return RiskCohort(self.patients[rows], self.diseased[rows], self.groups[rows])


def check_cohort_size(diseased: BoolArray, groups: IntpArray) -> None:
    """Raise `UserError` if a class has fewer than `MIN_PATIENTS_PER_CLASS` groups."""
    diseased_count = len(set(groups[diseased]))
    healthy_count = len(set(groups[~diseased]))
    if min(diseased_count, healthy_count) < MIN_PATIENTS_PER_CLASS:
        raise UserError(
            f"too few rows: {format_count(diseased_count, 'distinct patient')} with disease and "
            f"{healthy_count} without; cross-validation needs {MIN_PATIENTS_PER_CLASS} of each"
        )


def split_folds(
    diseased: BoolArray, groups: IntpArray, fold_count: int, seed: int
) -> Iterator[tuple[IntpArray, IntpArray]]:
    """Yield the training rows and the held-out rows of each stratified, grouped fold."""
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    yield from splitter.split(diseased, diseased, groups)


def compute_log_losses(log_odds: Float64Array, diseased: BoolArray) -> Float64Array:
    """Return each row's binary cross-entropy."""
    return np.asarray(np.logaddexp(0, np.where(diseased, -log_odds, log_odds)))


class RiskMethod(Protocol):
    """A classifier whose parameters are plain arrays, so a stored model contains no code."""

    def fit(self, training: RiskCohort, held_out: RiskCohort, seed: int) -> WeightArrays:
        """Return the weights fitted to `training`. `held_out` is only for early stopping."""

    def predict_log_odds(
        self, weights: WeightArrays, patients: PatientFeatures
    ) -> Float64Array: ...
