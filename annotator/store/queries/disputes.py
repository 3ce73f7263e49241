"""Frames whose readers disagree, and the queue items that adjudicate them."""

from collections.abc import Sequence

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import IS_DISPUTED
from annotator.store.tables import (
    DISPUTE_REASON,
    Annotation,
    Consensus,
    QueueItem,
    QueueItemState,
)
from learners.tasks import Task

_IS_DISPUTE_ADJUDICATION = QueueItem.is_adjudication & (QueueItem.reason == DISPUTE_REASON)


def list_unqueued_disputes(session: Session, task: Task) -> list[tuple[int, bool]]:
    """Return the disputed frames that have no waiting adjudication.

    Returns:
        Each frame's id, and whether an adjudication of it has been skipped.
    """
    has_adjudication = exists().where(
        QueueItem.frame_id == Consensus.frame_id, QueueItem.task == task, QueueItem.is_adjudication
    )
    has_skipped = has_adjudication.where(QueueItem.state == QueueItemState.SKIPPED)
    has_waiting = has_adjudication.where(QueueItem.is_waiting)
    query = select(Consensus.frame_id, has_skipped).where(
        Consensus.task == task, IS_DISPUTED, ~has_waiting
    )
    return [(frame_id, was_skipped) for frame_id, was_skipped in session.execute(query)]


def cancel_outdated_adjudications(session: Session, task: Task) -> None:
    """Cancel waiting adjudications whose dispute has ended or whose annotations have changed."""
    is_disputed = exists().where(
        Consensus.frame_id == QueueItem.frame_id, Consensus.task == task, IS_DISPUTED
    )
    has_newer_annotation = exists().where(
        Annotation.frame_id == QueueItem.frame_id,
        Annotation.task == task,
        Annotation.queue_item_id.is_distinct_from(QueueItem.id),
        Annotation.annotated_at > QueueItem.ls_task_created_at,
    )
    outdated_ids = select(QueueItem.id).where(
        QueueItem.task == task,
        QueueItem.is_waiting,
        _IS_DISPUTE_ADJUDICATION,
        ~is_disputed | has_newer_annotation,
    )
    cancel = update(QueueItem).values(state=QueueItemState.CANCELLED)
    for queue_item_id in session.scalars(outdated_ids).all():
        session.execute(cancel.filter_by(id=queue_item_id))


def list_closed_adjudications(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the cancelled queue items and skipped adjudications that still have a task."""
    is_skipped = _IS_DISPUTE_ADJUDICATION & (QueueItem.state == QueueItemState.SKIPPED)
    query = select(QueueItem).where(
        QueueItem.task == task,
        QueueItem.state.in_([QueueItemState.CANCELLED, QueueItemState.SKIPPED]),
        QueueItem.ls_task_id.is_not(None),
        is_skipped | (QueueItem.state == QueueItemState.CANCELLED),
    )
    return session.scalars(query).all()


def has_annotations(session: Session, reader: str) -> bool:
    """Return whether `reader` has made any annotation, in any task."""
    return session.scalar(select(Annotation.id).filter_by(reader=reader).limit(1)) is not None
