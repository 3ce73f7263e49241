"""Which model version has been pushed to Label Studio for each waiting queue item."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from annotator.store.tables import QueueItem
from learners.tasks import Task


def has_items_with_version(session: Session, task: Task, model_version: str) -> bool:
    """Return whether a waiting item holds a prediction of `model_version`."""
    return _has_waiting_item(session, task, QueueItem.model_version == model_version)


def has_items_with_other_version(session: Session, task: Task, model_version: str) -> bool:
    """Return whether a waiting item holds another version's prediction. Unpushed ones hold none."""
    return _has_waiting_item(session, task, QueueItem.model_version != model_version)


def list_outdated_item_ids(
    session: Session, task: Task, model_version: str, max_linked_count: int | None = None
) -> Sequence[int]:
    """Return the ids of the waiting items that lack a prediction of `model_version`, by rank.

    Args:
        max_linked_count: If given, consider only the first this many items that have a task.
    """
    waiting_ids = (
        select(QueueItem.id)
        .where(QueueItem.task == task, QueueItem.is_waiting)
        .order_by(QueueItem.rank)
    )
    query = waiting_ids.where(QueueItem.model_version.is_distinct_from(model_version))
    if max_linked_count is not None:
        first_ids = waiting_ids.where(QueueItem.ls_task_id.is_not(None)).limit(max_linked_count)
        query = query.where(QueueItem.id.in_(first_ids))
    return session.scalars(query).all()


def list_waiting_items_by_id(
    session: Session, queue_item_ids: Collection[int]
) -> Sequence[QueueItem]:
    """Return those of the items that are still waiting, by rank."""
    query = select(QueueItem).where(QueueItem.id.in_(queue_item_ids), QueueItem.is_waiting)
    return session.scalars(query.order_by(QueueItem.rank)).all()


def _has_waiting_item(session: Session, task: Task, condition: ColumnElement[bool]) -> bool:
    query = select(QueueItem.id).where(QueueItem.task == task, QueueItem.is_waiting, condition)
    return session.scalar(query.limit(1)) is not None
