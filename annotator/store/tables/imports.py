"""Tables that record which `add` supplied which frames and annotations."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from annotator.store.tables.base import Base, get_utc_now


class Import(Base):
    """One `add`. `key` is a keyed hash of its paths and reader, so a repeat is the same import."""

    __tablename__ = "imports"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    description: Mapped[str]
    added_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class ImportedFrame(Base):
    """A frame that an import supplied. Several imports may supply one frame."""

    __tablename__ = "imported_frames"

    import_id: Mapped[int] = mapped_column(ForeignKey("imports.id"), primary_key=True)
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True, index=True)


class ImportedAnnotation(Base):
    """An annotation that an import supplied.

    `label_key` is a keyed hash of the label file's path and the frame's name in that file.
    """

    __tablename__ = "imported_readings"

    import_id: Mapped[int] = mapped_column(ForeignKey("imports.id"), primary_key=True)
    annotation_id: Mapped[int] = mapped_column(
        "reading_id", ForeignKey("readings.id"), primary_key=True, index=True
    )
    label_key: Mapped[str | None]
