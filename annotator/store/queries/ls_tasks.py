"""The links between queue items and Label Studio tasks, and pending changes to those tasks."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import IS_ACTIVE
from annotator.store.queries.batching import batch_parameters
from annotator.store.tables import (
    DISCOVERED_REASON,
    Annotation,
    Frame,
    QueueItem,
    QueueItemState,
    TaskDeletion,
)
from learners.tasks import Task


class TaskLink(NamedTuple):
    """The columns of a queue item that describe its Label Studio task."""

    queue_item_id: int
    ls_task_id: int
    ls_task_created_at: datetime | None
    model_version: str | None


def get_queue_item(session: Session, queue_item_id: int) -> QueueItem:
    return session.get_one(QueueItem, queue_item_id)


def list_linked_queue_items(session: Session, task: Task, ls_task_id: int) -> Sequence[QueueItem]:
    """Return the items linked to `ls_task_id`. Version 0.3.0 may have stored more than one."""
    return session.scalars(select(QueueItem).filter_by(task=task, ls_task_id=ls_task_id)).all()


def list_task_links(session: Session, task: Task, *, only_waiting: bool) -> list[TaskLink]:
    """Return a link for each queue item that has a Label Studio task."""
    query = select(
        QueueItem.id, QueueItem.ls_task_id, QueueItem.ls_task_created_at, QueueItem.model_version
    ).where(QueueItem.task == task, QueueItem.ls_task_id.is_not(None))
    if only_waiting:
        query = query.where(QueueItem.is_waiting)
    return [TaskLink._make(row) for row in session.execute(query)]


def link_queue_item(session: Session, queue_item: QueueItem, ls_task_id: int) -> None:
    """Link `queue_item` to a task. Any other item with that id had a task that was deleted."""
    for other_item in list_linked_queue_items(session, queue_item.task, ls_task_id):
        if other_item is not queue_item:
            unlink_queue_item(session, other_item)
    queue_item.ls_task_id = ls_task_id


def link_unknown_task(
    session: Session, task: Task, ls_task_id: int, frame_key: str | None, queue_item_id: int | None
) -> QueueItem | None:
    """Link a Label Studio task that no queue item refers to.

    A task that was pushed just before a crash names its item in `queue_item_id`. Any other task
    was created by a user, and gets a new item.

    Returns:
        The linked item, or None if no frame has `frame_key`.
    """
    frame = session.scalar(select(Frame).where(Frame.key == frame_key))
    if frame is None:
        return None
    unlinked = select(QueueItem).filter_by(
        id=queue_item_id, task=task, frame_id=frame.id, ls_task_id=None, ls_task_deleted=False
    )
    queue_item = session.scalar(unlinked)
    if queue_item is None:
        queue_item = QueueItem(task=task, frame=frame, rank=ls_task_id, reason=DISCOVERED_REASON)
        session.add(queue_item)
    queue_item.ls_task_id = ls_task_id
    session.flush()
    return queue_item


def find_unlinked_queue_item(
    session: Session, task: Task, queue_item_id: int | None, frame_key: str | None
) -> QueueItem | None:
    """Return the item `queue_item_id` if it has no Label Studio task and shows `frame_key`."""
    query = select(QueueItem).filter_by(id=queue_item_id, task=task, ls_task_id=None)
    return session.scalar(query.join(Frame).where(Frame.key == frame_key))


def unlink_queue_item(session: Session, queue_item: QueueItem) -> None:
    """Record that the item's task was deleted. Its annotations remain; with none, it is skipped."""
    queue_item.ls_task_id = None
    queue_item.ls_task_created_at = None
    queue_item.ls_task_deleted = True
    if list_active_revisions(session, queue_item):
        queue_item.state = QueueItemState.ANNOTATED
        queue_item.required_reader_count = 1
    elif queue_item.state is not QueueItemState.CANCELLED:
        queue_item.state = QueueItemState.SKIPPED


def reset_task_links(session: Session, task: Task) -> None:
    """Unlink every item after its project was lost. No item waits for a second reader any more."""
    update_items = update(QueueItem).filter_by(task=task)
    half_annotated = update_items.filter_by(required_reader_count=2, state=QueueItemState.WAITING)
    session.execute(half_annotated.values(state=QueueItemState.ANNOTATED, required_reader_count=1))
    session.execute(
        update_items.values(
            ls_task_id=None, model_version=None, ls_task_created_at=None, ls_task_deleted=False
        )
    )


def list_queue_items_to_restore(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the annotated items whose task was lost with its project, by rank."""
    query = select(QueueItem).filter_by(
        task=task, state=QueueItemState.ANNOTATED, ls_task_id=None, ls_task_deleted=False
    )
    return session.scalars(query.order_by(QueueItem.rank)).all()


def list_revisions(session: Session, queue_item: QueueItem) -> Sequence[Annotation]:
    """Return every revision of the item's annotations, oldest first."""
    query = select(Annotation).filter_by(queue_item_id=queue_item.id)
    return session.scalars(query.order_by(Annotation.id)).all()


def list_active_revisions(session: Session, queue_item: QueueItem) -> Sequence[Annotation]:
    """Return the item's current annotations that are not withdrawn, oldest first."""
    query = select(Annotation).where(Annotation.queue_item_id == queue_item.id, IS_ACTIVE)
    return session.scalars(query.order_by(Annotation.id)).all()


def schedule_task_deletion(session: Session, frames: Iterable[Frame]) -> None:
    """Have the next sync delete the tasks that show or mark `frames`, before their items go.

    What such a task marked on other frames of its cine remains, without its queue item.
    """
    queued = select(QueueItem.task, Frame.key).join(Frame).distinct()
    for batch in batch_parameters(frame.id for frame in frames):
        marking_ids = select(Annotation.queue_item_id).where(Annotation.frame_id.in_(batch))
        rows = set(session.execute(queued.where(QueueItem.frame_id.in_(batch))))
        rows.update(session.execute(queued.where(QueueItem.id.in_(marking_ids))))
        session.add_all(TaskDeletion(task=task, frame_key=key) for task, key in rows)
        item_ids = select(QueueItem.id).where(QueueItem.frame_id.in_(batch))
        session.execute(
            update(Annotation)
            .where(Annotation.queue_item_id.in_(item_ids))
            .values(queue_item_id=None)
        )


def list_removed_frame_keys(session: Session, task: Task) -> set[str]:
    """Return the keys of the frames whose tasks are scheduled for deletion."""
    return set(session.scalars(select(TaskDeletion.frame_key).filter_by(task=task)))


def clear_task_deletions(session: Session, task: Task, frame_keys: Iterable[str]) -> None:
    """Record that the tasks of the frames with `frame_keys` have been deleted."""
    for batch in batch_parameters(frame_keys):
        session.execute(
            delete(TaskDeletion).where(TaskDeletion.task == task, TaskDeletion.frame_key.in_(batch))
        )


def schedule_prediction_removal(session: Session, frame_ids: Iterable[int]) -> None:
    """Have the next sync remove predictions and drafts from the tasks of these frames."""
    for batch in batch_parameters(frame_ids):
        session.execute(
            update(QueueItem).where(QueueItem.frame_id.in_(batch)).values(needs_blinding=True)
        )


def list_queue_items_to_blind(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the items that `schedule_prediction_removal` has marked."""
    return session.scalars(select(QueueItem).filter_by(task=task, needs_blinding=True)).all()
