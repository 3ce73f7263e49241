"""The prior of region-guided Mask R-CNN: homogeneous regions, grown from seed points."""

from collections.abc import Sequence

import cv2
import numpy as np

from learners.shapes import BinaryMask, Image

IntensityRange = tuple[float, float]

TOLERANCE = 14
"""The maximum intensity difference from the seed, which is about 60 HU."""
SEED_GRID_SIZE = 32
MAX_AREA_FRACTION = 0.4
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_FLOOD_FILL_FLAGS = 4 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY


def grow_regions(image: Image, ranges: Sequence[IntensityRange]) -> BinaryMask:
    """Return the regions grown from homogeneous points whose intensity is in one of `ranges`."""
    smooth = cv2.GaussianBlur(image, (0, 0), 1)
    is_homogeneous = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, _NEIGHBOURS) < TOLERANCE
    is_in_range = np.any([(smooth >= low) & (smooth <= high) for low, high in ranges], axis=0)
    step = max(1, max(image.shape) // SEED_GRID_SIZE)
    padded = np.zeros(np.add(image.shape, 2), np.uint8)
    grown, prior = padded[1:-1, 1:-1], np.zeros(image.shape, bool)
    for row, column in (
        step * np.argwhere((is_homogeneous & is_in_range)[::step, ::step])
    ).tolist():
        if not grown[row, column]:
            previous = grown > 0
            seed, tolerance = (column, row), (TOLERANCE,)
            area, *_ = cv2.floodFill(
                smooth, padded, seed, (0,), tolerance, tolerance, _FLOOD_FILL_FLAGS
            )
            if area < MAX_AREA_FRACTION * image.size:
                prior |= (grown > 0) & ~previous
    return prior


def estimate_intensity_range(median_intensities: Sequence[float]) -> IntensityRange:
    """Return a structure's seed range, from the median intensity of each of its regions."""
    low, high = np.percentile(median_intensities, (5, 95)).tolist()
    return low - TOLERANCE / 2, high + TOLERANCE / 2
