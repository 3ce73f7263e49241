"""COCO JSON: polygons, run-length masks and boxes."""

from annotator.formats.coco.reader import find
from annotator.formats.coco.writer import write, write_predictions

__all__ = ["find", "write", "write_predictions"]
