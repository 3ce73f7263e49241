"""Reads and writes a workspace's copy of a cine, which holds pixels and no metadata."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from annotator.imaging.images import decode_image
from annotator.imaging.lazy_frames import LazyFrames
from learners.files import write_atomically
from learners.shapes import Image

_FRAME_SUFFIX = ".npy.zst"


def write_cine(frames: Sequence[Image], path: Path) -> None:
    """Write `frames` atomically, as a ZIP archive with one member for each.

    The copy is lossless, so that a workspace predicts from the same pixels as the source file.
    """
    with write_atomically(path) as partial_path, zipfile.ZipFile(partial_path, "w") as archive:
        for index, frame in enumerate(frames):
            archive.writestr(zipfile.ZipInfo(f"{index:05}{_FRAME_SUFFIX}"), _encode_frame(frame))


def read_cine(path: Path) -> Sequence[Image]:
    """Return the frames that `write_cine` stored, decoded on demand. 0.3.0 stored JPEG files."""
    archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    names = archive.namelist()
    decode = _decode_frame if names[0].endswith(_FRAME_SUFFIX) else decode_image
    return LazyFrames(lambda: len(names), lambda index: decode(archive.read(names[index])))


def _encode_frame(frame: Image) -> bytes:
    """Compress the differences between rows, modulo 256: as small as PNG, and much faster."""
    import imagecodecs

    buffer = io.BytesIO()
    np.save(buffer, np.diff(frame, axis=0, prepend=np.uint8(0)))
    return bytes(imagecodecs.zstd_encode(buffer.getvalue(), level=1))


def _decode_frame(encoded: bytes) -> Image:
    import imagecodecs

    frame: Image = np.load(io.BytesIO(imagecodecs.zstd_decode(encoded)))
    return np.cumsum(frame, axis=0, dtype=np.uint8)
