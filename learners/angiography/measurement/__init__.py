"""Percent diameter stenosis."""

from learners.angiography.measurement.combination import CombinedMeasurement, combine_measurements
from learners.angiography.measurement.profile import DiameterProfile, UnmeasurableReason
from learners.angiography.measurement.stenosis import measure, measure_profile

__all__ = [
    "CombinedMeasurement",
    "DiameterProfile",
    "UnmeasurableReason",
    "combine_measurements",
    "measure",
    "measure_profile",
]
