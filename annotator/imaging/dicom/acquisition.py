"""Angles, frame rate, calibration and shutters in a DICOM header. An invalid value is absent."""

import math
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

from pydicom import Dataset

from annotator.imaging.dicom.header import get_text, get_values
from annotator.imaging.geometry import MAX_PIXEL_ASPECT_RATIO, DisplayShutter
from annotator.imaging.records import Acquisition

_MAX_PIXEL_INDEX = 2**16
_SPACING_KEYWORDS = (
    "ObjectPixelSpacingInCenterOfBeam",
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
)


def read_acquisition(header: Dataset, frame_count: int) -> Acquisition:
    """Return the angles, the frame rate and the pixel size after resampling to square pixels."""
    angles = tuple(
        zip(
            _read_angles(header, "PositionerPrimaryAngle", frame_count),
            _read_angles(header, "PositionerSecondaryAngle", frame_count),
            strict=True,
        )
    )
    return Acquisition(
        *angles[0],
        frames_per_second=_read_frame_rate(header),
        mm_per_px=_read_mm_per_px(header),
        frame_angles_deg=angles if len(set(angles)) > 1 else None,
    )


def read_pixel_aspect_ratio(header: Dataset) -> float:
    """Return a pixel's height over its width."""
    pairs = [_read_spacing(header, keyword) for keyword in _SPACING_KEYWORDS]
    pairs.append(_read_numbers(header, "PixelAspectRatio", 1, math.inf))
    for pair in pairs:
        if len(pair) == 2 and max(pair) / min(pair) <= MAX_PIXEL_ASPECT_RATIO:
            return pair[0] / pair[1]
    return 1.0


def read_shutter(header: Dataset, frame_index: int) -> DisplayShutter:
    """Return the display shutter of one frame, which has no shapes if the header has none."""
    shapes = " ".join(get_text(item, "ShutterShape") for item in _list_scopes(header, frame_index))

    def read_shape(shape: str, *keywords: str) -> tuple[float, ...]:
        limits = -_MAX_PIXEL_INDEX, _MAX_PIXEL_INDEX
        return tuple(
            number
            for keyword in (keywords if shape in shapes.upper() else ())
            for number in _read_numbers(header, keyword, *limits, frame_index)
        )

    return DisplayShutter(
        read_shape(
            "RECTANGULAR",
            *("ShutterLeftVerticalEdge", "ShutterRightVerticalEdge"),
            *("ShutterUpperHorizontalEdge", "ShutterLowerHorizontalEdge"),
        ),
        read_shape("CIRCULAR", "CenterOfCircularShutter", "RadiusOfCircularShutter"),
        read_shape("POLYGONAL", "VerticesOfThePolygonalShutter"),
    )


def _read_angles(header: Dataset, keyword: str, frame_count: int) -> list[float | None]:
    """Return each frame's angle.

    The increment is one change per frame, or each frame's offset (PS3.3 C.8.7.5.1.3). If the
    positioner moved and the increment is unusable, only the first frame's angle is known.
    """
    if "PerFrameFunctionalGroupsSequence" in header:
        return [_read_number(header, keyword, -360, 360, index) for index in range(frame_count)]
    initial = _read_number(header, keyword, -360, 360)
    motion = get_text(header, "PositionerMotion").upper()
    offsets = _read_numbers(header, f"{keyword}Increment", -720, 720)
    if initial is None or motion == "STATIC" or not (offsets or motion == "DYNAMIC"):
        return [initial] * frame_count
    if len(offsets) == 1:
        offsets = [offsets[0] * index for index in range(frame_count)]
    if len(offsets) != frame_count:
        return [initial, *[None] * (frame_count - 1)]
    return [round(initial + offset, 6) for offset in offsets]


def _read_frame_rate(header: Dataset) -> float | None:
    intervals_ms = _read_numbers(header, "FrameTime", 1, 10_000)
    intervals_ms = intervals_ms or _read_numbers(header, "FrameTimeVector", 1, 10_000)
    if intervals_ms:
        return 1000 / median(intervals_ms)
    cine_rate = _read_number(header, "CineRate", 1, 1000)
    return cine_rate or _read_number(header, "RecommendedDisplayFrameRate", 1, 1000)


def _read_mm_per_px(header: Dataset) -> float | None:
    """Return the pixel size at the patient.

    Pixel Spacing is calibrated only if it has a calibration type, or differs from the spacing at
    the detector or the scanner (PS3.3 10.7.1.1). Alone, it may be either.
    """
    at_object, stated, at_detector, at_scanner = (
        min(_read_spacing(header, keyword), default=None) for keyword in _SPACING_KEYWORDS
    )
    if at_object:
        return at_object
    uncalibrated = at_detector or at_scanner
    differs = stated and uncalibrated and not math.isclose(stated, uncalibrated, rel_tol=0.005)
    calibration_type = get_text(header, "PixelSpacingCalibrationType").upper()
    if stated and (differs or calibration_type in ("GEOMETRY", "FIDUCIAL")):
        return stated
    magnification = _read_magnification(header)
    return at_detector / magnification if at_detector and magnification else None


def _read_magnification(header: Dataset) -> float | None:
    """A factor of exactly 1 is a default: the heart cannot lie on the detector."""
    if stated := _read_number(header, "EstimatedRadiographicMagnificationFactor", 1.001, 4):
        return stated
    to_detector = _read_number(header, "DistanceSourceToDetector", 100, 5000)
    to_patient = _read_number(header, "DistanceSourceToPatient", 100, 5000)
    to_patient = to_patient or _read_number(header, "DistanceSourceToIsocenter", 100, 5000)
    if to_detector and to_patient and 1 < to_detector / to_patient <= 4:
        return to_detector / to_patient
    return None


def _read_spacing(header: Dataset, keyword: str) -> list[float]:
    """Return the spacing of rows and of columns in millimetres, or an empty list."""
    spacing = _read_numbers(header, keyword, 0.01, 5)
    return spacing if len(spacing) == 2 else []


def _read_number(
    header: Dataset, keyword: str, minimum: float, maximum: float, frame_index: int = 0
) -> float | None:
    return next(iter(_read_numbers(header, keyword, minimum, maximum, frame_index)), None)


def _read_numbers(
    header: Dataset, keyword: str, minimum: float, maximum: float, frame_index: int = 0
) -> list[float]:
    for scope in _list_scopes(header, frame_index):
        with suppress(ValueError):
            if numbers := [float(str(value)) for value in get_values(scope, keyword)]:
                return [number for number in numbers if minimum <= number <= maximum]
    return []


def _list_scopes(header: Dataset, frame_index: int) -> Iterator[Dataset]:
    """Yield the header, then the functional groups in which Enhanced XA describes the frame."""
    yield header
    for groups in (
        *_get_item(header, "SharedFunctionalGroupsSequence", 0),
        *_get_item(header, "PerFrameFunctionalGroupsSequence", frame_index),
    ):
        for keyword in groups.dir():
            yield from _get_item(groups, keyword, 0)


def _get_item(header: Dataset, keyword: str, index: int) -> list[Dataset]:
    items = get_values(header, keyword)[index : index + 1]
    return [item for item in items if isinstance(item, Dataset)]
