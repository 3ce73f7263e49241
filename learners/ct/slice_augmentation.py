"""Geometric augmentation of CT slices: flips, rotations of up to 10 degrees, and scaling."""

import numpy as np

from learners.shapes import Homography
from learners.transforms.projective import RandomProjective

_AUGMENTATION = RandomProjective(
    rotation_rad=np.radians(10), zoom=1.1, corner_jitter=0, flip_probability=0.5
)


def sample_slice_homography(rng: np.random.Generator, size_px: int) -> Homography:
    """Sample a warp of a square image of `size_px` that keeps nearly all of it in view."""
    x, y = size_px * rng.uniform(0.47, 0.53, 2)
    return _AUGMENTATION.sample_homography(rng, (x, y), size_px, size_px)
