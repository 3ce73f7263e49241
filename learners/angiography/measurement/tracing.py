"""From a lesion's shape to the centreline of its vessel, in a patch at the working scale."""

from dataclasses import dataclass

import cv2
import numpy as np

from learners.angiography.click.predictor import outline_at
from learners.angiography.measurement.centreline import (
    EXTENSION_PX,
    Centreline,
    ComplexPoints,
    find_centreline,
)
from learners.shapes import Box, Float32Array, Image, Mask, Shape, get_size_hw

REFERENCE_FRAME_PX = 512
WORKING_WIDTH_RANGE_PX = (6.5, 25)
MIN_IMAGE_SIZE_PX = 16
MARGIN_PX = EXTENSION_PX + 24


@dataclass(frozen=True)
class VesselTrace:
    """A centreline in the pixels of `patch`.

    Attributes:
        corner: The top left corner of `patch` in the frame, as x + iy.
        downsampling: The number of frame pixels in a patch pixel, along one axis.
    """

    patch: Float32Array
    corner: complex
    downsampling: int
    centreline: Centreline


def get_frame_scale(image: Image) -> float:
    """Return the size of `image` relative to `REFERENCE_FRAME_PX`, and at least 1."""
    return max(1.0, max(image.shape) / REFERENCE_FRAME_PX)


def trace_vessel(image: Image, shape: Shape) -> VesselTrace | None:
    """Return the centreline through `shape`, or None if `shape` is empty inside `image`."""
    border = _extract_border(shape, image)
    if border is None:
        return None
    is_box = isinstance(shape, Box)
    if is_box:
        # A box often holds several vessels, and the darkest is seldom the narrowed one.
        box = Box(border.real.min(), border.imag.min(), border.real.max(), border.imag.max())
        outline = outline_at(image, box)
        if outline and (outline_border := _extract_border(outline, image)) is not None:
            border, is_box = outline_border, False
    max_downsampling = min(image.shape) // MIN_IMAGE_SIZE_PX
    downsampling = min(max_downsampling, round(get_frame_scale(image)))
    trace = _trace_at_scale(image, border, is_box, downsampling)
    min_width_px, max_width_px = WORKING_WIDTH_RANGE_PX
    if trace.centreline.width_px > max_width_px and 2 * downsampling <= max_downsampling:
        return _trace_at_scale(image, border, is_box, 2 * downsampling)
    if trace.centreline.width_px < min_width_px and downsampling > 1:
        return _trace_at_scale(image, border, is_box, downsampling // 2)
    return trace


def _extract_border(shape: Shape, image: Image) -> ComplexPoints | None:
    """Return the contour of `shape` clipped to the frame, or None if it is degenerate."""
    if isinstance(shape, Mask):
        mask = shape.to_mask(get_size_hw(image)).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if not contours:
            return None
        # A lumen mask splits at a tight lesion, so merge the large components.
        largest_area = max(map(cv2.contourArea, contours))
        large_contours = [
            contour for contour in contours if cv2.contourArea(contour) >= largest_area / 5
        ]
        merged = (
            large_contours[0]
            if len(large_contours) == 1
            else cv2.convexHull(np.concatenate(large_contours))
        )
        points = merged[:, 0] + 0.5
    else:
        points = np.array((shape.to_polygon() if isinstance(shape, Box) else shape).points_xy)
    points = points.clip(0, image.shape[::-1])
    if np.ptp(points, axis=0).min() < 1 or min(image.shape) < MIN_IMAGE_SIZE_PX:
        return None
    return np.asarray(points[:, 0] + 1j * points[:, 1])


def _trace_at_scale(
    image: Image, border: ComplexPoints, is_box: bool, downsampling: int
) -> VesselTrace:
    margin = MARGIN_PX * downsampling
    left, top = (max(0, int(values.min()) - margin) for values in (border.real, border.imag))
    crop = image[top : int(border.imag.max()) + margin, left : int(border.real.max()) + margin]
    patch = crop.astype(np.float32)
    if downsampling > 1:
        downsampled = cv2.resize(
            patch, None, fx=1 / downsampling, fy=1 / downsampling, interpolation=cv2.INTER_AREA
        )
        patch = np.asarray(downsampled, np.float32)
    corner = complex(left, top)
    centreline = find_centreline(patch, (border - corner) / downsampling - (0.5 + 0.5j), is_box)
    return VesselTrace(patch, corner, downsampling, centreline)
