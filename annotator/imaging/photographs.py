"""Tells a colour photograph from an angiogram that was saved in colour."""

import numpy as np

from annotator.imaging.windowing import PixelArray

SAMPLES_PER_SIDE = 64
MIN_TINT_INTENSITY = 16
MAX_CHROMA_RESIDUAL = 8
MAX_COLOURED_FRACTION = 0.25


def is_colour_photograph(pixels: PixelArray) -> bool:
    """Return whether the colours of `pixels` are more than one tint and some annotations.

    An angiogram's chroma is zero or, in a tinted export, proportional to its intensity.

    Args:
        pixels: 8-bit values of shape (height, width, 3), in any channel order.
    """
    row_step, column_step = (max(1, size // SAMPLES_PER_SIDE) for size in pixels.shape[:2])
    samples = pixels[::row_step, ::column_step].reshape(-1, 3).astype(np.float64)
    intensity = samples.mean(axis=1, keepdims=True)
    chroma = samples - intensity
    is_lit = intensity[:, 0] >= MIN_TINT_INTENSITY
    if not is_lit.any():
        return False
    tint = np.median(chroma[is_lit] / intensity[is_lit], axis=0)
    residual = np.linalg.norm(chroma - intensity * tint, axis=1)
    return bool(np.mean(residual > MAX_CHROMA_RESIDUAL) > MAX_COLOURED_FRACTION)
