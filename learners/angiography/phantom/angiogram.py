"""Synthetic angiograms with known stenoses, for the demo and the tests."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from learners.angiography.phantom.tube import Tube, sample_smooth_wave
from learners.regions import Measurement, Region, Regions
from learners.shapes import Float32Array, Float64Array, Image, Mask
from learners.tasks import VESSEL
from learners.transforms.intensity import sample_smooth_noise
from learners.transforms.projective import warp_regions

CANVAS_SIZE_PX = 512
BRANCH_DIAMETER_PX = 2.2
MAX_LESION_COUNT = 5


@dataclass(frozen=True)
class Phantom:
    """A synthetic angiogram with its ground truth.

    Attributes:
        stenoses: Polygons with their true measurement and grade.
        vessels: One mask of the coronary tree.
    """

    image: Image
    stenoses: Regions
    vessels: Regions


def draw_phantom(seed: int, size_px: int = 512, lesions: int | None = None) -> Phantom:
    """Generate a square synthetic angiogram.

    Args:
        seed: Determines the anatomy, independently of `size_px` and `lesions`.
        lesions: The number of stenoses, from 0 to 5. By default, 1 or 2 at random.
    """
    if lesions is not None and not 0 <= lesions <= MAX_LESION_COUNT:
        raise ValueError(f"a phantom has 0 to {MAX_LESION_COUNT} lesions, not {lesions}")
    rng = np.random.default_rng([seed, 0])
    lesion_rng = np.random.default_rng([seed, 1])
    trunks = _sample_trunks(rng)
    branches = [branch for trunk in trunks for branch in _sample_branches(rng, trunk, depth=2)]
    path_lengths = _render_path_lengths(branches)
    count = int(lesion_rng.integers(1, 3)) if lesions is None else lesions
    trunks, stenoses = _add_stenoses(lesion_rng, trunks, path_lengths, count)
    path_lengths = np.hypot(path_lengths, _render_path_lengths(trunks))
    contrast = rng.uniform(0.028, 0.042) * (
        1 + 0.1 * sample_smooth_noise(rng, path_lengths.shape, 4)
    )
    # Scatter and the detector's processing make thin vessels darker than Beer's law alone would.
    density = contrast * path_lengths * (1.5 - 0.5 * np.minimum(path_lengths / 14, 1))
    density *= 1 - _render_ostium(trunks[0], 9)
    density += rng.uniform(0.05, 0.16) * _render_ostium(trunks[0], 24)
    density += rng.uniform(0.04, 0.06) * _render_path_lengths([_sample_catheter(rng, trunks[0])])
    image = _simulate_detector(rng, density + _sample_background(rng))
    return _resize_phantom(
        Phantom(image, stenoses, (Region(VESSEL, Mask.from_array(path_lengths > 1)),)), size_px
    )


def _sample_trunks(rng: np.random.Generator) -> list[Tube]:
    """Return a right coronary artery, or the two main branches of a left one."""
    diameter = rng.uniform(14, 18)
    if rng.random() < 0.4:
        start = rng.uniform((190, 70), (300, 130))
        headings_rad = np.array([3.3, 2.1, 1.55, 0.9, 0.1, -0.4, 0.1]) + rng.normal(0, 0.15, 7)
        return [_sample_vessel(rng, start, headings_rad, int(rng.uniform(600, 720)), diameter)]
    start = rng.uniform((60, 70), (170, 170))
    headings_rad = np.array([-0.2, 0.0, 0.35, 0.8, 1.2, 1.6]) + rng.normal(0, 0.15, 6)
    descending = _sample_vessel(rng, start, headings_rad, int(rng.uniform(480, 580)), diameter)
    headings_rad = np.array([1.2, 1.5, 1.15, 0.7, 0.3]) + rng.normal(0, 0.18, 5)
    bifurcation_xy = descending.points_xy[rng.integers(30, 55)]
    return [
        descending,
        _sample_vessel(
            rng, bifurcation_xy, headings_rad, int(rng.uniform(350, 450)), 0.85 * diameter
        ),
    ]


def _sample_vessel(
    rng: np.random.Generator,
    start_xy: Float64Array,
    course_rad: Float64Array,
    length: int,
    diameter: float,
) -> Tube:
    fractions = np.linspace(0, 1, length)
    headings = np.interp(fractions, np.linspace(0, 1, len(course_rad)), course_rad)
    headings += sample_smooth_wave(rng, length, 60 + 6 * diameter) * (0.14 + 0.3 * fractions**2)
    taper = (
        (1 - 0.45 * fractions)
        * (1 - 0.9 * fractions**7)
        * (1 + 0.02 * sample_smooth_wave(rng, length, 70))
    )
    return Tube.from_headings(start_xy, headings, diameter * taper)


def _sample_branches(rng: np.random.Generator, parent: Tube, depth: int) -> list[Tube]:
    length = len(parent.points_xy)
    side = rng.choice((-1, 1))
    count = max(1, round(length / rng.uniform(70, 100)))
    tubes = []
    for fraction in (np.arange(count) + rng.uniform(0.2, 0.8, count)) / count:
        index = int(length * (0.15 + 0.75 * fraction))
        side = -side
        diameter = max(BRANCH_DIAMETER_PX, parent.diameters_px[index] * rng.uniform(0.3, 0.62))
        dx, dy = parent.points_xy[index + 1] - parent.points_xy[index]
        headings_rad = np.arctan2(dy, dx) + side * rng.uniform((0.6, 0.5, 0.1), (1.1, 1.1, 1.0))
        branch_length = int(diameter * rng.uniform(20, 34))
        tubes.append(
            _sample_vessel(rng, parent.points_xy[index], headings_rad, branch_length, diameter)
        )
        if depth > 1:
            tubes += _sample_branches(rng, tubes[-1], depth - 1)
    return tubes


def _add_stenoses(
    rng: np.random.Generator, trunks: list[Tube], branches: Float32Array, count: int
) -> tuple[list[Tube], Regions]:
    """Narrow the trunks where they are wide, in view, and clear of branches and other lesions."""
    branch_density = cv2.blur(branches, (25, 25))
    trunks = list(trunks)
    stenoses = []
    site_costs = []
    for trunk in trunks:
        x, y = trunk.points_xy.astype(int).clip(0, CANVAS_SIZE_PX - 1).T
        is_unsuitable = (np.minimum(x, y) < 40) | (np.maximum(x, y) > CANVAS_SIZE_PX - 40)
        is_unsuitable |= trunk.diameters_px < 9
        is_unsuitable[: 95 if len(trunks) > 1 else 55] = True
        site_costs.append(
            branch_density[y, x] + 10 * is_unsuitable + 0.1 * sample_smooth_wave(rng, len(x), 200)
        )
        site_costs[-1][:30] = site_costs[-1][-30:] = np.inf
    for _ in range(count):
        trunk_index = int(np.argmin([costs.min() for costs in site_costs]))
        index = int(site_costs[trunk_index].argmin())
        site_costs[trunk_index][max(0, index - 90) : index + 90] += 5
        site_costs[trunk_index][max(0, index - 60) : index + 60] = np.inf
        trunks[trunk_index], stenosis = trunks[trunk_index].add_stenosis(
            index, 2 * int(rng.integers(18, 30)), rng.uniform(55, 85), rng.uniform(-0.7, 0.7)
        )
        stenoses.append(stenosis)
    return trunks, tuple(stenoses)


def _sample_catheter(rng: np.random.Generator, trunk: Tube) -> Tube:
    """Return a catheter that runs from the ostium of `trunk` up the aorta."""
    dx, dy = trunk.points_xy[0] - trunk.points_xy[1]
    start_heading = np.arctan2(dy, dx)
    end_heading = -np.pi / 2 + rng.normal(0, 0.2)
    turn = (end_heading - start_heading + np.pi) % (2 * np.pi) - np.pi
    headings = start_heading + turn * np.tanh(np.arange(330) / rng.uniform(45, 80)) ** 2
    return Tube.from_headings(trunk.points_xy[6], headings, np.full(330, rng.uniform(6, 8)))


def _render_ostium(trunk: Tube, sigma_px: float) -> Float32Array:
    """Return a Gaussian spot at the ostium of `trunk`, where contrast refluxes."""
    offsets = np.arange(CANVAS_SIZE_PX) - trunk.points_xy[0][:, None]
    columns, rows = np.exp(-0.5 * np.minimum(np.abs(offsets) / sigma_px, 5) ** 2)
    return np.outer(rows, columns).astype(np.float32)


def _render_path_lengths(tubes: list[Tube]) -> Float32Array:
    """Return the X-ray path lengths. Overlaps add in quadrature, to keep bifurcations light."""
    squares = np.zeros(CANVAS_SIZE_PX**2, np.float32)
    for tube in tubes:
        pixels, paths = tube.project(CANVAS_SIZE_PX)
        squares[pixels] += paths**2
    return np.sqrt(squares).reshape(CANVAS_SIZE_PX, CANVAS_SIZE_PX)


def _sample_background(rng: np.random.Generator) -> Float32Array:
    """Return the attenuation of lung, heart, diaphragm, spine and ribs."""
    size_px = CANVAS_SIZE_PX // 4
    y, x = np.mgrid[:size_px, :size_px] / size_px + 0.008 * sample_smooth_noise(
        rng, (size_px, size_px), 7
    )

    def soft_step(depth: Float64Array, softness: float) -> Float64Array:
        return np.asarray(0.5 + 0.5 * np.tanh(depth / softness))

    heart = soft_step(0.55 - np.hypot(x - rng.uniform(0.2, 0.6), y - rng.uniform(0.45, 0.7)), 0.03)
    dome = y - rng.uniform(0.62, 0.95) - rng.uniform(0.5, 1.1) * (x - rng.random()) ** 2
    spine = soft_step(0.11 - np.abs(x - rng.random() + rng.normal(0, 0.1) * y), 0.02)
    discs = soft_step(np.sin(rng.uniform(28, 36) * y + rng.uniform(0, 6)) + 0.8, 0.3)
    ribs = np.sin(rng.uniform(22, 30) * (y - rng.uniform(-0.7, 0.7) * (x - rng.random()) ** 2))
    density = rng.uniform(0.12, 0.3) * heart + rng.uniform(0.15, 0.35) * soft_step(dome, 0.015)
    density += rng.uniform(0.05, 0.18) * spine * (0.5 + 0.5 * discs)
    density += rng.uniform(0.04, 0.09) * soft_step(ribs - 0.35, 0.2)
    for grid_size, strength in ((3, 0.11), (6, 0.045), (16, 0.018), (48, 0.01)):
        density += strength * sample_smooth_noise(rng, (size_px, size_px), grid_size)
    upsampled = cv2.resize(
        density - density.mean(), (CANVAS_SIZE_PX,) * 2, interpolation=cv2.INTER_CUBIC
    )
    return np.asarray(upsampled, np.float32)


def _simulate_detector(rng: np.random.Generator, density: Float32Array) -> Image:
    transmission = cv2.GaussianBlur(np.exp(-density), (0, 0), rng.uniform(0.8, 1.3))
    noise = cv2.GaussianBlur(
        rng.standard_normal((CANVAS_SIZE_PX, CANVAS_SIZE_PX), np.float32), (0, 0), 0.6
    )
    intensity = (
        rng.uniform(125, 155) * transmission + rng.uniform(5, 9) * np.sqrt(transmission) * noise
    )
    return np.asarray(np.clip(intensity + 0.5, 0, 255), np.uint8)


def _resize_phantom(phantom: Phantom, size_px: int) -> Phantom:
    if size_px == CANVAS_SIZE_PX:
        return phantom
    scale, size_hw = size_px / CANVAS_SIZE_PX, (size_px, size_px)
    zoom = np.diag([scale, scale, 1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    stenoses = tuple(
        replace(stenosis, measurement=_scale_measurement(stenosis.measurement, scale))
        for stenosis in warp_regions(phantom.stenoses, zoom, size_hw)
        if stenosis.measurement
    )
    image = np.asarray(cv2.resize(phantom.image, size_hw, interpolation=interpolation), np.uint8)
    return Phantom(image, stenoses, warp_regions(phantom.vessels, zoom, size_hw))


def _scale_measurement(measurement: Measurement, scale: float) -> Measurement:
    return Measurement(
        measurement.minimal_diameter_px * scale,
        measurement.reference_diameter_px * scale,
        measurement.length_px * scale,
    )
