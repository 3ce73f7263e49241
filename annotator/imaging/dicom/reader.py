"""Reads DICOM files, with or without the preamble, as series of displayable frames."""

import hashlib
import logging
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from pydicom.filereader import read_dataset, read_preamble

from annotator.imaging import limits
from annotator.imaging.dicom import header as dicom_header
from annotator.imaging.dicom.acquisition import (
    read_acquisition,
    read_pixel_aspect_ratio,
    read_shutter,
)
from annotator.imaging.dicom.pixels import get_frame_count, read_dicom_frames
from annotator.imaging.dicom.study_time import read_study_time
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.geometry import (
    DisplayShutter,
    compute_square_size,
    resample_to_square_pixels,
)
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.records import DecodedSeries
from learners.shapes import Image

# pydicom logs invalid values, which can be names and UIDs.
logging.getLogger("pydicom").setLevel(logging.CRITICAL)

# The key is whether the VR is implicit, and whether the byte order is little-endian.
_SYNTAX_BY_ENCODING: dict[tuple[bool | None, bool | None], uid.UID] = {
    (None, None): uid.ExplicitVRLittleEndian,  # A dataset that was built in memory.
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


@dataclass(frozen=True)
class DicomSeries(DecodedSeries):
    """A series with its DICOM `header`, which identifies the patient and is never stored."""

    header: Dataset = field(kw_only=True, repr=False, compare=False)


def read_header(path: Path) -> Dataset:
    """Read all elements before the pixel data, or raise a sanitized `UserError`."""
    with sanitize_errors():
        _check_deflated(path)
        return dcmread(path, stop_before_pixels=True, force=True)


def read_dicom_file(path: Path) -> Dataset:
    """Read the header and the pixel data. `read_header` must have accepted `path`."""
    with sanitize_errors():
        dataset = dcmread(path, force=True)
        infer_transfer_syntax(dataset)
        return dataset


def infer_transfer_syntax(dataset: Dataset) -> None:
    """Set a missing transfer syntax from the encoding in which `dataset` was read."""
    if not hasattr(dataset, "file_meta"):
        dataset.file_meta = FileMetaDataset()
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[dataset.original_encoding]


def read_series(
    path: Path, header: Dataset, name: str, *, allow_burned_in: bool = False
) -> DecodedSeries:
    """Return the series in the file `path`, if the size in its `header` is within the limits."""
    with sanitize_errors():
        limits.check_image_size((header.Rows, header.Columns), get_frame_count(header))
    return decode_series(read_dicom_file(path), name, allow_burned_in=allow_burned_in)


def decode_series(dataset: Dataset, name: str, *, allow_burned_in: bool = False) -> DecodedSeries:
    """Return the series in `dataset`, whose pixel elements may be modified.

    Args:
        name: The series' name in messages.
        allow_burned_in: Whether to leave `must_contain_text` false if the header declares text.
    """
    with sanitize_errors():
        # Some anonymisers give every file the same UID.
        pixel_digest = hashlib.sha256(dataset.PixelData).hexdigest()
        frames = _apply_display_geometry(read_dicom_frames(dataset), dataset)
        declares_text = dicom_header.has_burned_in_text(dataset)
        return DicomSeries(
            name,
            frames,
            identity=f"{dicom_header.get_text(dataset, 'SOPInstanceUID')} {pixel_digest}",
            patient=dicom_header.get_patient_key(dataset),
            acquisition=read_acquisition(dataset, len(frames)),
            study=dicom_header.get_text(dataset, "StudyInstanceUID") or None,
            header=dataset,
            declares_text=declares_text,
            must_contain_text=declares_text and not allow_burned_in,
            study_time=read_study_time(dataset),
        )


def _apply_display_geometry(frames: LazyFrames, header: Dataset) -> LazyFrames:
    """Blank the pixels behind the display shutter, and make the pixels square."""
    size_hw, aspect_ratio = (header.Rows, header.Columns), read_pixel_aspect_ratio(header)
    limits.check_image_size(compute_square_size(size_hw, aspect_ratio), len(frames))
    compute_hidden_mask = lru_cache(maxsize=1)(DisplayShutter.compute_hidden_mask)

    def decode(index: int) -> Image:
        image, shutter = frames.decode(index), read_shutter(header, index)
        if shutter != DisplayShutter():
            image = np.where(compute_hidden_mask(shutter, size_hw, aspect_ratio), 0, image)
        return resample_to_square_pixels(image, aspect_ratio)

    return LazyFrames(frames.__len__, decode)


def _check_deflated(path: Path) -> None:
    """Check a deflated file's expansion, since pydicom inflates all of it to read one tag."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
        if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        max_bytes = limits.compute_max_unpacked_bytes(path.stat().st_size)
        inflater, inflated_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while block := file.read(2**14):
            inflated_bytes += len(inflater.decompress(block))
            limits.check_expansion(inflated_bytes, max_bytes)
            limits.check_file_size(inflated_bytes)
