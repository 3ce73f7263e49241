"""Maps pixel values of any bit depth to 8-bit grey."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from learners.shapes import Image

PixelArray = NDArray[Any]
OUTLIER_FRACTION = 0.001
SAMPLED_FRAME_COUNT = 7


@dataclass(frozen=True)
class IntensityWindow:
    """A linear mapping in which the value `black` becomes 0 and the value `white` becomes 255."""

    black: float
    white: float

    @classmethod
    def from_values(cls, values: PixelArray) -> Self:
        """Return the window over the range of `values`, without outliers such as dead pixels."""
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if not finite.size:
            return cls(0, 1)
        minimum, low, high, maximum = np.quantile(
            finite, (0, OUTLIER_FRACTION, 1 - OUTLIER_FRACTION, 1)
        )
        if low == high:
            return cls(minimum, maximum)
        margin = (high - low) / 4
        black = minimum if minimum >= low - margin else low
        white = maximum if maximum <= high + margin else high
        return cls(black, white)

    def apply(self, values: PixelArray) -> Image:
        """Return `values` as 8-bit grey. Values outside the window are clipped, and NaN is 0."""
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black or 1))
        return np.asarray(np.nan_to_num(scaled).clip(0, 255).round(), dtype=np.uint8)


def sample_pixels(decode: Callable[[int], PixelArray], frame_count: int) -> PixelArray:
    """Return a flat sample of evenly spaced frames of a cine, to compute one window from.

    A window for each frame would make the cine flicker.
    """
    indices = np.unique(np.linspace(0, frame_count - 1, SAMPLED_FRAME_COUNT).round().astype(int))
    frames = (decode(int(index)) for index in indices)
    return np.concatenate([frame.ravel()[:: 1 + frame.size // 2**18 * 2] for frame in frames])
