"""Reads PNG, JPEG, BMP and TIFF files as 8-bit grey frames, and writes grey PNG files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import cv2
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ExifTags import Base as ExifTag
from PIL.Image import Exif, getmodebase
from PIL.ImageFile import ImageFile
from PIL.ImageSequence import Iterator as PageIterator
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from annotator.imaging.errors import DAMAGED_FILE_MESSAGE, sanitize_errors
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.limits import check_image_size
from annotator.imaging.windowing import IntensityWindow, PixelArray, sample_pixels
from learners.errors import UserError
from learners.shapes import Image, SizeHW

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"})

# Not PIL.Image.open: Ultralytics replaces that with one that installs packages when it fails.
_HEADER_TYPE_BY_SIGNATURE: dict[bytes, type[ImageFile]] = {
    rb"\x89PNG": PngImageFile,
    rb"\xff\xd8\xff": JpegImageFile,
    rb"BM.{13}\0\0\0": BmpImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImageFile,
}
_DECODE_FLAGS = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
_TIFF_SUBFILE_TYPE = 254
UPRIGHT = 1
_EXIF_TRANSFORMS: dict[int, Callable[[PixelArray], PixelArray]] = {
    UPRIGHT: np.asarray,
    2: np.fliplr,
    3: lambda values: np.rot90(values, 2),
    4: np.flipud,
    5: np.transpose,
    6: lambda values: np.rot90(values, -1),
    7: lambda values: np.rot90(values, 2).T,
    8: np.rot90,
}
_TRANSPOSING_ORIENTATIONS = range(5, 9)

# OpenCV's log quotes paths, which may name a patient. `setLogLevel` moved after version 4.12.
getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def read_image(path: Path, *, apply_orientation: bool = True) -> Image:
    """Decode the first page to 8-bit grey.

    Args:
        apply_orientation: Whether to apply the EXIF orientation of a JPEG or PNG file, as
            browsers and labelling tools do. The decoder always applies that of a TIFF file.
    """
    read_image_size(path)
    with sanitize_errors():
        values = decode_image(path.read_bytes())
    if apply_orientation:
        values = np.ascontiguousarray(_EXIF_TRANSFORMS[read_orientation(path)](values))
    return values if values.dtype == np.uint8 else IntensityWindow.from_values(values).apply(values)


def write_grey_png(image: Image, path: Path) -> None:
    """Write `image` with PNG's Up filter, which is the fastest to decode."""
    parameters = cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP
    path.write_bytes(cv2.imencode(".png", image, parameters)[1].tobytes())


def read_grey_png(path: Path) -> Image:
    """Decode a file from `write_grey_png` without validation, in half the time of `read_image`."""
    import imagecodecs

    with sanitize_errors():
        return imagecodecs.png_decode(path.read_bytes())


def read_image_bytes(content: bytes) -> Image:
    """Return what `read_image` returns for a file with `content`."""
    with NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return read_image(Path(file.name))


def read_image_size(path: Path, *, apply_orientation: bool = True) -> SizeHW:
    """Return the size of `read_image`'s result, without decoding."""
    with _open_header(path) as header:
        height, width = header.height, header.width
        is_transposed = (
            apply_orientation and _parse_orientation(header) in _TRANSPOSING_ORIENTATIONS
        )
    check_image_size((height, width))
    return (width, height) if is_transposed else (height, width)


def read_colour_preview(path: Path) -> PixelArray | None:
    """Return the first page as reduced 8-bit BGR, or None if the header says that it is grey."""
    with _open_header(path) as header:
        check_image_size((header.height, header.width))
        if getmodebase(header.mode) == "L":
            return None
        is_jpeg = isinstance(header, JpegImageFile)
    # Only JPEG decodes faster at a reduced size.
    flags = cv2.IMREAD_REDUCED_COLOR_4 if is_jpeg else cv2.IMREAD_COLOR
    with sanitize_errors():
        return cv2.imdecode(np.fromfile(path, np.uint8), flags)


def read_orientation(path: Path) -> int:
    """Return the EXIF orientation, 1 to 8, that `decode_image` leaves unapplied."""
    with _open_header(path) as header:
        return _parse_orientation(header)


def _parse_orientation(header: ImageFile) -> int:
    """Invalid EXIF data means upright, as in a browser.

    `header.getexif()` is avoided, because it decodes a PNG file and also reads XMP.
    """
    with suppress(UserError), sanitize_errors():
        exif = Exif()
        exif.load(header.info.get("exif", b""))
        if (orientation := exif.get(ExifTag.Orientation)) in _EXIF_TRANSFORMS:
            return int(orientation)
    return UPRIGHT


def has_image_signature(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is a PNG, JPEG, BMP or TIFF file."""
    return _get_header_type(prefix) is not None


def read_image_frames(path: Path) -> LazyFrames:
    """Return one frame, or one for each page of a TIFF file. All pages share one window."""
    page_indices = _list_page_indices(path)
    if len(page_indices) == 1:
        return LazyFrames(lambda: 1, lambda _: read_image(path))
    read_encoded = cache(lambda: np.fromfile(path, np.uint8))
    compute_window = cache(
        lambda: IntensityWindow.from_values(sample_pixels(decode_page, len(page_indices)))
    )

    def decode_page(index: int) -> PixelArray:
        page_range = page_indices[index], page_indices[index] + 1
        _, [values] = cv2.imdecodemulti(read_encoded(), _DECODE_FLAGS, range=page_range)
        return _convert_to_grey(values)

    def decode_frame(index: int) -> Image:
        values = decode_page(index)
        return values if values.dtype == np.uint8 else compute_window().apply(values)

    return LazyFrames(lambda: len(page_indices), decode_frame)


def decode_image(encoded: bytes) -> PixelArray:
    """Decode `encoded` to one grey channel, at its stored bit depth and orientation."""
    values = cv2.imdecode(np.frombuffer(encoded, np.uint8), _DECODE_FLAGS)
    if values is None:
        raise UserError(DAMAGED_FILE_MESSAGE)
    return _convert_to_grey(values)


def _convert_to_grey(values: PixelArray) -> PixelArray:
    return values if values.ndim == 2 else cv2.cvtColor(values, cv2.COLOR_BGR2GRAY)


def _list_page_indices(path: Path) -> list[int]:
    size_hw = read_image_size(path)
    with _open_header(path) as header:
        if not isinstance(header, TiffImageFile):
            return [0]
        page_indices = []
        for page_index, page in enumerate(PageIterator(header)):
            check_image_size(size_hw, page_index + 1)
            is_thumbnail = header.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1
            if (page.height, page.width) == size_hw:
                page_indices.append(page_index)
            elif not is_thumbnail:
                raise UserError(
                    f"the TIFF pages differ in size: page {page_index + 1} has {page.width} x "
                    f"{page.height} pixels, not {size_hw[1]} x {size_hw[0]}; save them separately"
                )
        return page_indices


def _get_header_type(prefix: bytes) -> type[ImageFile] | None:
    for signature, header_type in _HEADER_TYPE_BY_SIGNATURE.items():
        if re.match(signature, prefix, re.DOTALL):
            return header_type
    return None


@contextmanager
def _open_header(path: Path) -> Iterator[ImageFile]:
    with sanitize_errors(), path.open("rb") as file:
        prefix = file.read(32)
        if not prefix:
            raise UserError("the file is empty")
        header_type = _get_header_type(prefix)
        if header_type is None:
            raise UserError("the file is not a PNG, JPEG, BMP or TIFF image")
        file.seek(0)
        yield header_type(file)
