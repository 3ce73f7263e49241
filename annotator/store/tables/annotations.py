"""Tables of served predictions, annotations and their consensus."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from annotator.store.tables.base import Base, RegionsById, TypedJson, get_utc_now
from annotator.store.tables.frames import Frame
from learners.tasks import Task

# A stored value of `Annotation.withheld_reasons`. Such a reader abstains on this frame.
MARKED_ELSEWHERE_REASON = "the reader marked only other frames of its cine"


class Outcome(StrEnum):
    """What a reader did with one region, relative to the served prediction."""

    ACCEPTED = "accepted"
    EDITED = "edited"
    ADDED = "added"
    DELETED = "deleted"


class ServedPrediction(Base):
    """Regions that were sent to Label Studio. Their unique ids link an annotation back to them.

    Attributes:
        is_prompted: Whether they are the response to a reader's click or box.
    """

    __tablename__ = "suggestions"

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), index=True)
    model_name: Mapped[str | None] = mapped_column(ForeignKey("models.name"))
    regions: Mapped[RegionsById]
    is_prompted: Mapped[bool] = mapped_column("prompted", default=False)
    served_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Annotation(Base):
    """One revision of a reader's regions on a frame.

    The table is append-only: an edit or a withdrawal adds a revision and moves `is_current`.

    Attributes:
        source: The key that all revisions of one annotation share.
        queue_item_id: None for an imported annotation.
        outcomes: What the reader did with each region, by region id.
        withheld_reasons: Why the annotation cannot be used as a label, or None if it can.
        was_edited: Set after an Update, even if the version before it was never pulled.
    """

    __tablename__ = "readings"
    __table_args__ = (
        UniqueConstraint("source", "revision"),
        Index("ix_readings_task", "task", "is_current", "withdrawn"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), index=True)
    source: Mapped[str]
    queue_item_id: Mapped[int | None] = mapped_column(
        "entry_id", ForeignKey("entries.id"), index=True
    )
    revision: Mapped[int] = mapped_column(default=1)
    reader: Mapped[str]
    regions: Mapped[RegionsById]
    is_withdrawn: Mapped[bool] = mapped_column("withdrawn", default=False)
    is_adjudication: Mapped[bool] = mapped_column("deciding", default=False)
    is_current: Mapped[bool] = mapped_column(default=True)
    prediction_id: Mapped[int | None] = mapped_column(
        "suggestion_id", ForeignKey("suggestions.id"), index=True
    )
    outcomes: Mapped[dict[str, Outcome]] = mapped_column(
        TypedJson(dict[str, Outcome]), default=dict
    )
    duration_s: Mapped[float | None] = mapped_column("seconds")
    annotated_at: Mapped[datetime] = mapped_column("read_at", default=get_utc_now)
    withheld_reasons: Mapped[list[str] | None] = mapped_column(TypedJson(list[str]))
    was_edited: Mapped[bool] = mapped_column(default=False, server_default=false())

    frame: Mapped[Frame] = relationship()


class Consensus(Base):
    """The annotation that labels a frame. `annotation_id` is None while disputed or withheld."""

    __tablename__ = "consensus"

    task: Mapped[Task] = mapped_column(primary_key=True)
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True, index=True)
    annotation_id: Mapped[int | None] = mapped_column(
        "reading_id", ForeignKey("readings.id"), index=True
    )
    is_positive: Mapped[bool]
    is_withheld: Mapped[bool] = mapped_column(default=False, server_default=false())
