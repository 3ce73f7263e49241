"""Reads MP4 and AVI files as 8-bit grey frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange

from annotator.imaging.errors import DAMAGED_FILE_MESSAGE, sanitize_errors
from annotator.imaging.geometry import compute_square_size, resample_to_square_pixels
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.limits import MAX_FRAME_PIXELS, check_image_size
from annotator.imaging.windowing import PixelArray
from learners.errors import UserError
from learners.shapes import Image


def read_video(path: Path, container_format: str) -> tuple[LazyFrames, float | None]:
    """Return the frames, which are all decoded on first access, and the frames per second.

    Args:
        container_format: FFmpeg's name for the file's format, such as "mp4".
    """
    with _open_video(path, container_format) as video:
        if not video.streams.video:
            raise UserError("the file has no video stream")
        rate = video.streams.video[0].average_rate
        _check_not_truncated(video)
    decode_all = cache(lambda: _decode_frames(path, container_format))
    frames = LazyFrames(lambda: len(decode_all()), lambda index: decode_all()[index])
    return frames, float(rate) if rate else None


def read_first_colour_frame(path: Path, container_format: str) -> PixelArray | None:
    """Return the first frame as 8-bit RGB, or None if the video stream is empty."""
    with _open_video(path, container_format) as video:
        frame = next(video.decode(video.streams.video[0]), None)
        return None if frame is None else frame.to_ndarray(format="rgb24")


@contextmanager
def _open_video(path: Path, container_format: str) -> Iterator[InputContainer]:
    # Without an explicit format, FFmpeg would follow a playlist to other files and URLs.
    options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    with (
        sanitize_errors(),
        path.open("rb") as file,
        av.open(file, "r", container_format, options) as video,
    ):
        yield video


def _check_not_truncated(video: InputContainer) -> None:
    stream = video.streams.video[0]
    check_image_size((stream.cctx.height, stream.cctx.width), max(stream.frames, 1))
    packet_count, last_timestamp = 0, 0
    for packet in video.demux(stream):
        if packet.is_corrupt:
            raise UserError(DAMAGED_FILE_MESSAGE)
        if packet.size:
            packet_count, last_timestamp = packet_count + 1, packet.dts or 0
    # An AVI file omits repeated frames, but its timestamps count them.
    frame_count = last_timestamp + 1 if video.format.name == "avi" else packet_count
    if frame_count < stream.frames:
        raise UserError(DAMAGED_FILE_MESSAGE)


def _decode_frames(path: Path, container_format: str) -> list[Image]:
    frames: list[Image] = []
    with _open_video(path, container_format) as video:
        stream = video.streams.video[0]
        height, width = stream.cctx.height, stream.cctx.width
        aspect_ratio = float(1 / (stream.sample_aspect_ratio or 1))
        for frame in video.decode(stream):
            check_image_size(compute_square_size((height, width), aspect_ratio), len(frames) + 1)
            grey = frame.reformat(
                width,
                height,
                "gray",
                src_color_range=frame.color_range,
                dst_color_range=ColorRange.JPEG,
            )
            image = resample_to_square_pixels(np.asarray(grey.to_ndarray(), np.uint8), aspect_ratio)
            frames.append(np.array(np.rot90(image, round(frame.rotation / 90)), order="C"))
    if not frames:
        raise UserError(DAMAGED_FILE_MESSAGE)
    return frames
