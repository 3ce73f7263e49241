"""Combining one lesion's measurements from several frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learners.regions import Measurement

RANGE_PERCENTILES = (10, 90)


@dataclass(frozen=True)
class CombinedMeasurement:
    """One lesion's measurement over several frames.

    Attributes:
        percent_range: The 10th and 90th percentiles of the frames' percentages.
        frame_count: The number of frames on which the lesion was measurable.
        representative_index: The index of the input whose percentage is nearest to the result.
    """

    measurement: Measurement
    percent_range: tuple[float, float]
    frame_count: int
    representative_index: int


def combine_measurements(measurements: Sequence[Measurement | None]) -> CombinedMeasurement | None:
    """Return the interquartile mean of `measurements`, or None if all of them are None."""
    valid = {index: measurement for index, measurement in enumerate(measurements) if measurement}
    if not valid:
        return None
    percents = np.array([measurement.percent for measurement in valid.values()])
    percent = _compute_interquartile_mean(percents.tolist())
    reference_px = _compute_interquartile_mean(
        [measurement.reference_diameter_px for measurement in valid.values()]
    )
    length_px = _compute_interquartile_mean(
        [measurement.length_px for measurement in valid.values()]
    )
    low, high = np.percentile(percents, RANGE_PERCENTILES).tolist()
    return CombinedMeasurement(
        Measurement(reference_px * (1 - percent / 100), reference_px, length_px),
        (min(low, percent), max(high, percent)),
        len(valid),
        list(valid)[np.abs(percents - percent).argmin()],
    )


def _compute_interquartile_mean(values: Sequence[float]) -> float:
    trim_count = (len(values) + 1) // 4
    return float(np.mean(sorted(values)[trim_count : len(values) - trim_count]))
