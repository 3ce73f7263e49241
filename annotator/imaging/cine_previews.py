"""A cine's frames as separate JPEG files, which Label Studio can serve to a browser."""

from pathlib import Path

import cv2

from annotator.imaging.cine_storage import read_cine
from learners.files import write_atomically

PREVIEW_JPEG_QUALITY = 95


def get_preview_path(preview_directory: Path, frame_index: int) -> Path:
    """Return the file that holds the frame at the zero-based `frame_index`."""
    return preview_directory / f"{frame_index:05}.jpg"


def write_previews(cine_path: Path, preview_directory: Path) -> None:
    """Write each frame of the stored cine into `preview_directory`, in order."""
    for frame_index, frame in enumerate(read_cine(cine_path)):
        _, encoded = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, PREVIEW_JPEG_QUALITY))
        with write_atomically(get_preview_path(preview_directory, frame_index)) as partial_path:
            partial_path.write_bytes(encoded.tobytes())
