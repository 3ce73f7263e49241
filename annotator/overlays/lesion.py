"""A close-up of one lesion, with the edges and the diameter profile behind its measurement."""

import cv2
import numpy as np

from annotator.overlays.canvas import PREDICTION_COLOUR, REFERENCE_COLOUR, Canvas
from annotator.overlays.drawing import draw_ticks
from annotator.overlays.panel import CARD_HEIGHT, CARD_MARGIN, LesionCard, append_panel
from learners.angiography.measurement import DiameterProfile, measure_profile
from learners.regions import Region
from learners.shapes import Float64Array, Image

CLOSE_UP_SIZE_UNITS = CARD_HEIGHT + 2 * CARD_MARGIN
PX_PER_UNIT = 2
MIN_FRAME_FRACTION = 0.2


def render_lesion_png(image: Image, region: Region, mm_per_px: float | None = None) -> bytes:
    """Return a PNG of `region` enlarged, with its lumen edges, reference and diameter profile.

    The figures are those of `region.measurement`, or those of `image` if it has none. An
    unmeasurable lesion is shown with the reason.

    Args:
        mm_per_px: If given, lengths are in millimetres instead of pixels.
    """
    card = LesionCard(None, region, measure_profile(image, region.shape))
    geometry = region.shape.geometry()
    bounds = (0, 0, *image.shape[::-1]) if geometry.is_empty else geometry.bounds
    points_xy = np.array(bounds, float).reshape(2, 2)
    if card.profile:
        points_xy = np.concatenate([points_xy, *card.profile.reference_edges_xy])
    span_px = max(1.1 * np.ptp(points_xy, axis=0).max(), MIN_FRAME_FRACTION * max(image.shape))
    corner_xy = (points_xy.min(0) + points_xy.max(0) - span_px) / 2
    canvas = _create_close_up(image, corner_xy, span_px)
    if card.profile:
        _draw_edges(canvas, card.profile, corner_xy, CLOSE_UP_SIZE_UNITS / span_px)
    return cv2.imencode(".png", append_panel(canvas, [card], mm_per_px))[1].tobytes()


def _create_close_up(image: Image, corner_xy: Float64Array, span_px: float) -> Canvas:
    size_px = CLOSE_UP_SIZE_UNITS * PX_PER_UNIT
    zoom = size_px / span_px
    # OpenCV puts whole coordinates at pixel centres, and shapes put them at pixel corners.
    transform = np.column_stack([zoom * np.eye(2), zoom * (0.5 - corner_xy) - 0.5])
    close_up = cv2.warpAffine(image, transform, (size_px, size_px), flags=cv2.INTER_CUBIC)
    return Canvas(np.asarray(cv2.cvtColor(close_up, cv2.COLOR_GRAY2BGR), np.uint8), PX_PER_UNIT)


def _draw_edges(
    canvas: Canvas, profile: DiameterProfile, corner_xy: Float64Array, units_per_px: float
) -> None:
    lumen_edges_xy = (profile.lumen_edges_xy - corner_xy) * units_per_px
    reference_edges_xy = (profile.reference_edges_xy - corner_xy) * units_per_px
    for edge_xy in reference_edges_xy:
        canvas.draw_line(edge_xy[profile.lesion], REFERENCE_COLOUR, 0.5)
    for edge_xy in lumen_edges_xy:
        canvas.draw_line(edge_xy, PREDICTION_COLOUR, 0.5)
    draw_ticks(canvas, reference_edges_xy[:, profile.narrowest_index])
