"""The input of the one-click network: a window of the frame, and the encoded prompt."""

import cv2
import numpy as np

from learners.shapes import Box, Float32Array, Homography, Image, SizeHW, warp_image

Prompt = tuple[float, float] | Box

WINDOW_SIZE_PX = 128
WINDOW_FRAME_FRACTION = 176 / 512
MAX_BOX_FRACTION = 0.85
CLICK_SIGMAS_PX = (5.0, 24.0)
PROMPT_CHANNEL_COUNT = 3


def locate_window(prompt: Prompt, size_hw: SizeHW) -> tuple[tuple[float, float], float]:
    """Return the window's centre and span in frame pixels. A large box enlarges the span."""
    span_px = WINDOW_FRAME_FRACTION * max(size_hw)
    if not isinstance(prompt, Box):
        return prompt, span_px
    longer_side_px = max(prompt.right - prompt.left, prompt.bottom - prompt.top)
    centre_xy = (prompt.left + prompt.right) / 2, (prompt.top + prompt.bottom) / 2
    return centre_xy, max(span_px, longer_side_px / MAX_BOX_FRACTION)


def crop_window(image: Image, homography: Homography) -> Image:
    """Return the window that `homography` maps from `image`, with anti-aliasing."""
    fill_value = int(image[::4, ::4].mean())
    # A warp does not anti-alias, so its output is supersampled and then downsampled.
    factor = max(1, round(WINDOW_FRAME_FRACTION * max(image.shape) / WINDOW_SIZE_PX + 0.25))
    supersampled_homography = np.diag([factor, factor, 1]) @ homography
    pixels = warp_image(
        image,
        supersampled_homography,
        (factor * WINDOW_SIZE_PX, factor * WINDOW_SIZE_PX),
        fill_value,
    )
    return np.asarray(
        cv2.resize(pixels, (WINDOW_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA), np.uint8
    )


def encode_prompt(prompt: Prompt) -> Float32Array:
    """Return the prompt's channels: a narrow and a wide Gaussian for a click, or a box's mask.

    `prompt` is in window pixels.
    """
    maps = np.zeros((PROMPT_CHANNEL_COUNT, WINDOW_SIZE_PX, WINDOW_SIZE_PX), np.float32)
    centres = np.arange(WINDOW_SIZE_PX, dtype=np.float32) + 0.5
    if isinstance(prompt, Box):
        rows = np.minimum(centres - prompt.top, prompt.bottom - centres) + 0.5
        columns = np.minimum(centres - prompt.left, prompt.right - centres) + 0.5
        maps[-1] = np.outer(rows.clip(0, 1), columns.clip(0, 1))
    else:
        for channel, sigma in zip(maps, CLICK_SIGMAS_PX, strict=False):
            columns, rows = (
                np.exp(-0.5 * ((centres - coordinate) / sigma) ** 2) for coordinate in prompt
            )
            channel[:] = np.outer(rows, columns).round(4)
    return 2 * maps
