"""Synthetic single vessels with known stenoses, in several lumen profiles and outline styles."""

from dataclasses import dataclass

import cv2
import numpy as np

from learners.angiography.phantom.tube import Tube, sample_smooth_wave
from learners.regions import Measurement
from learners.shapes import Box, Float32Array, Image, Mask, Polygon, Shape
from learners.transforms.intensity import sample_smooth_noise

IMAGE_SIZE_PX = 256
LENGTH_PX = 240
LUMENS = ("round", "flat", "domed")
OUTLINES = ("tight", "rough", "short", "loose", "mask", "box")


@dataclass(frozen=True)
class SyntheticVessel:
    """An image with its true measurement, and a shape for each of `OUTLINES`."""

    image: Image
    truth: Measurement
    outlines: dict[str, Shape]


def draw_vessel(seed: int, lumen: str) -> SyntheticVessel:
    """Generate a vessel with one stenosis.

    Args:
        lumen: `round` follows Beer's law, `flat` is a blurred mask, and `domed` is equally dark at
            any width.
    """
    rng = np.random.default_rng(seed)
    centre_index = LENGTH_PX // 2
    fractions = np.linspace(-1, 1, LENGTH_PX)
    headings = rng.uniform(0, 2 * np.pi) + rng.uniform(-1.2, 1.2) * fractions
    headings += rng.uniform(0, 0.3) * sample_smooth_wave(rng, LENGTH_PX, 160)
    diameter = rng.uniform(7, 22)
    healthy = Tube.from_headings(
        np.zeros(2), headings, diameter * (1 - rng.uniform(0, 0.2) * fractions)
    )
    shift = IMAGE_SIZE_PX / 2 + rng.uniform(-9, 9, 2) - healthy.points_xy[centre_index]
    healthy = Tube(healthy.points_xy + shift, healthy.diameters_px)
    half_length = int(rng.uniform(max(10, 0.8 * diameter), 36))
    tube, lesion = healthy.add_stenosis(
        centre_index, 2 * half_length, rng.uniform(30, 90), rng.uniform(-1, 1)
    )
    assert lesion.measurement
    transmission = 1 - _render_attenuation(tube, lumen, diameter, contrast=rng.uniform(0.2, 0.55))
    transmission = np.asarray(
        cv2.GaussianBlur(transmission, (0, 0), rng.uniform(0.5, 2)), np.float32
    )
    for grid_size, strength in ((4, 0.08), (16, 0.02)):
        transmission *= 1 + strength * sample_smooth_noise(rng, transmission.shape, grid_size)
    intensity = rng.uniform(120, 190) * transmission + rng.normal(
        0, rng.uniform(1, 7), transmission.shape
    )
    outlines = _sample_outlines(rng, healthy, tube, centre_index, half_length)
    return SyntheticVessel(
        np.clip(intensity + 0.5, 0, 255).astype(np.uint8), lesion.measurement, outlines
    )


def _render_attenuation(tube: Tube, lumen: str, diameter: float, contrast: float) -> Float32Array:
    if lumen == "round":
        paths = np.zeros(IMAGE_SIZE_PX**2, np.float32)
        pixels, lengths = tube.project(IMAGE_SIZE_PX)
        paths[pixels] = lengths
        return np.asarray(
            1 - (1 - contrast) ** (paths.reshape(IMAGE_SIZE_PX, -1) / diameter), np.float32
        )
    # Nested bands at four times the resolution: a rendering independent of `Tube.project`.
    supersampled = np.zeros((4 * IMAGE_SIZE_PX,) * 2, np.uint8)
    layers = 1 if lumen == "flat" else 8
    for layer in range(layers):
        width_fraction = 1 if lumen == "flat" else np.sqrt(1 - ((layer + 0.5) / layers) ** 2)
        offsets = tube.normals * (width_fraction * tube.diameters_px[:, None] / 2 - 1 / 8)
        band = np.concatenate([tube.points_xy + offsets, (tube.points_xy - offsets)[::-1]])
        corners = ((4 * band - 0.5) * 16).round().astype(np.int32)
        cv2.fillPoly(supersampled, [corners], (255 * (layer + 1) // layers,), shift=4)
    coverage = cv2.resize(supersampled, (IMAGE_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(coverage * np.float32(contrast / 255), np.float32)


def _sample_outlines(
    rng: np.random.Generator, healthy: Tube, tube: Tube, centre_index: int, half_length: int
) -> dict[str, Shape]:
    tight = tube.to_polygon(centre_index - half_length, centre_index + half_length)
    proximal_length, distal_length = (half_length * rng.uniform(0.7, 1.5, 2)).astype(int)
    uneven = np.array(
        tube.to_polygon(centre_index - proximal_length, centre_index + distal_length).points_xy
    )
    wide = Tube(healthy.points_xy, healthy.diameters_px + rng.uniform(2, 12))
    return {
        "tight": tight,
        "rough": Polygon.from_points(
            uneven + rng.normal(0, 1.2, uneven.shape) + rng.normal(0, 1.5, 2)
        ),
        "short": healthy.to_polygon(
            centre_index - half_length // 2, centre_index + half_length // 2
        ),
        "loose": wide.to_polygon(
            centre_index - proximal_length - 5, centre_index + distal_length + 5
        ),
        "mask": Mask.from_array(tight.to_mask((IMAGE_SIZE_PX, IMAGE_SIZE_PX))),
        "box": Box(*(tight.geometry().bounds + rng.uniform(0, 10, 4) * (-1, -1, 1, 1))),
    }
