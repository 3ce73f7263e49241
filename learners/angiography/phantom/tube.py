"""A synthetic vessel: its centreline, stenoses and X-ray projection."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from learners.regions import Grade, Measurement, Region
from learners.shapes import Float32Array, Float64Array, Polygon
from learners.tasks import STENOSIS

OUTLINE_POINTS_PER_WALL = 11
OUTLINE_MARGIN_PX = 1.0


@dataclass(frozen=True)
class Tube:
    """A round lumen. Its points are one pixel apart, so an index is also a distance."""

    points_xy: Float64Array
    diameters_px: Float64Array

    @classmethod
    def from_headings(
        cls, start_xy: Float64Array, headings_rad: Float64Array, diameters_px: Float64Array
    ) -> Tube:
        """Create a tube that advances one pixel along each heading from `start_xy`."""
        steps = np.stack([np.cos(headings_rad), np.sin(headings_rad)], axis=1)
        return cls(start_xy + np.cumsum(steps, axis=0), diameters_px)

    @property
    def normals(self) -> Float64Array:
        """The unit normal at each point."""
        dx, dy = np.gradient(self.points_xy, axis=0).T
        return np.asarray(np.stack([-dy, dx], axis=1) / np.hypot(dx, dy)[:, None])

    def add_stenosis(
        self, centre_index: int, length_px: int, percent: float, eccentricity: float = 0
    ) -> tuple[Tube, Region]:
        """Return the tube narrowed by `percent` at `centre_index`, and the ground-truth region.

        Args:
            eccentricity: From -1 to 1. At either limit, one wall is unchanged.
        """
        phase = np.clip((np.arange(len(self.points_xy)) - centre_index) / (length_px / 2), -1, 1)
        diameter_loss = (
            self.diameters_px * percent / 100 * np.cos(np.pi / 2 * np.abs(phase) ** 1.3) ** 2
        )
        tube = replace(
            self,
            points_xy=self.points_xy + self.normals * (eccentricity * diameter_loss / 2)[:, None],
            diameters_px=self.diameters_px - diameter_loss,
        )
        measurement = Measurement(
            float(tube.diameters_px[centre_index]),
            float(self.diameters_px[centre_index]),
            length_px,
        )
        outline = tube.to_polygon(centre_index - length_px // 2, centre_index + length_px // 2)
        return tube, Region(
            STENOSIS, outline, grade=Grade.from_percent(percent), measurement=measurement
        )

    def to_polygon(self, first_index: int, last_index: int) -> Polygon:
        """Return the contour of the lumen from `first_index` to `last_index`, with a margin."""
        indices = np.linspace(first_index, last_index, OUTLINE_POINTS_PER_WALL).round().astype(int)
        radius = self.normals[indices] * (self.diameters_px[indices, None] / 2 + OUTLINE_MARGIN_PX)
        centres = self.points_xy[indices]
        return Polygon.from_points(np.concatenate([centres + radius, (centres - radius)[::-1]]))

    def project(self, size_px: int) -> tuple[NDArray[np.intp], Float32Array]:
        """Return the flat indices of the covered pixels, and each one's mean path length."""
        normals = self.normals
        radius = self.diameters_px.max() / 2 + 1
        tangents = normals[:, ::-1] * (1, -1)
        offsets_across = np.arange(-radius, radius + 0.5, 0.6)
        x, y = (
            np.concatenate(
                [
                    coordinates[:, None]
                    + normal[:, None] * offsets_across
                    + tangent[:, None] * step
                    for step in (-0.3, 0.3)
                ]
            )
            for coordinates, normal, tangent in zip(
                self.points_xy.T, normals.T, tangents.T, strict=True
            )
        )
        is_in_frame = (x >= 0) & (x < size_px) & (y >= 0) & (y < size_px)
        pixels, first_indices = np.unique(
            y[is_in_frame].astype(np.intp) * size_px + x[is_in_frame].astype(np.intp),
            return_index=True,
        )
        nearest_indices = np.nonzero(is_in_frame)[0][first_indices] % len(normals)
        offsets = (
            np.stack([pixels % size_px, pixels // size_px], 1)
            + 0.5
            - self.points_xy[nearest_indices]
        )
        axial_offsets = nearest_indices + (offsets * tangents[nearest_indices]).sum(1)
        radii = np.interp(axial_offsets, np.arange(len(normals)), self.diameters_px) / 2
        lateral_offsets = (offsets * normals[nearest_indices]).sum(1)
        path_lengths = _compute_disc_area(lateral_offsets + 0.5, radii) - _compute_disc_area(
            lateral_offsets - 0.5, radii
        )
        return pixels, path_lengths.astype(np.float32)


def _compute_disc_area(chord_offset: Float64Array, radii: Float64Array) -> Float64Array:
    """Return the signed area of a disc between its diameter and a parallel chord."""
    fraction = np.clip(chord_offset / radii, -1, 1)
    return np.asarray(radii**2 * (fraction * np.sqrt(1 - fraction**2) + np.arcsin(fraction)))


def sample_smooth_wave(rng: np.random.Generator, count: int, wavelength: float) -> Float64Array:
    """Return `count` samples of a smooth random wave with a standard deviation of about 1."""
    wavelengths = wavelength * 2 ** rng.uniform(-1, 1, 4)
    waves = np.sin(2 * np.pi * (np.arange(count)[:, None] / wavelengths + rng.random(4)))
    return np.asarray(waves.sum(1) / np.sqrt(2))
