"""Resource limits for one input file. Each is far above the size of any real angiogram."""

from learners.errors import UserError
from learners.plurals import format_count
from learners.shapes import SizeHW

MAX_FRAME_PIXELS = 8192 * 8192
MAX_FRAME_COUNT = 10_000
MAX_CINE_PIXELS = 2**30
MAX_ARCHIVE_MEMBERS = 200_000
MAX_FILE_BYTES = 4 * 2**30
MAX_EXPANSION_RATIO = 200
FREE_EXPANSION_BYTES = 256 * 2**20
MAX_ARCHIVE_DEPTH = 3


def check_image_size(size_hw: SizeHW, frame_count: int = 1) -> None:
    """Raise a `UserError` for an empty or oversized image. Call this before decoding."""
    height, width = size_hw
    if min(height, width, frame_count) < 1:
        frames = format_count(frame_count, "frame")
        raise UserError(f"the image has no pixels: {frames} of {width} x {height}")
    if height * width > MAX_FRAME_PIXELS:
        raise UserError(
            f"{width} x {height} pixels is past the limit of {MAX_FRAME_PIXELS:,} a frame"
        )
    if frame_count > MAX_FRAME_COUNT:
        raise UserError(f"{frame_count:,} frames is past the limit of {MAX_FRAME_COUNT:,} a file")
    if frame_count * height * width > MAX_CINE_PIXELS:
        raise UserError(
            f"{frame_count:,} frames of {width} x {height} pixels is past the limit of "
            f"{MAX_CINE_PIXELS:,} pixels a file"
        )


def compute_max_unpacked_bytes(packed_bytes: int) -> int:
    """Return the size to which a compressed file of `packed_bytes` may unpack."""
    return max(FREE_EXPANSION_BYTES, MAX_EXPANSION_RATIO * packed_bytes)


def check_expansion(unpacked_bytes: int, allowed_bytes: int) -> None:
    """Raise a `UserError` if `unpacked_bytes` exceeds `allowed_bytes`."""
    if unpacked_bytes > allowed_bytes:
        raise UserError(
            f"the file unpacks to past the limit of {MAX_EXPANSION_RATIO} times its size: "
            f"at least {unpacked_bytes:,} bytes, with {allowed_bytes:,} allowed"
        )


def check_file_size(file_bytes: int) -> None:
    """Raise a `UserError` if `file_bytes` exceeds `MAX_FILE_BYTES`."""
    if file_bytes > MAX_FILE_BYTES:
        raise UserError(
            f"{file_bytes:,} bytes is past the limit of {MAX_FILE_BYTES // 2**30} GiB a file"
        )
