"""Haralick texture features of a CT slice."""

import numpy as np
from skimage.feature import graycomatrix, graycoprops

from learners.shapes import Float32Array

GREY_LEVELS = 32
DISTANCES_PX = (1, 3)
PROPERTIES = ("contrast", "correlation", "energy", "homogeneity", "variance", "entropy")
TEXTURE_FEATURE_COUNT = len(DISTANCES_PX) * len(PROPERTIES)


def compute_haralick_features(standardised: Float32Array) -> Float32Array:
    """Return `PROPERTIES` of a 2D image's co-occurrence matrices, summed over four directions."""
    levels = ((standardised + 2) * GREY_LEVELS / 6).clip(0, GREY_LEVELS - 1).astype(np.uint8)
    angles = np.arange(4) * np.pi / 4
    counts = graycomatrix(levels, DISTANCES_PX, angles, GREY_LEVELS, symmetric=True)
    pooled = counts.sum(axis=3, keepdims=True)
    return np.ravel([graycoprops(pooled, name) for name in PROPERTIES]).astype(np.float32)
