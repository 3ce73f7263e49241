"""Synthetic coronary CT with known lumens, narrowings and structures.

The arteries share their brightness with the aorta that they leave and with the chambers beneath
them, and run among veins, calcium and lung vessels, so no threshold finds them.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from learners.ct.phantom.trees import (
    STEP_MM,
    CtPhantomLesion,
    CtPhantomVessel,
    HeartSurface,
    add_lesions,
)
from learners.ct.slices import LabelMap
from learners.ct.volume import PointsZYX, Volume, VoxelBlock, VoxelMask, resize_volume
from learners.shapes import Float32Array

STRUCTURES = ("aorta", "left ventricle", "right ventricle", "left atrium", "descending aorta")
FIELD_MM = (104, 112, 112)
LUNG_HU, MUSCLE_HU, BONE_HU = -820, 45, 550
_TUBE_BATCH_SIZE = 12


@dataclass(frozen=True)
class CtPhantom:
    """A synthetic scan and its ground truth. `structures` labels `STRUCTURES` from 1."""

    volume: Volume
    lumen: VoxelMask
    structures: LabelMap
    narrowings: tuple[CtPhantomLesion, ...]


def draw_phantom(
    seed: int,
    *,
    lesions: int | None = None,
    spacing_mm: tuple[float, float, float] | None = None,
    shape: tuple[int, int, int] | None = None,
) -> CtPhantom:
    """Generate the scan for `seed`.

    Args:
        lesions: The number of stenoses to attempt; by default 2 to 6.
        spacing_mm: By default, slices are 0.5 to 0.8 mm apart and pixels 0.4 to 0.6 mm wide.
        shape: The voxel counts; by default those that cover `FIELD_MM`.
    """
    rng = np.random.default_rng([seed, 3])
    slice_mm = rng.uniform(0.5, 0.8)
    pixel_mm = rng.uniform(0.4, 0.6)
    lesion_count = int(rng.integers(2, 7))
    spacing_mm = spacing_mm or (slice_mm, pixel_mm, pixel_mm)
    size = shape or tuple(np.rint(np.divide(FIELD_MM, spacing_mm)).astype(int))
    canvas = _Canvas(Volume(np.zeros(size, np.int16), spacing_mm), rng)
    surface = HeartSurface(rng.uniform(36, 43, 3), rng)
    aorta_mm = rng.uniform(11, 15)
    surface.grow_tree(rng.normal(0.2, 0.2), aorta_mm, rng.uniform(1.8, 2.3), fork_count=3)
    surface.grow_tree(rng.normal(-2.5, 0.2), aorta_mm, rng.uniform(1.6, 2.1), fork_count=2)
    arteries = list(surface.vessels)
    narrowings = add_lesions(arteries, lesion_count if lesions is None else lesions, rng)
    blood_hu = rng.uniform(280, 520)
    _paint_chest(canvas, surface.semi_axes_mm, blood_hu)
    _paint_heart(canvas, surface.semi_axes_mm, blood_hu)
    _paint_veins(canvas, surface, blood_hu)
    lumen = _paint_arteries(canvas, arteries, blood_hu)
    root = np.linspace([surface.semi_axes_mm[0] - 10, 0, 0], [100, rng.uniform(-15, 15), 0], 24)
    canvas.structures[canvas.paint_tube(root, np.full(len(root), aorta_mm), blood_hu)] = 1
    # The aorta is painted over an artery that strays into it, and over any lesion there.
    is_outside_aorta = canvas.structures != 1
    transformed = (
        replace(lesion, centre_mm=canvas.to_volume_mm(lesion.centre_mm)) for lesion in narrowings
    )
    visible_lesions = tuple(
        lesion
        for lesion in transformed
        if is_outside_aorta[tuple(canvas.grid.to_index(lesion.centre_mm))]
    )
    return CtPhantom(
        canvas.simulate_scan(), lumen & is_outside_aorta, canvas.structures, visible_lesions
    )


class _Canvas:
    """Paints shapes, given in the tilted heart's coordinates, with partial volumes."""

    def __init__(self, grid: Volume, rng: np.random.Generator) -> None:
        self.grid, self.rng = grid, rng
        self.hu = np.full(grid.hu.shape, LUNG_HU, np.float32)
        self.structures = np.zeros(grid.hu.shape, np.uint8)
        self.tilt = Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3)).as_matrix()
        self.centre_mm = grid.extent_mm / 2 + rng.uniform(-3, 3, 3)

    def to_volume_mm(self, points_mm: ArrayLike) -> PointsZYX:
        return np.asarray(np.asarray(points_mm) @ self.tilt.T + self.centre_mm)

    def paint_ellipsoid(
        self, centre: ArrayLike, semi_axes: ArrayLike, hu: float, structure_id: int = 0
    ) -> None:
        centre_mm = self.to_volume_mm(centre)
        axes = np.broadcast_to(semi_axes, 3)
        half_extent_mm = np.linalg.norm(self.tilt * axes, axis=1)
        block = self.grid.get_bounding_block(
            np.array([centre_mm - half_extent_mm, centre_mm + half_extent_mm]), 1
        )
        z, y, x = self._compute_offsets(block, centre_mm)
        rows = (self.tilt / axes).T.astype(np.float32)
        relative_radius = np.sqrt(sum((a * z + b * y + c * x) ** 2 for a, b, c in rows))
        self._paint(block, (relative_radius - 1) * np.float32(axes.min()), hu)
        self.structures[block][relative_radius < 1] = structure_id

    def paint_tube(
        self, points: ArrayLike, radii_mm: NDArray[np.floating], hu: ArrayLike
    ) -> VoxelMask:
        """Paint a tube along `points`, and return the voxels whose centres are inside it."""
        inside = np.zeros(self.hu.shape, bool)
        points = self.to_volume_mm(points)
        point_hu = np.broadcast_to(hu, len(points))
        tube_block = self.grid.get_bounding_block(points, radii_mm.max() + 1)
        outside_mm = np.full(self.hu[tube_block].shape, 9, np.float32)
        voxel_hu = np.zeros_like(outside_mm)
        for start in range(0, len(points), _TUBE_BATCH_SIZE):
            batch = slice(start, start + _TUBE_BATCH_SIZE)
            block = self.grid.get_bounding_block(points[batch], radii_mm[batch].max() + 0.5)
            pairs = zip(block, tube_block, strict=True)
            sub_block = tuple(slice(b.start - w.start, b.stop - w.start) for b, w in pairs)
            voxel_hu[sub_block] = point_hu[start]
            for point, radius in zip(points[batch], radii_mm[batch].tolist(), strict=True):
                z, y, x = self._compute_offsets(block, point)
                distances = np.sqrt(z * z + y * y + x * x) - radius
                np.minimum(outside_mm[sub_block], distances, out=outside_mm[sub_block])
        self._paint(tube_block, outside_mm, voxel_hu)
        inside[tube_block] = outside_mm < 0
        return inside

    def simulate_scan(self) -> Volume:
        """Return the volume with a scanner's shading, blur and correlated noise."""
        rng, shape = self.rng, self.hu.shape
        self.hu += resize_volume(rng.normal(0, 14, (7, 7, 7)).astype(np.float32), shape)
        blur = rng.uniform(0.3, 0.5) / np.array(self.grid.spacing_mm)
        hu = gaussian_filter(self.hu, blur, truncate=3, output=self.hu)
        noise = rng.standard_normal(shape, np.float32)
        noise[:, 1:] += 0.6 * noise[:, :-1]
        noise[:, :, 1:] += 0.6 * noise[:, :, :-1]
        hu += noise * np.float32(rng.uniform(18, 45) / noise[0].std())
        return Volume(np.rint(hu).astype(np.int16), self.grid.spacing_mm)

    def _compute_offsets(self, block: VoxelBlock, point: PointsZYX) -> list[Float32Array]:
        axes = zip(np.ogrid[block], self.grid.spacing_mm, point, strict=True)
        return [
            ((index + 0.5) * step - coordinate).astype(np.float32)
            for index, step, coordinate in axes
        ]

    def _paint(self, block: VoxelBlock, outside_mm: Float32Array, hu: float | Float32Array) -> None:
        coverage = np.clip(0.5 - outside_mm / float(np.mean(self.grid.spacing_mm)), 0, 1)
        self.hu[block] += coverage * (hu - self.hu[block])


def _paint_chest(canvas: _Canvas, heart_mm: PointsZYX, blood_hu: float) -> None:
    rng = canvas.rng
    for _ in range(14):
        outward = rng.normal(size=3)
        start = outward / np.linalg.norm(outward) * (heart_mm + 8)
        points = np.linspace(start, start * 1.4 + rng.normal(0, 12, 3), 50)
        canvas.paint_tube(points, np.linspace(rng.uniform(1, 2.5), 0.6, 50), 0.8 * blood_hu)
    canvas.paint_ellipsoid((0, -heart_mm[1] - 17, 0), (150, 14, 90), MUSCLE_HU)
    canvas.paint_ellipsoid((0, -heart_mm[1] - 14, 0), (90, 4, 13), BONE_HU)
    canvas.paint_ellipsoid((0, 0, 0), heart_mm + rng.uniform(7, 10), MUSCLE_HU)
    canvas.paint_ellipsoid((0, 0, 0), heart_mm + rng.uniform(5, 7), rng.uniform(-110, -60))
    behind = (0, heart_mm[1] + 7, heart_mm[2] * rng.uniform(0.8, 1))
    canvas.paint_ellipsoid(behind, (200, *[rng.uniform(8, 11)] * 2), blood_hu, structure_id=5)


def _paint_heart(canvas: _Canvas, heart_mm: PointsZYX, blood_hu: float) -> None:
    rng = canvas.rng
    canvas.paint_ellipsoid((0, 0, 0), heart_mm - rng.uniform(1, 3.5), rng.uniform(70, 130))
    chambers = (
        (3, (-0.1, -0.25, -0.42), (0.6, 0.52, 0.38), rng.uniform(0.4, 0.95)),
        (2, (-0.15, 0, 0.36), (0.58, 0.42, 0.36), 1),
        (4, (0.35, 0.5, -0.05), (0.33, 0.28, 0.42), rng.uniform(0.9, 1.05)),
    )
    for structure_id, centre, size, brightness in chambers:
        middle = (centre + rng.uniform(-0.04, 0.04, 3)) * heart_mm
        canvas.paint_ellipsoid(
            middle,
            size * heart_mm * rng.uniform(0.88, 1.08, 3),
            brightness * blood_hu,
            structure_id,
        )


def _paint_veins(canvas: _Canvas, surface: HeartSurface, blood_hu: float) -> None:
    rng = canvas.rng
    for _ in range(6):
        start = rng.normal(size=3) - (0.5, 0, 0)
        start *= surface.semi_axes_mm / np.linalg.norm(start)
        if vein := surface.grow_vessel(
            start, rng.normal(size=3), rng.uniform(1, 2.2), rng.uniform(40, 90)
        ):
            canvas.paint_tube(
                vein.points_mm, vein.healthy_radii_mm, blood_hu * rng.uniform(0.35, 0.65)
            )


def _paint_arteries(canvas: _Canvas, arteries: list[CtPhantomVessel], blood_hu: float) -> VoxelMask:
    """Paint wall and soft plaque, then calcium, then the lumen. Return the lumen's mask."""
    rng, lumen = canvas.rng, np.zeros(canvas.hu.shape, bool)
    for artery in arteries:
        bulge_mm = 0.3 + 0.6 * (1 - artery.open_fraction)
        canvas.paint_tube(
            artery.points_mm[::2], (artery.healthy_radii_mm + bulge_mm)[::2], rng.uniform(30, 80)
        )
        probabilities = np.where(artery.open_fraction[:-1] < 0.8, 1 / 10, 1 / 150) * STEP_MM
        for index in np.flatnonzero(rng.random(len(probabilities)) < probabilities):
            size_mm = rng.uniform(0.6, 1.3)
            offset_mm = artery.healthy_radii_mm[index] * artery.open_fraction[index] + 0.8 * size_mm
            centre = artery.lumen_mm[index] + artery.sample_normal(int(index), rng) * offset_mm
            canvas.paint_ellipsoid(
                centre, size_mm * rng.uniform(0.8, 1.4, 3), rng.uniform(700, 1400)
            )
    for artery in arteries:
        fading = np.interp(artery.healthy_radii_mm, (0.6, 1.8), (0.85, 1))
        lumen |= canvas.paint_tube(
            artery.lumen_mm, artery.healthy_radii_mm * artery.open_fraction, blood_hu * fading
        )
    return lumen
