"""Intensity normalisation across scans with different contrast enhancement.

A vein in a strongly enhanced scan is as bright as an artery in a weakly enhanced one. They differ
relative to the scan's blood pool, but a patch is too small to contain the pool.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import minimum_filter

from learners.ct.volume import Volume
from learners.shapes import Float32Array

TISSUE_HU = 50
REFERENCE_BLOOD_HU = 320
BLOOD_RANGE_HU = (150, 900)
POOL_WIDTH_MM = 10


def estimate_blood_hu(coarse_volume: Volume) -> float:
    """Return the 75th percentile of the wide, enhanced regions: the aorta and the left heart."""
    filter_size = np.ceil(POOL_WIDTH_MM / np.array(coarse_volume.spacing_mm)).astype(int)
    pool_hu = coarse_volume.hu[minimum_filter(coarse_volume.hu, filter_size) > BLOOD_RANGE_HU[0]]
    return (
        float(np.clip(np.percentile(pool_hu, 75), *BLOOD_RANGE_HU))
        if pool_hu.size
        else REFERENCE_BLOOD_HU
    )


def standardise_hu(hu: NDArray[Any], blood_hu: float = REFERENCE_BLOOD_HU) -> Float32Array:
    """Convert `hu` to network inputs, mapping `blood_hu` to `REFERENCE_BLOOD_HU`.

    Only values above `TISSUE_HU` are rescaled, so fat and muscle are unaffected by enhancement.
    """
    values = np.maximum(hu, -300, dtype=np.float32)
    gain = (REFERENCE_BLOOD_HU - TISSUE_HU) / (blood_hu - TISSUE_HU)
    values += np.float32(gain - 1) * np.maximum(values - TISSUE_HU, 0)
    return np.asarray((np.minimum(values, 1300, out=values) - 100) / 300)
