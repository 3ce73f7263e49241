"""Groups DICOM CT files by series, and assembles each series' slices into a volume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from pydicom import Dataset

from annotator.imaging import display_names, limits
from annotator.imaging.dicom import header as dicom_header
from annotator.imaging.dicom.header import get_text
from annotator.imaging.dicom.pixels import get_frame_count
from annotator.imaging.dicom.reader import read_dicom_file, read_header
from annotator.imaging.discovery import file_types
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.volumes.dicom_image_types import get_derived_kind
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.intensities import check_hounsfield_units
from annotator.imaging.volumes.records import CtSeries, round_to_hounsfield_units
from learners.ct.volume import Volume
from learners.errors import UserError
from learners.plurals import format_count
from learners.shapes import Float64Array

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
POSITION_TOLERANCE_MM = 0.01
MAX_SPACING_DEVIATION = 0.2
_NO_GEOMETRY = "a slice lacks its position, orientation or pixel spacing"
_FUNCTIONAL_GROUP_BY_KEYWORD = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


@dataclass(frozen=True)
class _Plane:
    """The geometry of one slice. `axes_mm` are the steps to the next row and the next column."""

    path: Path
    frame_index: int
    instance_uid: str
    size_hw: tuple[int, int]
    position_mm: Float64Array
    axes_mm: Float64Array
    rescale: tuple[float, float]


@dataclass
class SliceFiles:
    """The files of one series. To bound memory, only the first file's header is kept."""

    header: Dataset
    paths: list[Path] = field(default_factory=list)
    planes: list[_Plane] = field(default_factory=list)
    lacks_geometry: bool = False
    has_burned_in_text: bool = False

    @property
    def name(self) -> str:
        """The series' name for messages, without identifiers."""
        file_name = _redact_name(self.paths[0], self.header)
        return f"CT series of {format_count(len(self.paths), 'file')} from {file_name}"

    def add(self, path: Path, header: Dataset) -> None:
        """Add the slices of one file. Invalid geometry is reported later, by `read`."""
        self.paths.append(path)
        self.has_burned_in_text |= dicom_header.has_burned_in_text(header)
        try:
            with sanitize_errors():
                limits.check_image_size((header.Rows, header.Columns), get_frame_count(header))
                self.planes += [
                    _read_plane(path, header, index) for index in range(get_frame_count(header))
                ]
        except UserError:
            self.lacks_geometry = True

    def read(self, *, allow_burned_in: bool = False) -> CtSeries:
        """Decode the slices to a volume in canonical orientation.

        Raises:
            UserError: The slices do not form a regular 3D grid of Hounsfield units.
        """
        if self.lacks_geometry:
            raise UserError(_NO_GEOMETRY)
        planes = _sort_planes(self.planes)
        grid = _build_grid(planes)
        volume = Volume(grid.to_canonical(_read_hounsfield_units(planes, grid)), grid.spacing_mm)
        check_hounsfield_units(volume.hu)
        return CtSeries(
            self.name,
            volume,
            grid,
            dicom_header.get_patient_key(self.header),
            file=self.paths[0],
            study=get_text(self.header, "StudyInstanceUID") or None,
            declares_text=self.has_burned_in_text,
            must_contain_text=self.has_burned_in_text and not allow_burned_in,
        )


@dataclass(frozen=True)
class DicomLabelFile:
    """A SEG or RTSTRUCT file that refers to `series_uids`. `name` is safe to print."""

    path: Path
    name: str
    modality: str
    series_uids: frozenset[str]

    @classmethod
    def from_header(cls, path: Path, header: Dataset) -> Self:
        series_uids = frozenset(
            get_text(item, "SeriesInstanceUID")
            for item in dicom_header.get_values(header, "ReferencedSeriesSequence")
            if isinstance(item, Dataset)
        )
        return cls(path, _redact_name(path, header), get_text(header, "Modality"), series_uids)

    def refers_to(self, series: SliceFiles) -> bool:
        """Return whether this file labels `series`."""
        return get_text(series.header, "SeriesInstanceUID") in self.series_uids


@dataclass
class DicomFiles:
    """The CT series and label files among the inputs, and the kind of each skipped CT image."""

    series: list[SliceFiles] = field(default_factory=list)
    derived_kinds: dict[Path, str] = field(default_factory=dict)
    label_files: list[DicomLabelFile] = field(default_factory=list)


def find_dicom_files(files: Iterable[Path]) -> DicomFiles:
    """Group the CT files among `files` by series, reading only headers.

    Scouts, screen captures and files with unreadable headers are left to the 2D readers.
    """
    dicom_files, series_by_key = DicomFiles(), dict[tuple[str, ...], SliceFiles]()
    for path, header in _read_headers(files):
        if _is_volume_label(header):
            dicom_files.label_files.append(DicomLabelFile.from_header(path, header))
        elif not _is_slice(header):
            continue
        elif kind := get_derived_kind(header):
            dicom_files.derived_kinds[path] = kind
        else:
            # Some anonymisers give every series the same UID.
            tags = ("SeriesInstanceUID", "SeriesNumber", "StudyInstanceUID", "PatientID")
            key = tuple(get_text(header, tag) for tag in tags)
            series_by_key.setdefault(key, SliceFiles(header)).add(path, header)
    dicom_files.series = list(series_by_key.values())
    return dicom_files


def _redact_name(path: Path, header: Dataset) -> str:
    identifying_words = display_names.extract_words(dicom_header.list_identifiers(header))
    return display_names.redact_name(
        path.name, identifying_words | display_names.find_directory_words(path)
    )


def _read_headers(files: Iterable[Path]) -> Iterator[tuple[Path, Dataset]]:
    for path in files:
        prefix = file_types.read_prefix(path, file_types.SIGNATURE_BYTES)
        with suppress(UserError):
            if file_types.detect_file_type(prefix, path) is file_types.FileType.DICOM:
                yield path, read_header(path)


def _is_volume_label(header: Dataset) -> bool:
    """Return whether this is a label file of a volume. A 2D SEG has no frame of reference."""
    modality = get_text(header, "Modality")
    return modality == "RTSTRUCT" or (modality == "SEG" and "FrameOfReferenceUID" in header)


def _is_slice(header: Dataset) -> bool:
    is_capture = get_text(header, "SOPClassUID").startswith("1.2.840.10008.5.1.4.1.1.7")
    is_scout = "LOCALIZER" in get_text(header, "ImageType").upper()
    is_ct = dicom_header.classify_non_angiogram(header) == "CT image" and "Rows" in header
    return is_ct and not is_capture and not is_scout


def _read_plane(path: Path, header: Dataset, frame_index: int) -> _Plane:
    read_numbers = partial(_read_frame_numbers, header, frame_index)
    along_row, down_column = read_numbers("ImageOrientationPatient").reshape(2, 3)
    return _Plane(
        path=path,
        frame_index=frame_index,
        instance_uid=get_text(header, "SOPInstanceUID"),
        size_hw=(header.Rows, header.Columns),
        position_mm=read_numbers("ImagePositionPatient").reshape(3),
        axes_mm=np.array([down_column, along_row]) * read_numbers("PixelSpacing").reshape(2, 1),
        rescale=(read_numbers("RescaleSlope", 1)[0], read_numbers("RescaleIntercept", 0)[0]),
    )


def _read_frame_numbers(
    header: Dataset, frame_index: int, keyword: str, *default: float
) -> Float64Array:
    """Read `keyword` from the frame's functional groups, else the shared ones, else the header."""
    frame_groups = header.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1]
    groups = (*frame_groups, *header.get("SharedFunctionalGroupsSequence", []))
    sequence_keyword = _FUNCTIONAL_GROUP_BY_KEYWORD[keyword]
    scopes = [item for group in groups for item in group.get(sequence_keyword, [])]
    for scope in (*scopes, header):
        if values := dicom_header.get_values(scope, keyword):
            return np.array([float(str(value)) for value in values])
    return np.array(default, float)


def _sort_planes(planes: Sequence[_Plane]) -> list[_Plane]:
    """Sort by position and drop copies. File names and instance numbers are unreliable."""
    first = planes[0]
    if any(
        plane.size_hw != first.size_hw or not np.allclose(plane.axes_mm, first.axes_mm, atol=1e-3)
        for plane in planes
    ):
        raise UserError("the slices differ in size, pixel spacing or orientation")
    normal = np.cross(first.axes_mm[1], first.axes_mm[0])
    unique_planes = {
        (plane.instance_uid, plane.frame_index, *plane.position_mm): plane for plane in planes
    }
    return sorted(unique_planes.values(), key=lambda plane: float(plane.position_mm @ normal))


def _build_grid(planes: Sequence[_Plane]) -> VoxelGrid:
    """Return the grid with the axes column, row and slice, which is how converters order them."""
    if len(planes) == 1:
        raise UserError("the series has a single slice; add the directory with all its slices")
    positions = np.array([plane.position_mm for plane in planes])
    gaps_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if (gaps_mm < POSITION_TOLERANCE_MM).any():
        raise UserError(
            "the series is 4D, with several slices at one position; export one cardiac phase"
        )
    median_gap_mm, widest_index = (
        float(np.quantile(gaps_mm, 0.5, method="lower")),
        int(gaps_mm.argmax()),
    )
    if gaps_mm[widest_index] > 1.5 * median_gap_mm:
        raise UserError(
            f"slices are missing: after slice {widest_index + 1} comes a gap of "
            f"{gaps_mm[widest_index]:.3g} mm, where the others are {median_gap_mm:.3g} mm apart"
        )
    even_positions = np.linspace(positions[0], positions[-1], len(planes))
    if (
        np.linalg.norm(positions - even_positions, axis=1).max()
        > MAX_SPACING_DEVIATION * median_gap_mm
    ):
        raise UserError(
            f"the slices are unevenly spaced, from {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm "
            "apart; export them at one spacing"
        )
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [*planes[0].axes_mm[::-1], even_positions[1] - even_positions[0], even_positions[0]]
    )
    return VoxelGrid.from_affine((*planes[0].size_hw[::-1], len(planes)), LPS_TO_RAS @ affine)


def _read_hounsfield_units(
    planes: Sequence[_Plane], grid: VoxelGrid
) -> np.typing.NDArray[np.int16]:
    """Return the rescaled voxels in the axis order of `grid`, decoding each file once."""
    indices_by_path: defaultdict[Path, list[int]] = defaultdict(list)
    for index, plane in enumerate(planes):
        indices_by_path[plane.path].append(index)
    hu = np.empty(grid.shape[::-1], np.int16)
    for path, indices in indices_by_path.items():
        with sanitize_errors(f"slice {indices[0] + 1} is truncated or corrupt; copy it again"):
            frames = read_dicom_file(path).pixel_array.reshape(-1, *hu.shape[1:])
            for index in indices:
                slope, intercept = planes[index].rescale
                values = frames[planes[index].frame_index] * slope + intercept
                hu[index] = round_to_hounsfield_units(values)
    return hu.T
