"""Filtering and paging frames for the dashboard, and loading the rows that it displays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, Select, Text, cast, func, select
from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.store.queries.annotations import IS_ACTIVE, IS_DISPUTED
from annotator.store.queries.identifiers import get_frames
from annotator.store.tables import (
    Annotation,
    Consensus,
    Frame,
    Outcome,
    QueueItem,
    QueueItemState,
    Series,
    ServedPrediction,
)
from learners.tasks import Task


class LabelState(StrEnum):
    """The result of a frame's annotations. Every frame is in exactly one state."""

    POSITIVE = "positive"
    NEGATIVE = "negative"
    DISPUTED = "disputed"
    WITHHELD = "withheld"
    UNREAD = "unread"

    @classmethod
    def from_consensus(cls, consensus: Consensus | None) -> LabelState:
        """Return the state of a frame with this `consensus` row, or with none."""
        if consensus is None:
            return cls.UNREAD
        if consensus.annotation_id is None:
            return cls.WITHHELD if consensus.is_withheld else cls.DISPUTED
        return cls.POSITIVE if consensus.is_positive else cls.NEGATIVE


_CONSENSUS_CONDITIONS = {
    LabelState.POSITIVE: Consensus.is_positive.is_(True),
    LabelState.NEGATIVE: Consensus.annotation_id.is_not(None) & ~Consensus.is_positive,
    LabelState.DISPUTED: IS_DISPUTED,
    LabelState.WITHHELD: Consensus.is_withheld.is_(True),
}


@dataclass(frozen=True)
class FrameFilter:
    """Conditions that a frame must all meet. None matches any frame.

    Attributes:
        patient: A prefix of the patient's pseudonym.
        outcome: The frame's state, or what a reader did with a predicted region. The latter
            matches only training frames, because it reveals the prediction.
    """

    patient: str | None = None
    split: Split | None = None
    reader: str | None = None
    outcome: LabelState | Outcome | None = None


def count_matching_frames(session: Session, task: Task, frame_filter: FrameFilter) -> int:
    """Return the number of frames of `task` that match `frame_filter`."""
    query = _select_frame_ids(task, frame_filter).with_only_columns(func.count(Frame.id))
    return session.scalar(query) or 0


def list_matching_frames(
    session: Session, task: Task, frame_filter: FrameFilter, offset: int, limit: int
) -> list[Frame]:
    """Return at most `limit` matching frames, in the order of adding, from index `offset` on."""
    query = _select_frame_ids(task, frame_filter).order_by(Frame.id).offset(offset).limit(limit)
    return get_frames(session, session.scalars(query).all())


def list_frame_annotations(
    session: Session, task: Task, frame_ids: Collection[int]
) -> list[Annotation]:
    """Return the active annotations of the frames, in order of id."""
    query = select(Annotation).where(Annotation.frame_id.in_(frame_ids), IS_ACTIVE)
    # A condition on `task` could make SQLite choose the far less selective index on that column.
    annotations = session.scalars(query.order_by(Annotation.id))
    return [annotation for annotation in annotations if annotation.task is task]


def get_consensus_by_frame(
    session: Session, task: Task, frame_ids: Collection[int]
) -> dict[int, Consensus]:
    """Return the consensus row of each annotated frame, by frame id."""
    query = select(Consensus).filter_by(task=task).where(Consensus.frame_id.in_(frame_ids))
    return {consensus.frame_id: consensus for consensus in session.scalars(query)}


def list_model_predictions(
    session: Session, task: Task, frame_ids: Collection[int]
) -> Sequence[ServedPrediction]:
    """Return what models predicted for the frames in the queue, oldest first."""
    query = select(ServedPrediction).where(
        ServedPrediction.frame_id.in_(frame_ids),
        ServedPrediction.task == task,
        ServedPrediction.model_name.is_not(None),
        ~ServedPrediction.is_prompted,
    )
    return session.scalars(query.order_by(ServedPrediction.id)).all()


def get_latest_queue_items(
    session: Session, task: Task, frame_ids: Collection[int]
) -> dict[int, QueueItem]:
    """Return each frame's newest queue item that is not cancelled, by frame id.

    A cine frame that was annotated through another frame's item has that item, unless it has one
    of its own.
    """
    annotated_items = (
        select(Annotation.frame_id, QueueItem)
        .join(QueueItem, QueueItem.id == Annotation.queue_item_id)
        .where(Annotation.frame_id.in_(frame_ids))
    )
    own_items = select(QueueItem.frame_id, QueueItem).where(QueueItem.frame_id.in_(frame_ids))
    return {
        frame_id: item
        for query in (annotated_items, own_items)
        for frame_id, item in session.execute(query.order_by(QueueItem.id))
        if item.task is task and item.state is not QueueItemState.CANCELLED
    }


def _select_frame_ids(task: Task, frame_filter: FrameFilter) -> Select[int]:
    query = select(Frame.id)
    if task is not Task.LESION:
        query = query.filter_by(is_slice=task.spec.labels_slices)
    if frame_filter.split:
        query = query.filter_by(split=frame_filter.split)
    if frame_filter.patient:
        is_patient = Series.patient_id.startswith(frame_filter.patient, autoescape=True)
        query = query.where(Frame.series_id.in_(select(Series.id).where(is_patient)))
    annotation_conditions = []
    if frame_filter.reader:
        annotation_conditions.append(Annotation.reader == frame_filter.reader)
    if isinstance(frame_filter.outcome, Outcome):
        query = query.where(Frame.split == Split.TRAIN)
        annotation_conditions.append(_has_region_outcome(frame_filter.outcome))
    elif frame_filter.outcome:
        query = query.where(_has_label_state(task, frame_filter.outcome))
    if annotation_conditions:
        frame_ids = select(Annotation.frame_id).filter_by(task=task)
        query = query.where(Frame.id.in_(frame_ids.where(IS_ACTIVE, *annotation_conditions)))
    return query


def _has_region_outcome(outcome: Outcome) -> ColumnElement[bool]:
    # SQLite and PostgreSQL share no JSON function for this. A quote within a key is escaped, so
    # the text can only match a value.
    has_outcome = cast(Annotation.outcomes, Text).contains(f': "{outcome}"')
    return Annotation.prediction_id.is_not(None) & ~Annotation.is_adjudication & has_outcome


def _has_label_state(task: Task, state: LabelState) -> ColumnElement[bool]:
    if state is LabelState.UNREAD:
        return ~select(Consensus).filter_by(task=task, frame_id=Frame.id).exists()
    frame_ids = select(Consensus.frame_id).filter_by(task=task)
    return Frame.id.in_(frame_ids.where(_CONSENSUS_CONDITIONS[state]))
