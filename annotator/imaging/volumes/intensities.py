"""Checks that a volume's values are Hounsfield units (HU), from their distribution.

Nothing is converted here: normalisation discards its parameters, and an offset may be 1000 or 1024.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from learners.errors import UserError

MAX_SAMPLE_COUNT = 2**20
MIN_SPAN_HU = 50
SCANNER_RANGE_HU = (-1100, 3100)
MIN_IN_RANGE_FRACTION = 0.8
LUNG_BELOW_HU, FAT_BELOW_HU, TISSUE_ABOVE_HU, BONE_ABOVE_HU = -400, -10, -200, 800
MIN_LUNG_FRACTION, MIN_FAT_FRACTION, MAX_BONE_FRACTION = 0.005, 0.001, 0.25


def check_hounsfield_units(values: NDArray[Any]) -> None:
    """Raise a `UserError` that names the cause unless `values` can be a CT in HU."""
    # fmin and fmax skip NaN, which marks voxels outside the field of view.
    minimum, maximum = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if cause := _find_cause(values, minimum, maximum):
        raise UserError(
            f"the volume is not a CT in Hounsfield units: its values run from {minimum:.5g} to "
            f"{maximum:.5g}, {cause}"
        )


def _find_cause(values: NDArray[Any], minimum: float, maximum: float) -> str | None:
    if not maximum - minimum >= MIN_SPAN_HU:
        return "as in a normalised volume or a probability map; add the original scan"
    if 0 <= minimum <= maximum <= 255:
        return "as in an 8-bit display window; add the original scan"
    if maximum < TISSUE_ABOVE_HU:
        return "so none is soft tissue; check the rescale slope and intercept"
    sample = _sample_field_of_view(values, minimum)
    in_range = (sample >= SCANNER_RANGE_HU[0]) & (sample <= SCANNER_RANGE_HU[1])
    if not sample.size or in_range.mean() < MIN_IN_RANGE_FRACTION:
        return "with too many outside a scanner's range, as in MR or a rescaled CT"
    sample = sample[in_range]
    has_lung = (sample < LUNG_BELOW_HU).mean() >= MIN_LUNG_FRACTION
    has_fat = (sample < FAT_BELOW_HU).mean() >= MIN_FAT_FRACTION
    if has_lung or (has_fat and (sample > BONE_ABOVE_HU).mean() <= MAX_BONE_FRACTION):
        return None
    return (
        "with no air at -1000 or fat at -100, as in MR or in a CT that lacks its offset; "
        "for a CT, set scl_inter or RescaleIntercept (usually -1024)"
    )


def _sample_field_of_view(values: NDArray[Any], minimum: float) -> NDArray[Any]:
    """Return evenly spaced voxels, without NaN and without a padding value such as -3024."""
    sample = values.reshape(-1)[:: (values.size // MAX_SAMPLE_COUNT) | 1]
    is_padding = (sample == minimum) & (minimum < SCANNER_RANGE_HU[0])
    return sample[np.isfinite(sample) & ~is_padding]
