"""Preprocessing of frames for the networks, and intensity augmentation."""

import cv2
import numpy as np

from learners.shapes import Float32Array, Image

MIN_STANDARD_DEVIATION = 4.0


def preprocess_image(image: Image, size_px: int) -> Float32Array:
    """Scale the longer side to `size_px`, standardize, and pad on the right or below.

    Returns:
        An array of shape (1, `size_px`, `size_px`).
    """
    height, width = (max(1, round(length * size_px / max(image.shape))) for length in image.shape)
    # Halving averages the noise of a large frame far quicker than one uneven area resize.
    while min(image.shape) >= 2 and max(image.shape) >= 1.7 * size_px:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    padded = np.zeros((1, size_px, size_px), np.float32)
    scaled = np.asarray(cv2.resize(image, (width, height)), np.uint8)
    padded[0, :height, :width] = standardize_intensity(scaled)
    return padded


def standardize_intensity(image: Image | Float32Array) -> Float32Array:
    """Return `image` with zero mean and unit variance, without amplifying a nearly flat one."""
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    return (image.astype(np.float32) - np.float32(mean)) / np.float32(
        max(deviation, MIN_STANDARD_DEVIATION)
    )


def augment_intensity(image: Image, rng: np.random.Generator) -> Float32Array:
    """Return `image` standardized, with random gamma, sharpness, shading, noise and gain."""
    gamma_table = 255 * np.linspace(0, 1, 256, dtype=np.float32) ** np.float32(
        1.7 ** rng.uniform(-1, 1)
    )
    augmented = standardize_intensity(np.asarray(cv2.LUT(image, gamma_table), dtype=np.float32))
    if rng.random() < 0.4:
        # A negative gain blurs. A positive one is the edge enhancement that many systems apply.
        blurred = np.asarray(cv2.GaussianBlur(augmented, (0, 0), rng.uniform(0.6, 1.8)), np.float32)
        augmented += np.float32(rng.uniform(-1, 1.5)) * (augmented - blurred)
    if rng.random() < 0.5:
        augmented += sample_smooth_noise(
            rng, augmented.shape, int(rng.integers(3, 9))
        ) * rng.uniform(0, 0.5)
    if rng.random() < 0.5:
        grid_size = int(len(augmented) / rng.uniform(1, 2.5))
        augmented += sample_smooth_noise(rng, augmented.shape, grid_size) * rng.uniform(0, 0.22)
    return np.asarray(augmented * 1.5 ** rng.uniform(-1, 1) + rng.normal(0, 0.25), np.float32)


def sample_smooth_noise(
    rng: np.random.Generator, size_hw: tuple[int, ...], grid_size: int
) -> Float32Array:
    """Return Gaussian noise on a `grid_size` square grid, interpolated to `size_hw`."""
    coarse = rng.standard_normal((grid_size, grid_size), dtype=np.float32)
    return np.asarray(cv2.resize(coarse, size_hw[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def remove_arteries(image: Image, rng: np.random.Generator) -> Image:
    """Return a hard negative from a square `image`: its background, noise and often a catheter."""
    size_px = len(image)
    if rng.random() < 0.12:
        noise = sample_smooth_noise(rng, image.shape, int(size_px / 8 ** rng.random()))
        return np.clip(128 + rng.uniform(0, 70) * noise, 0, 255).astype(np.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size_px // 12 | 1,) * 2)
    closed = cv2.morphologyEx(cv2.medianBlur(image, 5), cv2.MORPH_CLOSE, kernel)
    background = cv2.GaussianBlur(closed, (0, 0), 2.5).astype(np.float32)
    if rng.random() < 0.7:
        background *= 1 - rng.uniform(0.1, 0.4) * _sample_catheter(rng, size_px)
    background += sample_smooth_noise(rng, image.shape, int(size_px / 1.5)) * rng.uniform(1, 5)
    return np.clip(background, 0, 255).astype(np.uint8)


def _sample_catheter(rng: np.random.Generator, size_px: int) -> Float32Array:
    start = np.array([rng.uniform(0, size_px), -10])
    control_point, tip = rng.uniform(0, 0.8 * size_px, (2, 2))
    fractions = np.linspace(0, 1, 40)[:, None]
    curve = (
        (1 - fractions) ** 2 * start
        + 2 * fractions * (1 - fractions) * control_point
        + fractions**2 * tip
    )
    canvas = np.zeros((size_px, size_px), np.float32)
    cv2.polylines(canvas, [curve.astype(np.int32)], False, (1,), int(rng.integers(2, 7)))
    return np.asarray(cv2.GaussianBlur(canvas, (0, 0), 1.0), np.float32)
