"""The panel beside a frame, with each stenosis's measurement and diameter profile on a card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from annotator.overlays.canvas import (
    CARD_COLOUR,
    MUTED_TEXT_COLOUR,
    PANEL_COLOUR,
    PREDICTION_COLOUR,
    REFERENCE_COLOUR,
    TEXT_COLOUR,
    BgrImage,
    Canvas,
)
from learners.angiography.measurement import DiameterProfile, UnmeasurableReason
from learners.regions import Measurement, Region
from learners.shapes import Box

CARD_WIDTH = 236
CARD_HEIGHT = 160
CARD_MARGIN = 8
CARD_COLUMN_WIDTH = 76
SMALL_FONT_SIZE = 0.33


@dataclass(frozen=True)
class LesionCard:
    """The content of one card. `number` links the card to its caption on the frame."""

    number: int | None
    region: Region
    result: DiameterProfile | UnmeasurableReason

    @property
    def profile(self) -> DiameterProfile | None:
        if self.region.is_occlusion or isinstance(self.result, UnmeasurableReason):
            return None
        return self.result

    @property
    def measurement(self) -> Measurement | None:
        if self.region.is_occlusion:
            return None
        return self.region.measurement or (self.profile.measurement if self.profile else None)

    @property
    def percent_text(self) -> str:
        """The reader's percentage if there is one, and otherwise the measured one."""
        if self.region.is_occlusion:
            return "occluded"
        if self.region.reader_percent is not None:
            return f"{self.region.reader_percent:.0f}%"
        return f"{self.measurement.percent:.0f}%" if self.measurement else "not measurable"

    @property
    def comparison_text(self) -> str:
        """The figure that `percent_text` omits, where the reader and the measurement differ."""
        grade, measurement = self.region.grade, self.measurement
        if measurement and self.region.reader_percent is not None:
            return f"read; measured {measurement.percent:.0f}%"
        if measurement and grade and grade is not measurement.grade:
            return f"read as {grade.caption}"
        return ""


def append_panel(frame: Canvas, cards: Sequence[LesionCard], mm_per_px: float | None) -> BgrImage:
    """Return `frame`'s image with `cards` in columns on its right."""
    row_pitch, column_pitch = CARD_HEIGHT + CARD_MARGIN, CARD_WIDTH + CARD_MARGIN
    row_count = max(1, int((frame.height - CARD_MARGIN) // row_pitch))
    column_count = math.ceil(len(cards) / row_count)
    bottom_px = max(0, round((row_pitch + CARD_MARGIN) * frame.px_per_unit) - len(frame.image))
    right_px = round((column_count * column_pitch + CARD_MARGIN) * frame.px_per_unit)
    padded = cv2.copyMakeBorder(
        frame.image, 0, bottom_px, 0, right_px, cv2.BORDER_CONSTANT, None, PANEL_COLOUR
    )
    canvas = Canvas(np.asarray(padded, np.uint8), frame.px_per_unit)
    for index, card in enumerate(cards):
        column, row = divmod(index, row_count)
        left = frame.width + CARD_MARGIN + column * column_pitch
        top = CARD_MARGIN + row * row_pitch
        _draw_card(canvas, Box(left, top, left + CARD_WIDTH, top + CARD_HEIGHT), card, mm_per_px)
    return canvas.image


def _draw_card(canvas: Canvas, box: Box, card: LesionCard, mm_per_px: float | None) -> None:
    left, right, top = box.left + 10, box.right - 10, box.top
    canvas.fill_box(box, CARD_COLOUR)
    if card.number:
        canvas.draw_text(f"#{card.number}", left, top + 23, MUTED_TEXT_COLOUR, 0.4)
    title_left = left + 26 if card.number else left
    canvas.draw_text(card.percent_text, title_left, top + 24, PREDICTION_COLOUR, 0.6)
    if isinstance(card.result, UnmeasurableReason):
        canvas.draw_text(card.result.value, left, top + 44, MUTED_TEXT_COLOUR, SMALL_FONT_SIZE)
    if not (measurement := card.measurement):
        return
    comparison_left = right - canvas.measure_text(card.comparison_text, SMALL_FONT_SIZE)
    canvas.draw_text(card.comparison_text, comparison_left, top + 22, TEXT_COLOUR, SMALL_FONT_SIZE)
    lengths = (
        ("minimal", measurement.minimal_diameter_px, PREDICTION_COLOUR),
        ("reference", measurement.reference_diameter_px, REFERENCE_COLOUR),
        ("length", measurement.length_px, TEXT_COLOUR),
    )
    for column, (title, length_px, colour) in enumerate(lengths):
        x = left + CARD_COLUMN_WIDTH * column
        text = f"{length_px * mm_per_px:.1f} mm" if mm_per_px else f"{length_px:.1f} px"
        canvas.draw_text(title, x, box.bottom - 24, MUTED_TEXT_COLOUR, SMALL_FONT_SIZE)
        canvas.draw_text(text, x, box.bottom - 9, colour, 0.4)
    if card.profile:
        _draw_profile(canvas, Box(left, top + 36, right, box.bottom - 42), card.profile)


def _draw_profile(canvas: Canvas, box: Box, profile: DiameterProfile) -> None:
    """Plot the diameter along the vessel on an axis from zero, and shade the lesion's extent."""
    x = np.linspace(box.left, box.right, len(profile.diameters_px))
    axis_limits_px = (0, 1.25 * float(profile.reference_px.max()))
    lumen_xy, reference_xy = (
        np.stack([x, np.interp(diameters_px, axis_limits_px, (box.bottom, box.top))], axis=1)
        for diameters_px in (profile.diameters_px, profile.reference_px)
    )
    lesion_left, lesion_right = x[profile.lesion][[0, -1]]
    canvas.fill_box(Box(lesion_left, box.top, lesion_right, box.bottom), TEXT_COLOUR, 0.07)
    # The y axis points down, so the maximum is the smaller diameter.
    lower_edge_xy = np.maximum(lumen_xy, reference_xy)[profile.lesion]
    lost_area_xy = np.concatenate([lower_edge_xy, reference_xy[profile.lesion][::-1]])
    canvas.fill_contours([lost_area_xy], PREDICTION_COLOUR, 0.3)
    canvas.draw_line([(box.left, box.bottom), (box.right, box.bottom)], MUTED_TEXT_COLOUR)
    canvas.draw_line(reference_xy, REFERENCE_COLOUR)
    canvas.draw_line(lumen_xy, PREDICTION_COLOUR, 1)
    index = profile.narrowest_index
    canvas.draw_line([lumen_xy[index], (x[index], box.bottom)], TEXT_COLOUR)
