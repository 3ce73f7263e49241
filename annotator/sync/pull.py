"""Pulling annotations from Label Studio tasks into the database. Every step is idempotent."""

import logging
from collections.abc import Iterable

from sqlalchemy.orm import Session

from annotator.active_learning.queue import needs_second_reader
from annotator.store.queries.ls_tasks import (
    get_queue_item,
    link_unknown_task,
    list_linked_queue_items,
    unlink_queue_item,
)
from annotator.store.tables import QueueItem, QueueItemState
from annotator.sync.adjudication import is_abandoned
from annotator.sync.revisions import RevisionRecorder
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskState
from backend.project import LsProject
from learners.tasks import Task

log = logging.getLogger(__name__)


def pull_annotations(
    workspace: WorkspaceContext,
    project: LsProject,
    ls_tasks: Iterable[LsTaskState],
    double_read_fraction: float = 0,
) -> None:
    """Update the database to match `ls_tasks`, in one transaction per task.

    Args:
        double_read_fraction: The fraction of annotated frames that are sent to a second reader.
    """
    task = project.control.task
    for ls_task in ls_tasks:
        with workspace.sessions.begin() as session:
            is_image_replaced = _is_image_replaced(session, task, ls_task)
            queue_item = _resolve_queue_item(session, task, ls_task)
            if queue_item is None:
                log.warning("Label Studio's task %d shows no frame of this workspace", ls_task.id)
                continue
            queue_item.ls_task_created_at = ls_task.created_at
            queue_item.ls_image_url_hash = hash_image_url(workspace, ls_task)
            recorder = RevisionRecorder(workspace, session, project, queue_item)
            reader_count = len(recorder.record_task(ls_task, is_image_replaced=is_image_replaced))
            queue_item.state = _compute_state(
                workspace, session, project, ls_task, queue_item, reader_count
            )
            has_sole_reader = reader_count == queue_item.required_reader_count == 1
            is_double_read = has_sole_reader and needs_second_reader(
                session, queue_item, double_read_fraction
            )
        if is_double_read:
            _request_second_reader(workspace, project, ls_task.id, queue_item.id)


def hash_image_url(workspace: WorkspaceContext, ls_task: LsTaskState) -> str:
    """Return a keyed hash of the task's image URL, whose file name may identify a patient."""
    return workspace.pseudonymize("image url", ls_task.image_url)


def is_task_of(queue_item: QueueItem, ls_task: LsTaskState) -> bool:
    """Return whether `ls_task` is the item's own task, not a later one with the same id."""
    return (
        queue_item.ls_task_id == ls_task.id
        and queue_item.frame.key == ls_task.frame_key
        and queue_item.ls_task_created_at in (None, ls_task.created_at)
        and (ls_task.queue_item_id in (None, queue_item.id) or queue_item.is_discovered)
    )


def _is_image_replaced(session: Session, task: Task, ls_task: LsTaskState) -> bool:
    return ls_task.created_at is not None and any(
        item.ls_task_created_at == ls_task.created_at and item.frame.key != ls_task.frame_key
        for item in list_linked_queue_items(session, task, ls_task.id)
    )


def _resolve_queue_item(session: Session, task: Task, ls_task: LsTaskState) -> QueueItem | None:
    """Return the item of `ls_task`, and unlink the items of earlier tasks that had its id."""
    linked_item = None
    for candidate in list_linked_queue_items(session, task, ls_task.id):
        if linked_item is None and is_task_of(candidate, ls_task):
            linked_item = candidate
        else:
            unlink_queue_item(session, candidate)
    return linked_item or link_unknown_task(
        session, task, ls_task.id, ls_task.frame_key, ls_task.queue_item_id
    )


def _compute_state(
    workspace: WorkspaceContext,
    session: Session,
    project: LsProject,
    ls_task: LsTaskState,
    queue_item: QueueItem,
    reader_count: int,
) -> QueueItemState:
    if reader_count >= queue_item.required_reader_count:
        return QueueItemState.ANNOTATED
    if queue_item.state is QueueItemState.CANCELLED:
        return QueueItemState.CANCELLED
    if reader_count or not any(annotation.is_skipped for annotation in ls_task.annotations):
        return QueueItemState.WAITING
    if queue_item.is_adjudication and not is_abandoned(workspace, session, project, ls_task):
        return QueueItemState.WAITING
    return QueueItemState.SKIPPED


def _request_second_reader(
    workspace: WorkspaceContext, project: LsProject, ls_task_id: int, queue_item_id: int
) -> None:
    project.set_required_reader_count(ls_task_id, 2)
    with workspace.sessions.begin() as session:
        queue_item = get_queue_item(session, queue_item_id)
        queue_item.required_reader_count = 2
        queue_item.state = QueueItemState.WAITING
