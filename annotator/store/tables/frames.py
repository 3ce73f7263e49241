"""Tables of patients, series, frames and their splits."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, true
from sqlalchemy.orm import Mapped, mapped_column, relationship

from annotator.imaging.records import Acquisition, Split
from annotator.store.tables.base import Base, TypedJson, get_utc_now
from learners.shapes import SizeHW

FrameAngles = tuple[tuple[float | None, float | None], ...]


class Patient(Base):
    """A patient. `id` is a keyed hash, and `risk` is set by `risk prioritise`."""

    __tablename__ = "patients"

    id: Mapped[str] = mapped_column(primary_key=True)
    risk: Mapped[float | None]


class Series(Base):
    """A cine, a still image or a CT volume.

    `id` and `study_id` are keyed hashes. `site` and `view` are text from a metadata file.
    `shifted_study_day` is the study's start in days from an epoch that differs for each patient.
    """

    __tablename__ = "series"

    id: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str | None] = mapped_column(ForeignKey("patients.id"), index=True)
    frame_count: Mapped[int] = mapped_column(default=1)
    primary_angle_deg: Mapped[float | None]
    secondary_angle_deg: Mapped[float | None]
    frames_per_second: Mapped[float | None]
    mm_per_px: Mapped[float | None]
    attribution: Mapped[str | None] = mapped_column("credit")
    study_id: Mapped[str | None]
    site: Mapped[str | None]
    view: Mapped[str | None]
    frame_angles_deg: Mapped[FrameAngles | None] = mapped_column(TypedJson(FrameAngles))
    shifted_study_day: Mapped[float | None]

    patient: Mapped[Patient | None] = relationship()

    @property
    def acquisition(self) -> Acquisition:
        return Acquisition(
            self.primary_angle_deg,
            self.secondary_angle_deg,
            self.frames_per_second,
            self.mm_per_px,
            self.frame_angles_deg,
        )


class SplitGroup(Base):
    """Frames that share a split, because they share a patient or series or are near-duplicates.

    Attributes:
        is_excluded_from_training: Set on a training group that is linked to a held-out group.
        is_declared: False if the split was sampled, in which case a data set may still declare one.
    """

    __tablename__ = "families"

    id: Mapped[int] = mapped_column(primary_key=True)
    split: Mapped[Split]
    is_excluded_from_training: Mapped[bool] = mapped_column("left_out", default=False)
    is_declared: Mapped[bool] = mapped_column(server_default=true())


class Frame(Base):
    """An image, or a slice of a CT volume. A slice has no image file until it is queued.

    Attributes:
        key: A keyed hash of the source pixels.
        frame_index: The zero-based index within the series.
        sort_key: A random number that orders frames for sampling.
        perceptual_hash: For finding near-duplicates. None for a slice.
        blanked_key: A keyed hash of the stored pixels, if burned-in text was blanked.
        is_deidentified: None until the frame has been scanned for burned-in text.
        sequence_id: A keyed hash that the consecutive stills of one run share. `sequence_index`
            orders them.
    """

    __tablename__ = "frames"
    __table_args__ = (Index("ix_frames_draw", "split", "is_slice", "lot"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    series_id: Mapped[str] = mapped_column(ForeignKey("series.id"), index=True)
    frame_index: Mapped[int] = mapped_column("position")
    is_slice: Mapped[bool] = mapped_column(default=False)
    height: Mapped[int]
    width: Mapped[int]
    split: Mapped[Split]
    split_group_id: Mapped[int] = mapped_column("family_id", ForeignKey("families.id"), index=True)
    sort_key: Mapped[float] = mapped_column("lot")
    perceptual_hash: Mapped[bytes | None] = mapped_column("fingerprint")
    added_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    blanked_key: Mapped[str | None] = mapped_column(index=True)
    is_deidentified: Mapped[bool | None]
    sequence_id: Mapped[str | None] = mapped_column(index=True)
    sequence_index: Mapped[int | None]

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)
    split_group: Mapped[SplitGroup] = relationship(lazy="joined", innerjoin=True)

    @property
    def size_hw(self) -> SizeHW:
        return self.height, self.width

    @property
    def is_in_cine(self) -> bool:
        return self.series.frame_count > 1 and not self.is_slice

    @property
    def is_trainable(self) -> bool:
        return self.split is Split.TRAIN and not self.split_group.is_excluded_from_training


class IdentifierKind(StrEnum):
    """What a `FrameIdentifier` identifies.

    `NAME_GROUP` is inferred from similar paths, and `FILE` is the original file name's stem.
    A `DECLARED_SPLIT` is not hashed. It marks a declaration that has been applied to the frame.
    """

    PATIENT = "patient"
    STUDY = "study"
    SERIES = "series"
    NAME_GROUP = "name group"
    FILE = "file"
    DECLARED_SPLIT = "declared split"


class FrameIdentifier(Base):
    """A keyed hash that a frame was added under. A duplicate adds its own to the existing frame."""

    __tablename__ = "frame_identifiers"

    value: Mapped[str] = mapped_column(primary_key=True)
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True, index=True)
    kind: Mapped[IdentifierKind]


class NearDuplicate(Base):
    """Two frames with similar perceptual hashes."""

    __tablename__ = "twins"

    later_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True)
    earlier_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True, index=True)


class Structure(Base):
    """A user-defined label of the `ct-structures` task."""

    __tablename__ = "structures"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
