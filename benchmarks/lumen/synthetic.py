"""Strips of synthetic vessels with known diameters, drawn on real backgrounds.

A vessel is drawn already straightened. Row `y` lies `y` pixels along it, and lengths are in pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from benchmarks.lumen.targets import SECTION_COUNT, StripTargets
from learners.angiography.measurement.centreline import interpolate_at
from learners.angiography.measurement.strip import SUPERSAMPLED_OFFSETS, compute_spacing
from learners.angiography.phantom.tube import sample_smooth_wave
from learners.shapes import Float32Array, Float64Array, Image
from learners.transforms.intensity import sample_smooth_noise

ROW_COUNT = 2 * SECTION_COUNT
ROWS = np.arange(ROW_COUNT)
SIZE_HW = (ROW_COUNT, len(SUPERSAMPLED_OFFSETS))


@dataclass(frozen=True)
class _Vessel:
    """A value for each row. `forks` holds the rows at which a branch leaves."""

    diameters: Float64Array
    reference: Float64Array
    centres: Float64Array
    presence: Float64Array
    forks: list[float]


def sample_synthetic_strip(
    rng: np.random.Generator, backgrounds: Sequence[Image]
) -> tuple[Float32Array, StripTargets]:
    """Return a supersampled strip of a random vessel, and its exact targets."""
    diameter = float(np.exp(rng.uniform(np.log(5), np.log(26))))
    spacing = compute_spacing(diameter * 1.4 ** rng.uniform(-1, 1))
    columns = spacing * SUPERSAMPLED_OFFSETS
    is_cluttered = rng.random() < 0.62
    vessel = _sample_vessel(rng, diameter, is_cluttered)
    depth = _render_lumen(rng, vessel, columns, diameter)
    if is_cluttered:
        depth = _add_neighbours(rng, depth, vessel, columns, diameter)
    transmission = np.exp(depth * np.float32(-rng.uniform(0.14, 0.85)))
    transmission = _blur(transmission, rng.uniform(0.55, 2.1), spacing)
    if rng.random() < 0.3:
        # Many detectors enhance edges.
        transmission += rng.uniform(0, 0.8) * (transmission - _blur(transmission, 3, spacing))
    if is_cluttered:
        strip = transmission * _sample_real_background(rng, backgrounds, columns)
    else:
        strip = transmission * 150 * (1 + 0.07 * sample_smooth_noise(rng, SIZE_HW, 3))
        strip *= 1 + 0.02 * sample_smooth_noise(rng, SIZE_HW, 8)
    noise = rng.standard_normal((ROW_COUNT, round(SIZE_HW[1] * spacing / 2)), np.float32)
    strip += rng.uniform(0.5, 2.5 if is_cluttered else 6) * cv2.resize(noise, SIZE_HW[::-1])
    return strip, _build_targets(vessel, spacing)


def _sample_vessel(rng: np.random.Generator, diameter: float, has_forks: bool) -> _Vessel:
    reference = diameter * (1 + rng.uniform(-0.15, 0.15) * np.linspace(-1, 1, ROW_COUNT))
    forks = [rng.uniform(0, ROW_COUNT) for _ in range(rng.integers(0, 3) if has_forks else 0)]
    direction = rng.choice((-1, 1))
    for row in forks:
        step = np.tanh((ROWS - row) / (0.6 * diameter))
        reference *= np.exp(0.3 * rng.random() ** 2 * direction * step)
    roughness = rng.uniform(0, 0.05 if has_forks else 0.01)
    diameters = reference * (1 + roughness * sample_smooth_wave(rng, ROW_COUNT, 40))
    centres = 0.12 * diameter * rng.random() * sample_smooth_wave(rng, ROW_COUNT, 70)
    for index in range(rng.choice(3, p=(0.12, 0.73, 0.15))):
        half_length = rng.uniform(max(6, 0.6 * diameter), 38)
        row = rng.uniform(0, ROW_COUNT) if index else ROW_COUNT * rng.uniform(0.3, 0.7)
        phase = np.abs((ROWS - row) / half_length).clip(0, 1) ** rng.uniform(0.9, 2.2)
        loss = diameters * rng.uniform(0.1, 0.96) * np.cos(np.pi / 2 * phase) ** 2
        diameters -= loss
        # The traced centreline follows an eccentric lumen only in part.
        centres += rng.uniform(-0.5, 0.5) * rng.random() * loss
    presence = np.ones(ROW_COUNT)
    distances = (ROWS - rng.uniform(0, ROW_COUNT)) * rng.choice((-1, 1))
    match rng.choice(("whole", "ended", "left", "absent"), p=(0.84, 0.07, 0.07, 0.02)):
        case "ended":
            presence = 0.5 - 0.5 * np.tanh(distances / 2)
        case "left":
            centres += rng.choice((-1, 1)) * rng.uniform(0.01, 0.04) * distances.clip(0) ** 2
        case "absent":
            presence[:] = 0
    return _Vessel(diameters, reference, centres, presence, forks)


def _render_lumen(
    rng: np.random.Generator, vessel: _Vessel, columns: Float32Array, diameter: float
) -> Float32Array:
    """Return the lumen's depth, from round (proportional to its width) to a slit (constant)."""
    kinds = ((1, 1), (0, 0), (1, 0), (rng.uniform(0.5, 1), rng.uniform(0.4, 1)))
    roundness, depth_power = kinds[rng.choice(4, p=(0.55, 0.15, 0.12, 0.18))]
    step = columns[1] - columns[0]
    edges = np.append(columns, columns[-1] + step) - step / 2
    radii = vessel.diameters[:, None].astype(np.float32) / 2
    fractions = ((edges - vessel.centres[:, None].astype(np.float32)) / radii).clip(-1, 1)
    disc_integral = (fractions * np.sqrt(1 - fractions**2) + np.arcsin(fractions)) / 2
    integral = roundness * disc_integral + (1 - roundness) * fractions
    filling = 1 + 0.12 * rng.random() ** 2 * sample_smooth_wave(rng, ROW_COUNT, 90)
    depths = (vessel.diameters / diameter) ** depth_power * filling * vessel.presence
    return np.asarray(np.diff(integral) * radii / step * depths[:, None], np.float32)


def _add_neighbours(
    rng: np.random.Generator,
    depth: Float32Array,
    vessel: _Vessel,
    columns: Float32Array,
    diameter: float,
) -> Float32Array:
    """Return `depth` with a branch at each fork, and with crossing and parallel vessels."""

    def render_tube(x: float, y: float, angle: float, is_branch: bool) -> Float32Array:
        dx, dy = columns - np.float32(x), (ROWS[:, None] - y).astype(np.float32)
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        along, across = dy * cosine + dx * sine, dx * cosine - dy * sine
        across += rng.normal(0, 0.004) * along**2
        if is_branch:
            across = np.abs(across) - np.minimum(along, 0)
        radius = diameter * rng.uniform(0.1, 0.55)
        return np.asarray(np.sqrt(np.maximum(radius**2 - across**2, 0)) * (2 / diameter))

    for row in vessel.forks:
        angle = rng.choice((-1, 1)) * rng.uniform(0.3, np.pi - 0.3)
        branch = render_tube(vessel.centres[int(row)], row, angle, True)
        depth = np.maximum(depth, branch) + rng.uniform(0, 0.6) * np.minimum(depth, branch)
    if rng.random() < 0.3:
        depth += render_tube(0, rng.uniform(0, ROW_COUNT), rng.uniform(0.4, np.pi - 0.4), False)
    if rng.random() < 0.25:
        x = rng.choice((-1, 1)) * diameter * rng.uniform(0.8, 1.6)
        depth += render_tube(x, ROW_COUNT / 2, rng.normal(0, 0.12), False)
    return depth


def _blur(values: Float32Array, sigma: float, spacing: float) -> Float32Array:
    blurred = cv2.GaussianBlur(values, (0, 0), 2 * sigma / spacing, sigmaY=sigma)
    return np.asarray(blurred, np.float32)


def _sample_real_background(
    rng: np.random.Generator, backgrounds: Sequence[Image], columns: Float32Array
) -> Float32Array:
    """Return a strip of a random image, with the contrast of its own vessels reduced."""
    image = backgrounds[int(rng.integers(len(backgrounds)))].astype(np.float32)
    centre = complex(*(rng.uniform(0.3, 0.7, 2) * image.shape[::-1]))
    grid = columns + 1j * (ROWS[:, None] - ROW_COUNT / 2)
    strip = interpolate_at(image, centre + grid * np.exp(2j * np.pi * rng.random()))
    structure = cv2.blur(strip, (5, 5))
    return np.asarray(strip - rng.uniform(0.2, 0.8) * (structure - structure.mean()) + 20)


def _build_targets(vessel: _Vessel, spacing: float) -> StripTargets:
    is_on_vessel = (vessel.presence > 0.5) & (np.abs(vessel.centres) < 0.6 * vessel.reference)
    diameter, reference, offset = (
        (values.reshape(-1, 2).mean(1) / spacing).astype(np.float32)
        for values in (vessel.diameters, vessel.reference, vessel.centres)
    )
    zeros = np.zeros(SECTION_COUNT, np.float32)
    presence = is_on_vessel[::2].astype(np.float32)
    return StripTargets(diameter, reference, offset, presence, zeros, zeros, zeros)
