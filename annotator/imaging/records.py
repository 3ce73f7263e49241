"""The format-independent records that readers return and writers take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path, PurePath

from learners.regions import Regions
from learners.shapes import Image, SizeHW
from learners.tasks import Task


class Split(StrEnum):
    """The part of the data that a frame belongs to. The values are stored and exported."""

    TRAIN = "train"
    VALIDATION = "val"
    TEST = "test"


@dataclass(frozen=True)
class Acquisition:
    """The values that are kept of a DICOM header.

    Attributes:
        mm_per_px: The pixel size at the patient, not at the detector.
        frame_angles_deg: The primary and secondary angle of each frame of a rotational run.
    """

    primary_angle_deg: float | None = None
    secondary_angle_deg: float | None = None
    frames_per_second: float | None = None
    mm_per_px: float | None = None
    frame_angles_deg: tuple[tuple[float | None, float | None], ...] | None = None

    def select_frame(self, frame_index: int) -> Acquisition:
        """Return the acquisition of one frame, with its own angles in a rotational run."""
        if not self.frame_angles_deg:
            return self
        primary, secondary = self.frame_angles_deg[frame_index]
        return replace(
            self, primary_angle_deg=primary, secondary_angle_deg=secondary, frame_angles_deg=None
        )


@dataclass(frozen=True)
class DecodedSeries:
    """A still or a cine from one input file.

    The fields that `repr` omits are raw and may identify someone, so only their keyed hashes are
    stored.

    Attributes:
        name: The file's name for messages.
        frames: 8-bit grey frames with dark vessels, decoded on demand.
        identity: A text that is equal for every copy of the file.
        is_still_image_file: Whether the file is a PNG, JPEG, BMP or single-page TIFF file.
        path: The file's path. For a member of an archive, it continues through the archive's name.
        declares_text: Whether the header declares burned-in text.
        must_contain_text: Whether the series is withheld unless that text is detected.
    """

    name: str
    frames: Sequence[Image]
    identity: str = field(repr=False)
    patient: str | None = field(default=None, repr=False)
    acquisition: Acquisition = Acquisition()
    is_still_image_file: bool = False
    study: str | None = field(default=None, repr=False)
    path: PurePath | None = field(default=None, repr=False)
    declares_text: bool = False
    must_contain_text: bool = False
    study_time: datetime | None = field(default=None, repr=False)


@dataclass(frozen=True)
class FileError:
    """The redacted name of a file that could not be read, and why. It does not stop other files."""

    name: str
    cause: str

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


@dataclass(frozen=True)
class StoredRun:
    """A workspace's files of one run: one cine, or the stills of a sequence in order."""

    paths: tuple[Path, ...]
    is_cine: bool


@dataclass(frozen=True)
class RunPosition:
    """The `index` of a frame in `run`."""

    run: StoredRun
    index: int


@dataclass(frozen=True)
class LabelledFrame:
    """One frame of a data set, with its labels.

    Attributes:
        name: The image's file name, without directories.
        load: Decodes the image, whose size is `size_hw`.
        labels: The regions of each labelled task. An empty tuple is a negative.
        patient: With `study` and `series`, an identifier that groups frames.
        attribution: The source of the image and labels, for the data card.
        empty_tasks: Tasks with no region in the label file. The file does not say whether anyone
            read the frame, so they are absent from `labels`.
        as_stored: The same frame and labels without the file's EXIF orientation applied, which is
            how a 0.3.0 workspace holds them.
        is_deidentified: Whether the pixels were scanned for text and any text was blanked.
        locate_in_run: For a workspace's frame, returns its position in its cine or sequence, or
            None for a single still.
    """

    name: str
    size_hw: SizeHW
    load: Callable[[], Image]
    labels: Mapping[Task, Regions]
    split: Split | None = None
    patient: str | None = None
    series: str | None = None
    acquisition: Acquisition = Acquisition()
    model_labelled: bool = False
    attribution: str | None = None
    file: Path | None = None
    empty_tasks: tuple[Task, ...] = ()
    as_stored: LabelledFrame | None = None
    is_deidentified: bool = False
    study: str | None = None
    site: str | None = None
    view: str | None = None
    locate_in_run: Callable[[], RunPosition | None] | None = None


@dataclass(frozen=True)
class LabelledDataset:
    """The frames that were read from one data set in an annotation format.

    Attributes:
        files: All files of the data set, so that none is added again as an unlabelled image.
        source: The label file, or the directory of the label files.
        withheld_count: The number of images omitted because their labels could not be read.
    """

    format: str
    frames: Sequence[LabelledFrame]
    files: frozenset[Path]
    errors: Sequence[FileError] = ()
    notes: Sequence[str] = ()
    clinical_table: Path | None = None
    source: Path | None = None
    withheld_count: int = 0
