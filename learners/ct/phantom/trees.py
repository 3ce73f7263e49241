"""The vessels of a phantom: branching, tapering curves on the surface of an ellipsoid."""

from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from learners.ct.volume import PointsZYX
from learners.shapes import Float64Array

STEP_MM = 0.3
TIP_RADIUS_MM = 0.6
CLEARANCE_MM = 1.2
FORK_MM = 9
MIN_VESSEL_LENGTH_MM = 15
LESION_LENGTH_RANGE_MM = (6, 14)
STENOSIS_PERCENT_RANGE = (25, 90)
MIN_REFERENCE_DIAMETER_MM = 1.8


@dataclass(frozen=True)
class CtPhantomLesion:
    """The ground truth of a synthetic stenosis. `percent` is the diameter stenosis."""

    centre_mm: PointsZYX
    length_mm: float
    reference_diameter_mm: float
    percent: float


@dataclass
class CtPhantomVessel:
    """A centreline with its healthy radii. `open_fraction` is the part that lesions leave."""

    points_mm: PointsZYX
    healthy_radii_mm: Float64Array
    fork_indices: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.open_fraction = np.ones(len(self.points_mm))
        self.lumen_mm = self.points_mm.copy()

    def sample_normal(self, index: int, rng: np.random.Generator) -> PointsZYX:
        """Sample a unit vector perpendicular to the vessel at one of its points."""
        return _normalise(
            np.cross(self.points_mm[index + 1] - self.points_mm[index], rng.normal(size=3))
        )


@dataclass
class HeartSurface:
    """An ellipsoid about the origin, with the aorta at its +z pole, and the vessels on it."""

    semi_axes_mm: PointsZYX
    rng: np.random.Generator
    vessels: list[CtPhantomVessel] = field(default_factory=list)

    def grow_tree(self, azimuth: float, aorta_mm: float, radius_mm: float, fork_count: int) -> None:
        """Add a tree that starts at the wall of an aorta of radius `aorta_mm`."""
        outward = np.array([0, np.sin(azimuth), np.cos(azimuth)])
        start = outward * aorta_mm
        start[0] = self.semi_axes_mm[0] * np.sqrt(1 - np.sum((start / self.semi_axes_mm) ** 2))
        if trunk := self.grow_vessel(start, outward, radius_mm, self.rng.uniform(95, 125)):
            self._grow_branches(trunk, fork_count)

    def grow_vessel(
        self, start: PointsZYX, heading: PointsZYX, radius_mm: float, length_mm: float
    ) -> CtPhantomVessel | None:
        """Add a vessel that ends before it touches another. Return None if it is too short."""
        points = self._sample_path(start, heading, round(length_mm / STEP_MM))
        if self.vessels:
            others = np.concatenate([vessel.points_mm for vessel in self.vessels])
            radii = np.concatenate([vessel.healthy_radii_mm for vessel in self.vessels])
            distances, nearest = KDTree(others).query(points)
            touches = distances - radii[nearest] - radius_mm < CLEARANCE_MM
            touches[: round(FORK_MM / STEP_MM)] = False
            points = points[: touches.argmax()] if touches.any() else points
        if len(points) * STEP_MM < MIN_VESSEL_LENGTH_MM:
            return None
        tip_mm = max(TIP_RADIUS_MM, radius_mm - 0.014 * STEP_MM * len(points))
        self.vessels.append(
            CtPhantomVessel(points, np.linspace(radius_mm, tip_mm, len(points), dtype=float))
        )
        return self.vessels[-1]

    def _grow_branches(self, parent: CtPhantomVessel, count: int) -> None:
        side = self.rng.choice([-1, 1])
        for fraction in (
            (np.arange(count) + self.rng.uniform(0.3, 0.8, count)) * 0.7 / max(count, 1)
        ):
            index, side = int(fraction * len(parent.points_mm)), -side
            start = parent.points_mm[index]
            tangent = parent.points_mm[index + 1] - parent.points_mm[index]
            heading = self._rotate_heading(start, tangent, side * self.rng.uniform(0.7, 1.3))
            radius_mm = max(
                TIP_RADIUS_MM, parent.healthy_radii_mm[index] * self.rng.uniform(0.65, 0.9)
            )
            if child := self.grow_vessel(
                start, heading, radius_mm, radius_mm * self.rng.uniform(35, 55)
            ):
                parent.fork_indices.append(index)
                parent.healthy_radii_mm *= 1 - 0.05 * np.clip(
                    (np.arange(len(parent.points_mm)) - index) / 15, 0, 1
                )
                self._grow_branches(child, int(radius_mm > 1.2))

    def _sample_path(self, start: PointsZYX, heading: PointsZYX, step_count: int) -> PointsZYX:
        rotations, elevations = gaussian_filter1d(self.rng.normal(size=(2, step_count)), 15, axis=1)
        heights = 1 + 0.25 * (elevations - elevations[0]) * np.minimum(
            1, np.arange(step_count) / 30
        )
        level, points = np.linalg.norm(start / self.semi_axes_mm), [start]
        for rotation in rotations[1:]:
            heading = self._rotate_heading(points[-1], heading, 0.12 * rotation)
            point = points[-1] + STEP_MM * heading
            points.append(point * level / np.linalg.norm(point / self.semi_axes_mm))
        return np.asarray(np.array(points) * np.clip(heights, 0.95, 1.06)[:, None])

    def _rotate_heading(self, point: PointsZYX, heading: PointsZYX, angle: float) -> PointsZYX:
        normal = _normalise(point / self.semi_axes_mm**2)
        tangent = _normalise(heading - normal * (heading @ normal))
        lateral = normal[[1, 2, 0]] * tangent[[2, 0, 1]] - normal[[2, 0, 1]] * tangent[[1, 2, 0]]
        return np.asarray(tangent * np.cos(angle) + lateral * np.sin(angle))


def add_lesions(
    arteries: list[CtPhantomVessel], count: int, rng: np.random.Generator
) -> list[CtPhantomLesion]:
    """Add up to `count` smooth, often eccentric stenoses, clear of forks and of each other."""
    lesions: list[CtPhantomLesion] = []
    lengths = np.array([len(artery.points_mm) for artery in arteries])
    for _ in range(40 * count):
        artery = arteries[rng.choice(len(arteries), p=lengths / lengths.sum())]
        index = int(rng.integers(len(artery.points_mm)))
        length_mm = rng.uniform(*LESION_LENGTH_RANGE_MM)
        along_mm = (np.arange(len(artery.points_mm)) - index) * STEP_MM
        is_clear = (
            min(-along_mm[0], along_mm[-1]) > length_mm / 2 + FORK_MM
            and (np.abs(along_mm[artery.fork_indices]) > length_mm / 2 + 2).all()
            and (artery.open_fraction[np.abs(along_mm) < length_mm / 2 + 6] == 1).all()
        )
        diameter_mm = 2 * float(artery.healthy_radii_mm[index])
        if is_clear and diameter_mm >= MIN_REFERENCE_DIAMETER_MM and len(lesions) < count:
            percent = rng.uniform(*STENOSIS_PERCENT_RANGE)
            stenosis = (
                percent / 200 * (1 + np.cos(np.pi * np.clip(2 * along_mm / length_mm, -1, 1)))
            )
            lateral = artery.sample_normal(index, rng) * rng.uniform(0, 0.8)
            artery.open_fraction -= stenosis
            artery.lumen_mm += np.outer(stenosis * artery.healthy_radii_mm, lateral)
            lesions.append(CtPhantomLesion(artery.lumen_mm[index], length_mm, diameter_mm, percent))
    return lesions


def _normalise(vector: PointsZYX) -> PointsZYX:
    return np.asarray(vector / np.sqrt(vector @ vector))
