"""What one series shows: its lesions and its arteries, before a study's series are merged."""

from dataclasses import dataclass, field
from enum import StrEnum

from annotator.ingestion.frames import hash_identifiers
from annotator.ingestion.options import FileOrigin
from annotator.store.tables import IdentifierKind, Series
from annotator.workspace import Pseudonymizer
from learners.angiography.anatomy import Artery
from learners.regions import Author, Grade, Region

PERCENT_RANGE_BY_GRADE = dict(
    zip(Grade, ((0, 19), (20, 49), (50, 69), (70, 89), (90, 98), (99, 99), (100, 100)), strict=True)
)


@dataclass(frozen=True)
class StudyKey:
    """The pseudonyms under which a series is reported.

    Attributes:
        patient_id: None if the series names no patient.
        study_id: If the series names no study, its patient's pseudonym, or else its own.
    """

    patient_id: str | None
    study_id: str

    @property
    def has_study_id(self) -> bool:
        """False if the files name no study, so that all of the patient's series are merged."""
        return self.study_id != self.patient_id

    @classmethod
    def from_series(cls, series: Series) -> StudyKey:
        """Return the key of a workspace's series."""
        return cls(series.patient_id, series.study_id or series.patient_id or series.id)

    @classmethod
    def from_origin(cls, origin: FileOrigin, series_id: str, key: Pseudonymizer) -> StudyKey:
        """Return the key that a file has, and would have in the workspace that holds `key`."""
        hashes = hash_identifiers(key, origin, series_id)
        patient_id = hashes.get(IdentifierKind.PATIENT)
        return cls(patient_id, hashes.get(IdentifierKind.STUDY) or patient_id or series_id)


class CalibrationSource(StrEnum):
    """Where a series' pixel size comes from."""

    HEADER = "header"
    CATHETER = "catheter"


@dataclass(frozen=True)
class Calibration:
    """A series' pixel size at the patient."""

    mm_per_px: float
    source: CalibrationSource


@dataclass(frozen=True)
class Severity:
    """A lesion's percent diameter stenosis, and who stated it.

    Attributes:
        percent: None if it is unmeasurable, or if the measurement lies outside a reader's grade.
        percent_by: Who made `percent`.
        percent_range: The lowest and the highest value, by the author of `percent` if it has one.
        grade: The band that a reader chose.
    """

    percent: int | None
    percent_by: Author | None
    percent_range: tuple[int, int] | None
    grade: Grade | None = None

    @property
    def caption(self) -> str | None:
        """A reader's percentage, else their grade, else the measured percentage."""
        if self.grade and self.percent_by is not Author.PERSON:
            return self.grade.caption
        return None if self.percent is None else f"{self.percent}%"


@dataclass(frozen=True)
class SeriesLesion:
    """One lesion, over the frames of one series.

    Attributes:
        region: Its region on the frame `frame_index`, with the measurement of all frames.
        frame_count: The number of analysed or annotated frames that show it.
        view: The projection of the frame `frame_index`, or an empty string.
        frame_jpeg: That frame, with a ring around the lesion.
        profile_png: Its close-up and diameter profile, or None for a total occlusion.
    """

    region: Region
    labelled_by: Author
    severity: Severity
    series_id: str
    frame_index: int
    frame_count: int
    view: str
    calibration: Calibration | None
    frame_jpeg: bytes = field(repr=False)
    profile_png: bytes | None = field(repr=False)

    @property
    def measured_percent(self) -> int | None:
        """The automatic measurement, whoever labelled the lesion."""
        return round(self.region.measurement.percent) if self.region.measurement else None

    @property
    def is_patent_stent(self) -> bool:
        return self.region.is_stent and self.region.grade is None

    @property
    def is_obstructive(self) -> bool:
        """Whether it counts as 50% or more. No measurement overrules a reader."""
        if self.labelled_by is Author.PERSON or self.measured_percent is None:
            return not self.region.is_mild
        return not Grade.from_percent(self.measured_percent).is_mild

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """A sort key that grows with severity. A bare grade counts as its middle."""
        severity = self.severity
        percent = severity.percent
        if percent is None:
            percent = sum(severity.percent_range or (0, 0)) // 2
        return self.is_obstructive, not self.is_patent_stent, percent


@dataclass(frozen=True)
class SeriesFindings:
    """The result for one cine or still.

    Attributes:
        labelled_by: Who looked for lesions. None without a usable reading or model output.
        is_disputed: Whether readers disagree on one of its frames.
        is_withheld: Whether one of its frames is unusable, or has a mark that was not understood.
        awaits_blind_reading: Whether it is unread and held out, so that no model may label it.
    """

    series_id: str
    view: str
    lesions: tuple[SeriesLesion, ...]
    visible_arteries: frozenset[Artery]
    labelled_by: Author | None
    calibration: Calibration | None
    thumbnail_jpeg: bytes = field(repr=False)
    is_disputed: bool = False
    is_withheld: bool = False
    awaits_blind_reading: bool = False
