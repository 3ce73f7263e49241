"""Display geometry: square pixels and the DICOM display shutter."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.shapes import Image, SizeHW, get_size_hw

SQUARE_TOLERANCE = 0.01
MAX_PIXEL_ASPECT_RATIO = 8


@dataclass(frozen=True)
class DisplayShutter:
    """The shapes whose intersection is visible, in DICOM's 1-based pixel indices (PS3.3 C.7.6.11).

    `circle` is the center's row and column, and the radius in columns. `polygon` alternates
    rows and columns. An absent shape is an empty tuple.
    """

    left_right_upper_lower: tuple[float, ...] = ()
    circle: tuple[float, ...] = ()
    polygon: tuple[float, ...] = ()

    def compute_hidden_mask(self, size_hw: SizeHW, pixel_aspect_ratio: float) -> NDArray[np.bool_]:
        """Return True behind the shutter. A shape that would hide every pixel is ignored."""
        rows, columns = np.ogrid[1 : size_hw[0] + 1, 1 : size_hw[1] + 1]
        masks = []
        if len(self.left_right_upper_lower) == 4:
            left, right, upper, lower = self.left_right_upper_lower
            masks.append((columns < left) | (columns > right) | (rows < upper) | (rows > lower))
        if len(self.circle) == 3:
            row, column, radius = self.circle
            masks.append(np.hypot((rows - row) * pixel_aspect_ratio, columns - column) > radius)
        if len(self.polygon) >= 6 and len(self.polygon) % 2 == 0:
            vertices_xy = np.array(self.polygon, np.int32).reshape(-1, 2)[:, ::-1] - 1
            masks.append(cv2.fillPoly(np.zeros(size_hw, np.uint8), [vertices_xy], 1) == 0)
        hidden = np.zeros(size_hw, bool)
        for mask in masks:
            # Some devices write zeros for a shutter that is not in use.
            if np.count_nonzero(~mask) > 1:
                hidden |= mask
        return hidden


def compute_square_size(size_hw: SizeHW, pixel_aspect_ratio: float) -> SizeHW:
    """Return the size with square pixels. `pixel_aspect_ratio` is a pixel's height over its width.

    The coarser axis is upsampled, so no detail is lost. An implausible ratio is ignored.
    """
    height, width = size_hw
    stretch = max(pixel_aspect_ratio, 1 / pixel_aspect_ratio)
    if math.isclose(stretch, 1, rel_tol=SQUARE_TOLERANCE) or stretch > MAX_PIXEL_ASPECT_RATIO:
        return size_hw
    if pixel_aspect_ratio > 1:
        return round(height * stretch), width
    return height, round(width * stretch)


def resample_to_square_pixels(image: Image, pixel_aspect_ratio: float) -> Image:
    """Return `image` resized to `compute_square_size`, or `image` itself if that is its size."""
    height, width = compute_square_size(get_size_hw(image), pixel_aspect_ratio)
    if (height, width) == get_size_hw(image):
        return image
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)
