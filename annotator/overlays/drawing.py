"""Drawing regions and their captions on a frame."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from annotator.overlays.canvas import (
    PANEL_COLOUR,
    PREDICTION_COLOUR,
    TEXT_COLOUR,
    TRUTH_COLOUR,
    VESSEL_COLOUR,
    BgrColour,
    BgrImage,
    Canvas,
)
from annotator.overlays.panel import LesionCard, append_panel
from learners.angiography.measurement import measure_profile
from learners.regions import Region, Regions
from learners.shapes import Box, Float64Array, Image, Mask, Shape
from learners.tasks import STENOSIS, SYNTAX_SEGMENTS, VESSEL

FRAME_SIZE_UNITS = 512
MIN_FRAME_SIZE_PX = 768
GOLDEN_RATIO_CONJUGATE = 0.618034


@dataclass(frozen=True)
class _Caption:
    """`anchor_xy` holds the points that the text is placed next to."""

    text: str
    anchor_xy: Float64Array
    colour: BgrColour


def draw_overlay(
    image: Image, regions: Regions, truth: Regions = (), mm_per_px: float | None = None
) -> BgrImage:
    """Return `image` with `regions` drawn on it, and a panel on its right if any is a stenosis.

    A small image is enlarged, so that the text is legible.

    Args:
        truth: Regions to outline in a separate colour, without captions or measurements.
        mm_per_px: If given, the panel shows millimetres instead of pixels.
    """
    canvas = _create_canvas(image)
    units_per_px = FRAME_SIZE_UNITS / max(image.shape)
    for region in truth:
        contours = extract_contours(region.shape, units_per_px)
        _draw_contours(canvas, contours, TRUTH_COLOUR, fill_opacity=0)
    cards: list[LesionCard] = []
    captions = []
    for region in regions:
        contours = extract_contours(region.shape, units_per_px)
        colour = _get_colour(region)
        text = region.label
        _draw_contours(canvas, contours, colour, _get_fill_opacity(region))
        if region.label == STENOSIS:
            card = LesionCard(len(cards) + 1, region, measure_profile(image, region.shape))
            cards.append(card)
            text = f"#{card.number} {region.segment_name or region.label}, {card.percent_text}"
            if card.profile:
                ends_xy = card.profile.reference_edges_xy[:, card.profile.narrowest_index]
                draw_ticks(canvas, ends_xy * units_per_px)
        if region.score is not None:
            text += f" (confidence {region.score:.2f})"
        if contours:
            captions.append(_Caption(text, np.concatenate(contours), colour))
    if truth:
        captions.append(_Caption("truth", np.array([[0.0, canvas.height]]), TRUTH_COLOUR))
    _draw_captions(canvas, captions)
    return append_panel(canvas, cards, mm_per_px) if cards else canvas.image


def _create_canvas(image: Image) -> Canvas:
    zoom = max(1, MIN_FRAME_SIZE_PX / max(image.shape))
    enlarged = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    bgr_image = np.asarray(cv2.cvtColor(enlarged, cv2.COLOR_GRAY2BGR), np.uint8)
    return Canvas(bgr_image, max(enlarged.shape) / FRAME_SIZE_UNITS)


def _get_colour(region: Region) -> BgrColour:
    if region.label in SYNTAX_SEGMENTS:
        # Steps of the golden ratio keep the hues of neighbouring segments far apart.
        hue = SYNTAX_SEGMENTS.index(region.label) * GOLDEN_RATIO_CONJUGATE % 1
        red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.55, 1))
        return blue, green, red
    return VESSEL_COLOUR if region.label == VESSEL else PREDICTION_COLOUR


def _get_fill_opacity(region: Region) -> float:
    """Stenoses and boxes are not filled, since a tint would hide the lumen."""
    return 0 if region.label == STENOSIS or isinstance(region.shape, Box) else 0.3


def extract_contours(shape: Shape, units_per_px: float = 1) -> list[Float64Array]:
    """Return the closed contours of `shape`, holes included, scaled by `units_per_px`."""
    if isinstance(shape, Mask):
        pixels = shape.to_mask(shape.size_hw).view(np.uint8)
        contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        return [(contour[:, 0].astype(np.float64) + 0.5) * units_per_px for contour in contours]
    polygon = shape.to_polygon() if isinstance(shape, Box) else shape
    return [np.array(polygon.points_xy, float) * units_per_px]


def _draw_contours(
    canvas: Canvas, contours: Sequence[Float64Array], colour: BgrColour, fill_opacity: float
) -> None:
    if fill_opacity and contours:
        canvas.fill_contours(contours, colour, fill_opacity)
    for contour in contours:
        canvas.draw_line([*contour, contour[0]], colour, 0.7 if fill_opacity else 1)


def draw_ticks(canvas: Canvas, ends_xy: ArrayLike) -> None:
    """Mark the diameter between the two points `ends_xy` with a tick outside each."""
    first_xy, second_xy = np.asarray(ends_xy)
    direction = (second_xy - first_xy) / np.linalg.norm(second_xy - first_xy)
    offsets = np.outer((3, 10), direction)
    canvas.draw_line(first_xy - offsets, TEXT_COLOUR, 1)
    canvas.draw_line(second_xy + offsets, TEXT_COLOUR, 1)


def _draw_captions(canvas: Canvas, captions: Sequence[_Caption]) -> None:
    """Place each caption where it overlaps the contours and the earlier captions least."""
    placed_boxes: list[Box] = []
    contour_xy = np.concatenate([caption.anchor_xy for caption in captions] or [np.zeros((0, 2))])
    for caption in captions:
        candidates = _list_candidate_boxes(canvas, caption)
        box = min(candidates, key=lambda box: _compute_overlap(box, placed_boxes, contour_xy))
        placed_boxes.append(box)
        canvas.fill_box(box, PANEL_COLOUR, 0.78)
        canvas.draw_text(caption.text, box.left + 4, box.top + 10.5, caption.colour)


def _list_candidate_boxes(canvas: Canvas, caption: _Caption) -> list[Box]:
    """Return boxes right of, left of, above and below the anchor, all inside the canvas."""
    points_xy = caption.anchor_xy
    width = canvas.measure_text(caption.text) + 8
    left, top = points_xy.min(0)
    right, bottom = points_xy.max(0)
    centre_x, centre_y = points_xy[np.linalg.norm(points_xy - points_xy.mean(0), axis=1).argmin()]
    top_left_corners = [
        (right + 8, centre_y - 7),
        (left - width - 8, centre_y - 7),
        (centre_x - width / 2, top - 22),
        *((centre_x - width / 2, bottom + 8 + 16 * row) for row in range(3)),
    ]
    max_xy = max(0, canvas.width - width - 2), max(0, canvas.height - 16)
    return [Box(x, y, x + width, y + 14) for x, y in np.clip(top_left_corners, 2, max_xy)]


def _compute_overlap(box: Box, other_boxes: Sequence[Box], points_xy: Float64Array) -> float:
    """Return the number of `points_xy` in `box`, plus its area shared with `other_boxes`."""
    is_inside = (points_xy > (box.left, box.top)) & (points_xy < (box.right, box.bottom))
    shared_area = sum(box.geometry().intersection(other.geometry()).area for other in other_boxes)
    return float(is_inside.all(axis=1).sum() + shared_area)
