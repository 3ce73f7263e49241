"""The frames that a study's page shows, encoded as JPEG."""

import cv2
import numpy as np
import shapely

from annotator.overlays.canvas import PREDICTION_COLOUR, Canvas
from learners.shapes import Image, Shape

FRAME_SIZE_PX = 512
THUMBNAIL_SIZE_PX = 192
JPEG_QUALITY = 88
RING_MARGIN_PX = 8


def render_frame_jpeg(image: Image, shape: Shape) -> bytes:
    """Return `image` with a ring around `shape`, which leaves the lumen's edges uncovered."""
    colour_image = cv2.cvtColor(_resize(image, FRAME_SIZE_PX), cv2.COLOR_GRAY2BGR)
    canvas = Canvas(np.asarray(colour_image, np.uint8), 1)
    zoom = FRAME_SIZE_PX / max(image.shape)
    ring = shapely.minimum_bounding_circle(shape.geometry()).buffer(RING_MARGIN_PX / zoom)
    if not ring.is_empty:
        canvas.draw_line(shapely.get_coordinates(ring) * zoom, PREDICTION_COLOUR, 2.5)
    return _encode_jpeg(canvas.image)


def render_thumbnail_jpeg(image: Image) -> bytes:
    """Return a small copy of `image`."""
    return _encode_jpeg(_resize(image, THUMBNAIL_SIZE_PX))


def _resize(image: Image, size_px: int) -> Image:
    size_wh = [max(1, round(size * size_px / max(image.shape))) for size in image.shape[::-1]]
    return np.asarray(cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA), np.uint8)


def _encode_jpeg(image: Image) -> bytes:
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
