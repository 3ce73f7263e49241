"""Detects lines of text with PaddleOCR's PP-OCRv6 network, from the `rapidocr` wheel."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from learners.inference.onnx_model import open_session
from learners.shapes import Float32Array, Image

if TYPE_CHECKING:
    import onnxruntime

MODEL_FILE = "rapidocr/models/PP-OCRv6_det_small.onnx"
INPUT_STRIDE_PX = 32
MIN_PADDING_PX = 4
MIN_PIXEL_PROBABILITY = 0.2
# The network predicts each line shrunk by a multiple of its area over its perimeter.
UNCLIP_RATIO = 2.0


@dataclass(frozen=True)
class TextLine:
    """A rotated rectangle. `length_px` is its longer side, which lies at `angle_deg`."""

    center_xy: tuple[float, float]
    length_px: float
    height_px: float
    angle_deg: float
    probability: float

    def draw(self, mask: Image, extension_px: float = 0) -> None:
        """Set the rectangle to 1 in `mask`, lengthened by `extension_px` at each end."""
        size = self.length_px + 2 * extension_px, self.height_px
        corners = cv2.boxPoints((self.center_xy, size, self.angle_deg))
        cv2.fillConvexPoly(mask, corners.round().astype(np.int32), 1)


def detect_text_lines(image: Image) -> list[TextLine]:
    """Return the network's detections in `image`, which it sees at its own resolution."""
    probabilities = _predict_probabilities(image)
    is_text = (probabilities > MIN_PIXEL_PROBABILITY).astype(np.uint8)
    label_count, labels = cv2.connectedComponents(is_text)
    lines = []
    for label in range(1, label_count):
        component = labels == label
        (x, y), sides, angle_deg = cv2.minAreaRect(np.argwhere(component)[:, ::-1].astype(np.int32))
        length, height = max(sides) + 1, min(sides) + 1
        growth = UNCLIP_RATIO * length * height / (length + height)
        angle_deg += 90 if sides[0] < sides[1] else 0
        probability = float(probabilities[component].mean())
        lines.append(TextLine((x, y), length + growth, height + growth, angle_deg, probability))
    return lines


def _predict_probabilities(image: Image) -> Float32Array:
    height, width = image.shape
    start = MIN_PADDING_PX
    padding = [(start, start + -(size + 2 * start) % INPUT_STRIDE_PX) for size in image.shape]
    normalized = np.pad(image, padding, "edge").astype(np.float32) / 127.5 - 1
    [output] = _load_session().run(None, {"x": np.stack([normalized] * 3)[np.newaxis]})
    return np.asarray(output[0, 0, start : start + height, start : start + width])


@cache
def _load_session() -> onnxruntime.InferenceSession:
    """`rapidocr` itself is not imported, because it can download models."""
    return open_session(Path(str(distribution("rapidocr").locate_file(MODEL_FILE))))
