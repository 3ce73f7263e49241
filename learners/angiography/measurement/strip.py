"""Straightening a vessel into a strip, with a row for each cross-section."""

import cv2
import numpy as np

from learners.angiography.measurement.centreline import (
    ComplexPoints,
    compute_normals,
    interpolate_at,
)
from learners.shapes import Float32Array

SECTION_STEP_PX = 2.0
STRIP_WIDTH = 32
HEALTHY_DIAMETER = 12
"""The number of a strip's columns that a healthy vessel should span."""
MIN_SPACING_PX = 0.6
MIN_INTENSITY_DEVIATION = 3.0
NORMAL_SMOOTHING_SECTIONS = 3.0
# A strip is sampled at twice its resolution and averaged, which prevents aliasing.
SUPERSAMPLED_OFFSETS = (np.arange(2 * STRIP_WIDTH, dtype=np.float32) + 0.5 - STRIP_WIDTH) / 2


def compute_spacing(diameter_px: float) -> float:
    """Return the distance between a strip's columns for a healthy vessel of `diameter_px`."""
    return max(MIN_SPACING_PX, diameter_px / HEALTHY_DIAMETER)


def sample_strip(patch: Float32Array, points: ComplexPoints, spacing_px: float) -> Float32Array:
    """Return the supersampled intensities of `patch` across the curve `points`."""
    normals = compute_normals(points, NORMAL_SMOOTHING_SECTIONS)
    tangent_steps = -1j * normals * abs(points[1] - points[0]) / 4
    centres = np.stack([points - tangent_steps, points + tangent_steps], axis=1).reshape(-1, 1)
    offsets = normals.repeat(2)[:, None] * (spacing_px * SUPERSAMPLED_OFFSETS)
    return interpolate_at(patch, centres + offsets)


def preprocess_strip(supersampled: Float32Array) -> Float32Array:
    """Return the network's input: the strip at its own resolution, standardized."""
    strip = cv2.resize(supersampled, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(strip))
    return np.asarray((strip - mean) / max(deviation, MIN_INTENSITY_DEVIATION), np.float32)
