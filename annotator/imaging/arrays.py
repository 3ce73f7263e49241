"""Converts in-memory images, a NumPy array or a pydicom Dataset, to the frames of their file."""

from copy import deepcopy
from typing import TYPE_CHECKING

import cv2
import numpy as np

from annotator.imaging.limits import check_image_size
from annotator.imaging.records import DecodedSeries
from annotator.imaging.windowing import IntensityWindow, PixelArray, sample_pixels
from learners.errors import UserError
from learners.shapes import Image

if TYPE_CHECKING:
    from pydicom import Dataset

_CHANNEL_COUNTS = (1, 3, 4)
_FLOAT32_MAGNITUDE_RANGE = (1e-30, 1e30)
_MIN_RELATIVE_FLOAT32_SPAN = 1e-4


def convert_array_to_frames(array: PixelArray) -> list[Image]:
    """Return the 8-bit grey frames that reading a PNG or TIFF file of `array` gives.

    `uint8` keeps its values, and a contiguous 2D `uint8` array is returned itself. Every other
    type is stretched over the range in use, with one window for all frames. Alpha is ignored.

    Args:
        array: Integers or finite floats, of shape (height, width) or (frames, height, width),
            optionally with a last axis of 1, 3 (RGB) or 4 (RGBA) channels.

    Raises:
        UserError: `array` has another type or shape, is past a size limit, or is not finite.
    """
    _check_type(array)
    stack = _reshape_to_stack(array)
    check_image_size((stack.shape[1], stack.shape[2]), len(stack))
    if array.dtype == np.uint8 and array.ndim == 2:
        return [np.require(array, requirements="C")]
    stack = stack[..., :3]
    if not np.isfinite(stack).all():
        count = np.count_nonzero(~np.isfinite(stack))
        raise UserError(f"the image array has {count:,} NaN or infinite values; replace them")
    frames = [_convert_to_grey(frame) for frame in _fit_to_float32(stack)]
    if array.dtype == np.uint8:
        return frames
    sample = frames[0] if len(frames) == 1 else sample_pixels(frames.__getitem__, len(frames))
    window = IntensityWindow.from_values(sample)
    return [window.apply(frame) for frame in frames]


def decode_dicom_dataset(dataset: Dataset, *, allow_burned_in: bool = False) -> DecodedSeries:
    """Return the series that `scan_files` yields for the file of `dataset`, which is not modified.

    As for a file, the frames are decoded on demand and burned-in text is not yet blanked.

    Raises:
        UserError: `dataset` is not an angiogram, or its pixel data is missing or invalid.
    """
    from annotator.imaging.dicom.header import classify_non_angiogram
    from annotator.imaging.dicom.reader import decode_series, infer_transfer_syntax

    dataset = deepcopy(dataset)
    infer_transfer_syntax(dataset)
    if kind := classify_non_angiogram(dataset):
        raise UserError(f"the DICOM dataset is not an angiogram: {kind}")
    if "PixelData" not in dataset:
        raise UserError("the DICOM dataset has no PixelData; read it without stop_before_pixels")
    return decode_series(dataset, "DICOM dataset", allow_burned_in=allow_burned_in)


def _check_type(array: object) -> None:
    if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
        raise UserError(f"an image must be a plain NumPy array, not {type(array).__name__}")
    if array.dtype.kind not in "iuf":
        raise UserError(f"the image array has dtype {array.dtype}; expected integers or floats")


def _reshape_to_stack(array: PixelArray) -> PixelArray:
    """Return a view of `array` with the axes frame, row, column and channel."""
    has_channels = array.ndim > 2 and array.shape[-1] in _CHANNEL_COUNTS
    stack = np.asarray(array) if has_channels else np.asarray(array)[..., np.newaxis]
    if stack.ndim == 3:
        return stack[np.newaxis]
    if stack.ndim == 4:
        frame_count, height, width, _ = stack.shape
        has_frame_axis_last = width < frame_count and 2 * width < height
        if not has_frame_axis_last:
            return stack
    raise UserError(
        f"the image array has shape {array.shape}; expected (height, width) or "
        "(frames, height, width), optionally with a last axis of 1, 3 or 4 channels"
    )


def _fit_to_float32(stack: PixelArray) -> PixelArray:
    """Rescale to [0, 1] if the window's float32 arithmetic would overflow or lose the contrast."""
    if stack.itemsize <= 2:
        return stack
    minimum, maximum = float(stack.min()), float(stack.max())
    magnitude, half_span = max(-minimum, maximum), maximum / 2 - minimum / 2
    is_in_range = _FLOAT32_MAGNITUDE_RANGE[0] < magnitude < _FLOAT32_MAGNITUDE_RANGE[1]
    if not half_span or (is_in_range and half_span > _MIN_RELATIVE_FLOAT32_SPAN * magnitude):
        return stack
    return (stack.astype(np.float64) / 2 - minimum / 2) / half_span


def _convert_to_grey(frame: PixelArray) -> PixelArray:
    dtype = frame.dtype.newbyteorder("=")
    # OpenCV converts colour only in these two types and in float32.
    frame = np.ascontiguousarray(frame, dtype if dtype in (np.uint8, np.uint16) else np.float32)
    return frame[..., 0] if frame.shape[-1] == 1 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
