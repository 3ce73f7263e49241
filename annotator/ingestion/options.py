"""The options of `add`, and what they resolve to for one file."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from annotator.imaging.records import DecodedSeries, Split
from learners.errors import UserError
from learners.tasks import Task


@dataclass(frozen=True)
class GroupingOptions:
    """Explicit patients and splits. A row of `metadata_path` overrides the other two fields."""

    patient_pattern: str | None = None
    metadata_path: Path | None = None
    split: Split | None = None


@dataclass(frozen=True)
class MaskLayout:
    """`--images`, `--masks` and `--task`. Its `repr` is hashed into an import's stored key."""

    image_directory: Path
    mask_directory: Path
    task: Task


@dataclass(frozen=True)
class AddOptions:
    """The options of `add`.

    Attributes:
        reader: Who made the labels. Annotations by different readers can disagree.
        empty_is_negative: Whether a frame without regions was read as normal.
        keep_names: Whether to store file names that may identify someone.
        is_dry_run: Whether to omit writing pixels, for use with `open_scratch_workspace`.
    """

    grouping: GroupingOptions = GroupingOptions()
    mask_layout: MaskLayout | None = None
    reader: str | None = None
    empty_is_negative: bool = False
    keep_names: bool = False
    is_dry_run: bool = False

    def __post_init__(self) -> None:
        if self.reader is not None and not (self.reader.strip() and self.reader.isprintable()):
            raise UserError(f"--reader must be non-blank printable text, not {self.reader!r}")


@dataclass(frozen=True)
class FileOrigin:
    """What is known of a file apart from its pixels and labels.

    The fields that `repr` omits are raw and may identify someone, so only their keyed hashes are
    stored. `name_group` is shared by files with related paths, and `split` is a declared split.
    `overrides_patient` is true if the curator gave `patient`.
    """

    patient: str | None = field(default=None, repr=False)
    study: str | None = field(default=None, repr=False)
    series: str | None = field(default=None, repr=False)
    name_group: str | None = field(default=None, repr=False)
    file_stem: str | None = field(default=None, repr=False)
    site: str | None = None
    view: str | None = None
    split: Split | None = None
    overrides_patient: bool = False
    study_time: datetime | None = field(default=None, repr=False)

    @classmethod
    def from_series(cls, series: DecodedSeries) -> FileOrigin:
        """Return what the header of `series` states."""
        return cls(series.patient, series.study, study_time=series.study_time)
