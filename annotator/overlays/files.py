"""Encoding overlays as PNG and writing them to files."""

from dataclasses import replace
from pathlib import Path, PurePath

import cv2

from annotator.imaging.records import LabelledFrame
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.overlays.drawing import draw_overlay
from learners.regions import Regions


def render_overlay_png(frame: LabelledFrame, regions: Regions, truth: Regions = ()) -> bytes:
    """Return a PNG of `frame` with `regions`, and `truth` in its own colour."""
    overlay = draw_overlay(frame.load(), regions, truth, frame.acquisition.mm_per_px)
    return cv2.imencode(".png", overlay)[1].tobytes()


def save_overlay(
    output_directory: Path, frame: LabelledFrame, regions: Regions, truth: Regions = ()
) -> None:
    """Write the overlay to `STEM_overlay.png`, a name that cannot overwrite the source image.

    Burned-in text is blanked, because `frame` may come from a file outside any workspace.
    """
    image = frame.load()
    frame = replace(frame, load=lambda: blank_text(image, find_text([image])))
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"{PurePath(frame.name).stem}_overlay.png"
    path.write_bytes(render_overlay_png(frame, regions, truth))
