"""Decodes DICOM pixel data to 8-bit grey frames with dark vessels."""

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_fragments, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi_lut

from annotator.imaging.dicom.header import get_text
from annotator.imaging.errors import DAMAGED_FILE_MESSAGE, sanitize_errors
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.limits import check_image_size
from annotator.imaging.windowing import IntensityWindow, PixelArray, sample_pixels
from learners.errors import UserError
from learners.shapes import Image, SizeHW

_JPEG_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
_SUPPORTED_SYNTAXES = (
    *_JPEG_SYNTAXES,
    *uid.JPEG2000TransferSyntaxes,
    *uid.RLETransferSyntaxes,
    *uid.UncompressedTransferSyntaxes,
)
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_STREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
_END_OF_IMAGE = b"\xff\xd9"
_MIN_UNCLIPPED_FRACTION = 0.25


def get_frame_count(header: Dataset) -> int:
    """Return the frame count that `header` states, which is 1 by default."""
    return int(header.get("NumberOfFrames") or 1)


def read_dicom_frames(dataset: Dataset) -> LazyFrames:
    """Return the frames of `dataset`, decoded on demand. Its pixel elements may be modified.

    Raises:
        UserError: The transfer syntax is unsupported, or the pixel data is truncated or oversized.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _SUPPORTED_SYNTAXES:
        syntax_name = syntax.name if syntax.keyword else "private"
        raise UserError(
            f"the transfer syntax ({syntax_name}) is not supported; export the file uncompressed"
        )
    open_pixel_data = _open_compressed if syntax.is_encapsulated else _open_uncompressed
    frame_count, decode_stored = open_pixel_data(dataset)

    def decode_grey(index: int) -> PixelArray:
        with sanitize_errors(f"the pixel data of frame {index + 1} cannot be decoded"):
            return _convert_to_grey(decode_stored(index), dataset)

    build_windowing = cache(
        lambda: _build_windowing(dataset, sample_pixels(decode_grey, frame_count))
    )
    has_palette = get_text(dataset, "PhotometricInterpretation") == "PALETTE COLOR"
    is_inverted = get_text(dataset, "PhotometricInterpretation") == "MONOCHROME1"

    def decode_frame(index: int) -> Image:
        values = decode_grey(index)
        is_8_bit = values.dtype.kind == "u" and dataset.BitsStored == 8 and not has_palette
        image = values.astype(np.uint8, copy=False) if is_8_bit else build_windowing()(values)
        return ~image if is_inverted else image

    return LazyFrames(lambda: frame_count, decode_frame)


def _open_uncompressed(dataset: Dataset) -> tuple[int, Callable[[int], PixelArray]]:
    """Return the frame count and a decoder. The data's length overrides Number of Frames."""
    is_subsampled = dataset.PhotometricInterpretation == "YBR_FULL_422"
    samples_per_pixel = 2 if is_subsampled else dataset.SamplesPerPixel
    bits_per_frame = dataset.Rows * dataset.Columns * samples_per_pixel * dataset.BitsAllocated
    frame_count = len(dataset.PixelData) * 8 // bits_per_frame
    if frame_count < get_frame_count(dataset):
        raise UserError(DAMAGED_FILE_MESSAGE)
    check_image_size((dataset.Rows, dataset.Columns), frame_count)
    dataset.NumberOfFrames = frame_count
    decoder = get_decoder(dataset.file_meta.TransferSyntaxUID)
    return frame_count, lambda index: decoder.as_array(dataset, index=index)[0]


def _open_compressed(dataset: Dataset) -> tuple[int, Callable[[int], PixelArray]]:
    """Return the frame count and a decoder, after checking each frame's stream."""
    syntax, size_hw = dataset.file_meta.TransferSyntaxUID, (dataset.Rows, dataset.Columns)
    stated_count = get_frame_count(dataset)
    frame_count = stated_count if stated_count > 1 else _count_streams(dataset)
    streams = list(generate_frames(dataset.PixelData, number_of_frames=frame_count))
    if len(streams) < stated_count:
        raise UserError(DAMAGED_FILE_MESSAGE)
    check_image_size(size_hw, len(streams))
    if syntax != uid.RLELossless:
        for stream in streams:
            _check_stream(stream, size_hw, is_jpeg=syntax in _JPEG_SYNTAXES)
    del dataset.PixelData
    is_grey_jpeg = syntax in _JPEG_SYNTAXES and dataset.SamplesPerPixel == 1

    def decode_stored(index: int) -> PixelArray:
        if is_grey_jpeg:
            return _decode_grey_jpeg(streams[index], dataset)
        single_frame = dataset.group_dataset(0x0028)
        single_frame.NumberOfFrames, single_frame.PixelData = 1, encapsulate([streams[index]])
        return get_decoder(syntax).as_array(single_frame, index=0)[0]

    return len(streams), decode_stored


def _count_streams(dataset: Dataset) -> int:
    """Count the fragments that start a frame. With RLE, every fragment does."""
    _offset_table, *fragments = generate_fragments(dataset.PixelData)
    if dataset.file_meta.TransferSyntaxUID == uid.RLELossless:
        return len(fragments)
    return max(1, sum(fragment.startswith(_STREAM_STARTS) for fragment in fragments))


def _decode_grey_jpeg(stream: bytes, dataset: Dataset) -> PixelArray:
    """Decode with imagecodecs, which is faster than pydicom's plugins and reads 12-bit JPEG."""
    is_ls = dataset.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes
    decode = imagecodecs.jpegls_decode if is_ls else imagecodecs.jpeg8_decode
    values: PixelArray = decode(stream).reshape(dataset.Rows, dataset.Columns)
    if dataset.PixelRepresentation:
        values = values.view(f"i{values.itemsize}")
    # The bits above Bits Stored may hold an overlay with text.
    unused_bits = max(0, 8 * values.itemsize - dataset.BitsStored)
    return (values << unused_bits) >> unused_bits if unused_bits else values


def _check_stream(stream: bytes, size_hw: SizeHW, *, is_jpeg: bool) -> None:
    """Raise a `UserError` unless a JPEG or JPEG 2000 `stream` is complete and has `size_hw`.

    Decoders pad a truncated stream with grey, and allocate the size in the stream's own header.
    """
    if is_jpeg:
        offset = 2
        while stream[offset + 1] not in _START_OF_FRAME:
            is_padding = stream[offset + 1] == 0xFF
            offset += 1 if is_padding else 2 + int.from_bytes(stream[offset + 2 : offset + 4])
        height, width = struct.unpack_from(">HH", stream, offset + 5)
    else:
        offset = stream.index(b"\xff\x4f\xff\x51")
        right, bottom, left, top = struct.unpack_from(">4I", stream, offset + 8)
        height, width = bottom - top, right - left
    if (height, width) != size_hw:
        raise UserError(
            f"the header ({size_hw[1]} x {size_hw[0]}) and the pixel data ({width} x {height}) "
            "disagree about the image size"
        )
    if stream.rfind(_END_OF_IMAGE) < offset:
        raise UserError(DAMAGED_FILE_MESSAGE)


def _convert_to_grey(values: PixelArray, dataset: Dataset) -> PixelArray:
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)[..., :3]
    if values.ndim == 2:
        return values
    return cv2.cvtColor(np.ascontiguousarray(values), cv2.COLOR_RGB2GRAY)


def _build_windowing(dataset: Dataset, sample: PixelArray) -> Callable[[PixelArray], Image]:
    """Return the mapping to 8 bits for all frames. Up to 16 bits, it is a lookup table."""
    if sample.itemsize > 2:
        return IntensityWindow.from_values(sample).apply
    unsigned_dtype = f"u{sample.itemsize}"
    all_values = np.arange(256**sample.itemsize, dtype=unsigned_dtype).view(sample.dtype)
    levels = _apply_lookup_tables(dataset, all_values, sample.view(unsigned_dtype))
    table = IntensityWindow.from_values(levels[sample.view(unsigned_dtype)]).apply(levels)
    return lambda values: table[values.view(unsigned_dtype)]


def _apply_lookup_tables(
    dataset: Dataset, all_values: PixelArray, sample: PixelArray
) -> PixelArray:
    """Map `all_values` by the modality and VOI LUTs, unless they fail or clip most of `sample`."""
    with suppress(UserError), sanitize_errors():
        # In XA, the table that comes with logarithmic pixels is for analysis, not for display.
        is_log = get_text(dataset, "PixelIntensityRelationship") == "LOG"
        levels = apply_voi_lut(
            all_values if is_log else apply_modality_lut(all_values, dataset), dataset
        )
        is_unclipped = (levels > levels.min()) & (levels < levels.max())
        if is_unclipped[sample].mean() >= _MIN_UNCLIPPED_FRACTION:
            return levels
    return all_values
