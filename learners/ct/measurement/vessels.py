"""Vessels straightened along their centrelines, with their lumen and reference diameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, gaussian_filter1d, label, map_coordinates
from scipy.optimize import isotonic_regression

from learners.ct.measurement.centrelines import STEP_MM, CtCentreline
from learners.ct.volume import PointsZYX
from learners.shapes import Float32Array, Float64Array

SECTION_PX = 16
MIN_LUMEN_FRACTION = 0.05
HEALTHY_RATIO_RANGE = (0.9, 1.15)
END_SECTION_COUNT = 5
"""The last millimetres at either end are the mask's rounded cap, not the vessel's width."""

_IN_PLANE = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class StraightenedVessel:
    """A vessel as one cross-section for each centreline point.

    `sections` holds the lumen fraction of each pixel, and a pixel is `STEP_MM` wide.
    """

    centreline: CtCentreline
    sections: Float32Array

    @cached_property
    def diameters_mm(self) -> Float64Array:
        """Each section's area-equivalent diameter."""
        areas_mm2 = self.sections.sum((1, 2), dtype=float) * STEP_MM**2
        return np.asarray(gaussian_filter1d(2 * np.sqrt(areas_mm2 / np.pi), 0.7))

    @cached_property
    def reference_mm(self) -> Float64Array:
        """The healthy diameter: non-increasing downstream, and interpolated across stenoses."""
        diameters, indices = self.diameters_mm, np.arange(len(self.sections))
        usable = self.is_measurable if self.is_measurable.any() else np.ones(len(indices), bool)
        healthy = usable
        for _ in range(5):
            fitted = isotonic_regression(diameters[healthy], increasing=False).x
            reference = np.maximum(np.interp(indices, indices[healthy], fitted), 1e-3)
            ratio = diameters / reference
            is_outlier = binary_dilation(ratio < HEALTHY_RATIO_RANGE[0], iterations=2) | (
                ratio > HEALTHY_RATIO_RANGE[1]
            )
            healthy = usable & ~is_outlier if (usable & ~is_outlier).any() else healthy
        return np.asarray(reference)

    @property
    def stenosis_fraction(self) -> Float64Array:
        """Each section's diameter stenosis from 0 to 1, or 0 where it is not measurable."""
        return np.asarray(
            np.where(self.is_measurable, 1 - self.diameters_mm / self.reference_mm, 0)
        )

    @property
    def is_measurable(self) -> NDArray[np.bool_]:
        indices = np.arange(len(self.sections))
        return (indices >= END_SECTION_COUNT) & (indices < len(indices) - END_SECTION_COUNT)


def straighten_vessel(
    centreline: CtCentreline, lumen: Float32Array, spacing_mm: tuple[float, ...]
) -> StraightenedVessel:
    """Sample the probability volume `lumen` on sections across `centreline`."""
    sections = interpolate_volume(
        lumen, spacing_mm, build_section_grid(centreline.points_mm, SECTION_PX)
    )
    return isolate_central_lumen(centreline, sections)


def isolate_central_lumen(centreline: CtCentreline, sections: Float32Array) -> StraightenedVessel:
    """Keep the lumen that touches the centreline, and remove neighbouring vessels."""
    components, _ = label(sections > MIN_LUMEN_FRACTION, _IN_PLANE)
    centre = slice(SECTION_PX // 2 - 2, SECTION_PX // 2 + 2)
    is_central = np.isin(components, components[:, centre, centre]) & (components > 0)
    return StraightenedVessel(centreline, sections * is_central)


def build_section_grid(
    points_mm: PointsZYX, size_px: int, step_mm: float = STEP_MM, rotation_rad: float = 0
) -> PointsZYX:
    """Return a square grid perpendicular to the curve at each point, without twist.

    The result has shape (points, size_px, size_px, 3), in millimetres.
    """
    tangents = gaussian_filter1d(np.gradient(points_mm, axis=0), 2, axis=0, mode="nearest")
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    normals = np.empty_like(tangents)
    normal = np.eye(3)[np.abs(tangents[0]).argmin()]
    for index, tangent in enumerate(tangents):
        normal = normal - tangent * (normal @ tangent)
        normal = normals[index] = normal / np.sqrt(normal @ normal)
    normals = normals * np.cos(rotation_rad) + np.cross(tangents, normals) * np.sin(rotation_rad)
    offsets = (np.arange(size_px) - (size_px - 1) / 2) * step_mm
    row_offsets = normals[:, None, None] * offsets[:, None, None]
    column_offsets = np.cross(tangents, normals)[:, None, None] * offsets[:, None]
    return np.asarray(points_mm[:, None, None] + row_offsets + column_offsets)


def interpolate_volume(
    values: NDArray[Any], spacing_mm: tuple[float, ...], points_mm: PointsZYX
) -> Float32Array:
    """Interpolate `values` trilinearly at `points_mm`, whose last axis is z, y, x."""
    indices = np.moveaxis(points_mm / spacing_mm - 0.5, -1, 0)
    return np.asarray(map_coordinates(values, indices, np.float32, order=1))


def downsample_sections(sections: Float32Array) -> Float32Array:
    """Average blocks of 2 x 2 x 2 for the stenosis network, which preserves the lumen's area."""
    pair_count, size = len(sections) // 2, SECTION_PX // 2
    return np.asarray(
        sections[: 2 * pair_count].reshape(pair_count, 2, size, 2, size, 2).mean((1, 3, 5))
    )
