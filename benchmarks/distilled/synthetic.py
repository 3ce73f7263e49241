"""Synthetic edits of a frame: contrast density, devices, and frames without a coronary artery.

No data set has frames without contrast, ventriculograms or other anatomy. Positive samples get the
same edits at a lower strength, so that an editing artifact does not identify a negative sample.
"""

from functools import cache

import cv2
import numpy as np
import skimage.data

from learners.angiography.phantom.tube import Float64Array, Tube, sample_smooth_wave
from learners.shapes import Float32Array, Image
from learners.transforms.intensity import sample_smooth_noise

PHOTOGRAPH_NAMES = ("retina", "camera", "brick", "grass", "gravel", "coffee", "chelsea", "cell")
"""CC0 images that scikit-image installs."""
_CLOSING_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))


def estimate_vessel_darkness(image: Float32Array) -> Float32Array:
    """Return the intensity that thin, dark structures take from `image`, without its noise."""
    smooth = cv2.GaussianBlur(image, (0, 0), 1.1)
    half = cv2.resize(smooth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    closed = cv2.morphologyEx(half.astype(np.uint8), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    background = cv2.resize(cv2.blur(closed.astype(np.float32), (3, 3)), image.shape[::-1])
    return np.maximum(background - smooth - 1, 0)


def add_devices(
    image: Float32Array, rng: np.random.Generator, *, has_balloon: bool = False
) -> Float32Array:
    """Overlay catheters, leads and guidewires, and optionally an inflated balloon."""
    size_px = len(image)
    density = np.zeros_like(image)
    for _ in range(rng.integers(1, 4)):
        points_xy = _sample_path(rng, size_px, int(size_px * rng.uniform(0.5, 1.2)), 0.45)
        is_wire = has_balloon or rng.random() < 0.5
        width_px = int(rng.integers(1, 3) if is_wire else rng.integers(3, 9))
        _draw_path(density, points_xy, width_px, rng.uniform(0.05, 0.3))
        tip_length_px = int(rng.integers(8, 70))
        _draw_path(density, points_xy[:tip_length_px], width_px + 1, rng.uniform(0.15, 0.5))
    if has_balloon:
        start = int(rng.integers(60, 140))
        balloon_xy = points_xy[start : start + int(rng.integers(35, 100))]
        _draw_path(density, balloon_xy, int(rng.integers(7, 16)), rng.uniform(0.08, 0.35))
        for marker_xy in (balloon_xy[:4], balloon_xy[-4:]):
            _draw_path(density, marker_xy, 4, 0.5)
    return image * (1 - cv2.GaussianBlur(density, (0, 0), rng.uniform(0.7, 1.4)))


def sample_negative(image: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Turn an angiogram into a frame that shows no filled coronary artery."""
    darkness = estimate_vessel_darkness(image)
    background = image + darkness * rng.uniform(0.88, 1)
    kind = rng.choice(
        ("empty", "devices", "balloon", "wash-in", "ventricle", "vessels", "photograph"),
        p=(0.1, 0.17, 0.13, 0.12, 0.15, 0.21, 0.12),
    )
    match kind:
        case "empty":
            return background
        case "wash-in":
            return background - darkness * _sample_bolus(darkness, rng)
        case "ventricle":
            return add_devices(background * (1 - _sample_ventricle(len(image), rng)), rng)
        case "vessels":
            return _add_other_anatomy(background, rng)
        case "photograph":
            return _sample_photograph(len(image), rng)
    return add_devices(background, rng, has_balloon=kind == "balloon")


def _sample_path(
    rng: np.random.Generator, size_px: int, length_px: int, bend_rad: float
) -> Float64Array:
    wavelength_px = rng.uniform(200, 600) if bend_rad < 0.6 else rng.uniform(35, 120)
    headings_rad = rng.uniform(0, 2 * np.pi) + bend_rad * sample_smooth_wave(
        rng, length_px, wavelength_px
    )
    start_xy = rng.uniform(0.1, 0.9, 2) * size_px
    return Tube.from_headings(start_xy, headings_rad, np.ones(length_px)).points_xy


def _draw_path(density: Float32Array, points_xy: Float64Array, width_px: int, value: float) -> None:
    fixed_point_xy = (points_xy[::3] * 16).astype(np.int32)
    cv2.polylines(density, [fixed_point_xy], False, (value,), width_px, shift=4)


def _sample_bolus(darkness: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Return weights that keep the contrast only around its densest point."""
    _, _, _, peak_xy = cv2.minMaxLoc(cv2.blur(darkness, (25, 25)))
    offsets = (np.arange(len(darkness)) - np.array(peak_xy)[:, None]) / rng.uniform(12, 35)
    columns, rows = np.exp(-0.5 * np.minimum(offsets**2, 50)).astype(np.float32)
    return np.outer(rows, columns) * np.float32(rng.uniform(0.4, 0.85))


def _sample_ventricle(size_px: int, rng: np.random.Generator) -> Float32Array:
    """Return the density of a filled chamber with its outflow tract and a pigtail catheter."""
    chamber = np.zeros((size_px, size_px), np.float32)
    centre_xy = rng.uniform(0.35, 0.65, 2) * size_px
    axes_px = rng.uniform((0.35, 0.2), (0.75, 0.45)) * size_px
    cv2.ellipse(chamber, (centre_xy.tolist(), axes_px.tolist(), rng.uniform(0, 180)), (1,), -1)
    outflow_xy = _sample_path(rng, size_px, size_px, 0.5)
    outflow_xy += centre_xy - outflow_xy[0]
    _draw_path(chamber, outflow_xy, int(rng.integers(35, 90)), 1)
    depth = cv2.blur(chamber, (41, 41)) + 0.07 * sample_smooth_noise(rng, chamber.shape, 30)
    density = np.clip((depth - 0.4) * rng.uniform(2, 8), 0, 1) * rng.uniform(0.15, 0.5)
    catheter, angles_rad = np.zeros_like(chamber), np.linspace(0, 2 * np.pi, 90)
    loop_xy = np.stack([np.cos(angles_rad) - 1, np.sin(angles_rad)], 1) * rng.uniform(10, 22)
    _draw_path(catheter, np.concatenate([centre_xy + loop_xy, outflow_xy]), 6, 0.25)
    return (density + cv2.GaussianBlur(catheter, (0, 0), 1.1)).astype(np.float32)


def _add_other_anatomy(background: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Overlay bone-like ridges, and a tangle of tortuous vessels as in a brain or an abdomen."""
    size_px = len(background)
    density = np.zeros_like(background)
    for _ in range(rng.choice((0, 25, 50, 90))):
        points_xy = _sample_path(rng, size_px, int(rng.integers(40, 260)), rng.uniform(0.6, 1.4))
        width_px = int(rng.choice((1, 2, 2, 3, 3, 4, 6)))
        _draw_path(density, points_xy, width_px, rng.uniform(0.08, 0.35))
    contours = np.abs(sample_smooth_noise(rng, background.shape, int(rng.integers(5, 22))))
    extent = np.clip(sample_smooth_noise(rng, background.shape, 4), 0, 1)
    ridges = np.clip(1 - contours / rng.uniform(0.15, 0.6), 0, 1) * extent * rng.uniform(0.1, 0.45)
    return background * (1 - cv2.GaussianBlur(density, (0, 0), 1.0)) * (1 - ridges)


def _sample_photograph(size_px: int, rng: np.random.Generator) -> Float32Array:
    photograph = _load_photograph(str(rng.choice(PHOTOGRAPH_NAMES)))
    span_px = int(min(photograph.shape) * rng.uniform(0.5, 1))
    top, left = (rng.integers(length - span_px + 1) for length in photograph.shape)
    crop = np.rot90(photograph[top : top + span_px, left : left + span_px], rng.integers(4))
    return cv2.resize(crop.astype(np.float32), (size_px, size_px))


@cache
def _load_photograph(name: str) -> Image:
    pixels = getattr(skimage.data, name)()
    return pixels if pixels.ndim == 2 else pixels[..., 1]
