"""Anti-aliased drawing in units that do not depend on the image's resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learners.shapes import Box, Float64Array

type BgrImage = NDArray[np.uint8]
type BgrColour = tuple[int, int, int]

PREDICTION_COLOUR = (60, 190, 255)
TRUTH_COLOUR = (120, 230, 90)
VESSEL_COLOUR = (255, 200, 70)
REFERENCE_COLOUR = (255, 200, 130)
PANEL_COLOUR = (28, 24, 22)
CARD_COLOUR = (48, 42, 38)
TEXT_COLOUR = (240, 240, 240)
MUTED_TEXT_COLOUR = (170, 165, 160)

FONT = cv2.FONT_HERSHEY_SIMPLEX
DEFAULT_FONT_SIZE = 0.36
# OpenCV takes subpixel coordinates as fixed-point integers with this many fractional bits.
FRACTION_BITS = 4
SUBPIXELS_PER_PX = 2**FRACTION_BITS


@dataclass(frozen=True)
class Canvas:
    """Draws on `image` in place. All coordinates and lengths are in units."""

    image: BgrImage
    px_per_unit: float

    @property
    def width(self) -> float:
        return float(self.image.shape[1] / self.px_per_unit)

    @property
    def height(self) -> float:
        return len(self.image) / self.px_per_unit

    def draw_line(self, points_xy: ArrayLike, colour: BgrColour, width: float = 0.7) -> None:
        """Draw an open polyline."""
        thickness = max(1, round(width * self.px_per_unit))
        lines = [self._to_fixed_point(points_xy)]
        cv2.polylines(self.image, lines, False, colour, thickness, cv2.LINE_AA, FRACTION_BITS)

    def fill_contours(
        self, contours: Sequence[Float64Array], colour: BgrColour, opacity: float
    ) -> None:
        """Blend `colour` into the area that `contours` enclose, touching only its bounding box."""
        polygons = [self._to_fixed_point(contour) for contour in contours]
        vertices_px = np.concatenate(polygons) // SUBPIXELS_PER_PX
        left, top = (vertices_px.min(0) - 2).clip(0)
        right, bottom = (vertices_px.max(0) + 3).clip(0)
        window = self.image[top:bottom, left:right]
        if window.size:
            painted = window.copy()
            offset = (-SUBPIXELS_PER_PX * int(left), -SUBPIXELS_PER_PX * int(top))
            cv2.fillPoly(painted, polygons, colour, cv2.LINE_AA, FRACTION_BITS, offset)
            window[:] = cv2.addWeighted(painted, opacity, window, 1 - opacity, 0)

    def fill_box(self, box: Box, colour: BgrColour, opacity: float = 1) -> None:
        """Blend `colour` into `box`."""
        self.fill_contours([np.array(box.to_polygon().points_xy)], colour, opacity)

    def draw_text(
        self, text: str, x: float, y: float, colour: BgrColour, size: float = DEFAULT_FONT_SIZE
    ) -> None:
        """Draw `text` with the left end of its baseline at (`x`, `y`)."""
        scale, thickness = self._scale_font(size)
        origin_px = round(x * self.px_per_unit), round(y * self.px_per_unit)
        cv2.putText(self.image, text, origin_px, FONT, scale, colour, thickness, cv2.LINE_AA)

    def measure_text(self, text: str, size: float = DEFAULT_FONT_SIZE) -> float:
        """Return the width of `text`, at this resolution because glyphs snap to whole pixels."""
        (width_px, _), _ = cv2.getTextSize(text, FONT, *self._scale_font(size))
        return width_px / self.px_per_unit

    def _to_fixed_point(self, points_xy: ArrayLike) -> NDArray[np.int32]:
        points_px = np.asarray(points_xy) * self.px_per_unit - 0.5
        return np.asarray(np.round(points_px * SUBPIXELS_PER_PX), np.int32)

    def _scale_font(self, size: float) -> tuple[float, int]:
        """Return OpenCV's font scale and stroke thickness."""
        scale = size * self.px_per_unit
        return scale, max(1, round(1.7 * scale))
