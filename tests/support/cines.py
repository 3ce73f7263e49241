"""Synthetic cines: a phantom that moves as a beating heart does."""

from functools import cache

import numpy as np

from learners.shapes import warp_image
from tests.support.factories import get_phantom


def get_heartbeat_transform(frame_index):
    """Return the shift of up to 30 pixels and the small rotation of the frame `frame_index`."""
    phase = np.sin(frame_index / 2.5)
    cosine, sine = np.cos(0.03 * phase), np.sin(0.03 * phase)
    return np.array([[cosine, -sine, 30 * phase], [sine, cosine, -20 * phase], [0, 0, 1]])


@cache
def draw_moving_phantom(seed, frame_count):
    """Return frames of the phantom `seed`, each with its own noise."""
    image, rng = get_phantom(seed).image, np.random.default_rng(seed)
    moved = (
        warp_image(image, get_heartbeat_transform(index), image.shape, int(np.median(image)))
        for index in range(frame_count)
    )
    return [
        (frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8) for frame in moved
    ]
