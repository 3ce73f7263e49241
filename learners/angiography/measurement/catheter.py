"""The catheter's width, which calibrates a frame that has no pixel spacing.

A catheter is a smooth tube of constant width that enters the field of view from above, as the
aorta does. An artery that leaves the field is tortuous, tapers, and is usually lower in the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from learners.angiography.measurement.centreline import (
    ComplexPoints,
    interpolate_at,
    resample_curve,
)
from learners.angiography.measurement.lumen import estimate_sections
from learners.angiography.measurement.strip import SECTION_STEP_PX
from learners.angiography.measurement.tracing import get_frame_scale
from learners.shapes import Float32Array, Image

MAX_FRAME_COUNT = 8
MIN_FRAME_SIZE_PX = 128
FRAME_AGREEMENT_TOLERANCE = 0.1
# Lengths are in the pixels of a frame that is reduced to at most 512 pixels.
WIDTH_RANGE_PX = (4.0, 14.0)
FIELD_MARGIN_PX = 14
SEGMENT_LENGTH_PX = 72
CONTEXT_SECTIONS = 4
MAX_ENTRY_COUNT = 4
MAX_ENTRY_HEIGHT_FRACTION = 0.55
# Further right lies the descending aorta, where the catheter is at another magnification.
MAX_ENTRY_WIDTH_FRACTION = 0.75
MIN_RIDGE_CONTRAST = 0.02
MAX_WIDTH_VARIATION = 0.045
MAX_TORTUOSITY_PX = 0.3


@dataclass(frozen=True)
class CatheterSegment:
    """A stretch of catheter in frame pixels. `centres` are x + iy."""

    centres: ComplexPoints
    width_px: float


def measure_catheter_width(frames: Sequence[Image]) -> float | None:
    """Return the catheter's width in pixels, from up to `MAX_FRAME_COUNT` frames of one cine.

    Returns:
        None unless at least a quarter of those frames show a catheter, and most of them agree.
    """
    indices = np.linspace(0, len(frames) - 1, min(len(frames), MAX_FRAME_COUNT)).round().astype(int)
    segments = [find_catheter(frames[index]) for index in indices.tolist()]
    widths_px = np.array([segment.width_px for segment in segments if segment])
    if len(widths_px) < max(1, len(segments) / 4):
        return None
    median_px = float(np.median(widths_px))
    agrees = np.abs(widths_px / median_px - 1) <= FRAME_AGREEMENT_TOLERANCE
    return median_px if agrees.mean() > 0.5 else None


def find_catheter(image: Image) -> CatheterSegment | None:
    """Return the most distinct stretch of catheter on `image`, or None if there is none."""
    scale = get_frame_scale(image)
    if min(image.shape) / scale < MIN_FRAME_SIZE_PX:
        return None
    resized = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    frame = resized.astype(np.float32)
    field = _find_field_of_view(frame)
    ridges = _compute_ridge_contrast(frame) * field.astype(np.float32)
    for arc in _find_entering_arcs(ridges, field):
        if segment := _fit_segment(frame, arc):
            return CatheterSegment(
                (segment.centres + (0.5 + 0.5j)) * scale, segment.width_px * scale
            )
    return None


def _find_field_of_view(frame: Float32Array) -> Image:
    """Return a mask of the area inside the collimator, less `FIELD_MARGIN_PX`."""
    is_exposed = (frame > 0.3 * np.median(frame[::4, ::4])).view(np.uint8)
    # The opening removes burned-in text from the border.
    exposed = cv2.morphologyEx(is_exposed, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    contours, _ = cv2.findContours(exposed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    field = np.zeros(frame.shape, np.uint8)
    if contours:
        cv2.fillConvexPoly(field, cv2.convexHull(np.concatenate(contours)), (1,))
    kernel = np.ones((2 * FIELD_MARGIN_PX + 1,) * 2, np.uint8)
    return np.asarray(cv2.erode(field, kernel, borderValue=(0,)), np.uint8)


def _compute_ridge_contrast(frame: Float32Array) -> Float32Array:
    """Return how much darker each pixel is than both of its sides, as a fraction."""
    log_intensity = np.log(cv2.GaussianBlur(frame, (0, 0), 1.6) + 20)
    contrast = np.zeros_like(frame)
    for dy, dx in ((0, 8), (3, 7), (6, 6), (7, 3), (8, 0), (7, -3), (6, -6), (3, -7)):
        sides = (np.roll(log_intensity, (sign * dy, sign * dx), (0, 1)) for sign in (-1, 1))
        np.maximum(contrast, np.minimum(*sides) - log_intensity, out=contrast)
    return contrast


def _find_entering_arcs(ridges: Float32Array, field: Image) -> list[ComplexPoints]:
    """Return unbroken ridges that start on the upper border of `field`, strongest first."""
    is_border = field > cv2.erode(field, np.ones((3, 3), np.uint8), borderValue=(0,))
    is_border[round(MAX_ENTRY_HEIGHT_FRACTION * len(field)) :] = False
    is_border[:, round(MAX_ENTRY_WIDTH_FRACTION * field.shape[1]) :] = False
    border_ridges = ridges * is_border
    is_peak = border_ridges == cv2.dilate(border_ridges, np.ones((13, 13), np.uint8))
    rows, columns = np.nonzero(is_peak & (border_ridges > MIN_RIDGE_CONTRAST))
    scored_arcs = []
    for entry in columns + 1j * rows:
        arcs = entry + _build_arc_templates()
        contrasts = interpolate_at(ridges, arcs)[:, 1:]
        scores = contrasts.mean(1) - contrasts.std(1)
        scored_arcs.append((float(scores.max()), arcs[scores.argmax()]))
    scored_arcs.sort(key=lambda pair: -pair[0])
    return [arc for score, arc in scored_arcs[:MAX_ENTRY_COUNT] if score > MIN_RIDGE_CONTRAST]


@cache
def _build_arc_templates() -> ComplexPoints:
    """Return arcs of `SEGMENT_LENGTH_PX` from the origin, in all directions but upwards."""
    fractions = np.linspace(0, 1, 18)
    grid = np.meshgrid(np.linspace(-0.1, np.pi + 0.1, 80), np.linspace(-0.9, 0.9, 13))
    direction, turn = (values.reshape(-1, 1) for values in grid)
    steps = np.exp(1j * (direction + turn * (fractions - 0.5)))
    return np.asarray((steps.cumsum(1) - steps[:, :1]) * SEGMENT_LENGTH_PX / (len(fractions) - 1))


def _fit_segment(frame: Float32Array, arc: ComplexPoints) -> CatheterSegment | None:
    """Return the tube along `arc` if it is as smooth and as even as a catheter."""
    width_px = float(np.mean(WIDTH_RANGE_PX))
    points = resample_curve(arc, SECTION_STEP_PX)
    positions = np.linspace(-1, 1, len(points))
    for _ in range(2):
        sections = estimate_sections(frame, points, width_px)
        points = np.polyval(np.polyfit(positions, sections.centres, 3), positions)
        width_px = float(np.median(sections.diameters_px))
    inner = slice(CONTEXT_SECTIONS, -CONTEXT_SECTIONS)
    tortuosity_px = np.sqrt(np.mean(np.abs(sections.centres - points)[inner] ** 2))
    is_catheter = (
        sections.is_on_vessel[inner].all()
        and WIDTH_RANGE_PX[0] <= width_px <= WIDTH_RANGE_PX[1]
        and sections.diameters_px[inner].std() <= MAX_WIDTH_VARIATION * width_px
        and tortuosity_px <= MAX_TORTUOSITY_PX
    )
    return CatheterSegment(points, width_px) if is_catheter else None
