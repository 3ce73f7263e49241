"""Queries on the annotation queue: its waiting items and their ranks."""

from collections.abc import Sequence

from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import IS_ACTIVE
from annotator.store.tables import Annotation, QueueItem, QueueItemState
from learners.tasks import Task


def list_waiting_items(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the items that wait for an annotation, in rank order."""
    return session.scalars(_select_waiting_items(task).order_by(QueueItem.rank)).all()


def list_unannotated_items(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the items that wait for their first annotation."""
    return session.scalars(_select_unannotated_items(task)).all()


def count_unannotated_items(session: Session, task: Task) -> int:
    """Return the number of items that wait for their first annotation."""
    query = select(func.count()).select_from(_select_unannotated_items(task).subquery())
    return session.scalar(query) or 0


def has_waiting_adjudication(session: Session, task: Task, frame_id: int) -> bool:
    """Return whether the frame is already queued for adjudication."""
    query = _select_waiting_items(task).filter_by(frame_id=frame_id, is_adjudication=True)
    return session.scalar(query) is not None


def get_last_rank(session: Session, task: Task) -> int:
    """Return the highest rank of any item of `task`, or 0 if it has none."""
    return session.scalar(select(func.max(QueueItem.rank)).filter_by(task=task)) or 0


def set_item_rank(session: Session, queue_item_id: int, rank: int, reason: str) -> None:
    """Move an item to `rank`, and replace the `reason` that its reader is shown."""
    session.execute(update(QueueItem).filter_by(id=queue_item_id).values(rank=rank, reason=reason))


def has_several_queue_readers(session: Session) -> bool:
    """Return whether at least two readers have an active annotation of a queue item."""
    query = select(Annotation.reader).where(IS_ACTIVE, Annotation.queue_item_id.is_not(None))
    return len(session.scalars(query.distinct().limit(2)).all()) > 1


def _select_waiting_items(task: Task) -> Select[QueueItem]:
    return select(QueueItem).filter_by(task=task, state=QueueItemState.WAITING)


def _select_unannotated_items(task: Task) -> Select[QueueItem]:
    return _select_waiting_items(task).filter_by(required_reader_count=1, is_adjudication=False)
