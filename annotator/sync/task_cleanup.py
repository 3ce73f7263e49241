"""Detecting what users deleted in Label Studio, and deleting or updating outdated tasks there."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from annotator.active_learning.queue import VALIDATION_REASON
from annotator.store.queries.disputes import list_closed_adjudications
from annotator.store.queries.ls_tasks import (
    clear_task_deletions,
    get_queue_item,
    list_linked_queue_items,
    list_queue_items_to_blind,
    list_removed_frame_keys,
    list_task_links,
    unlink_queue_item,
)
from annotator.store.queries.models import list_served_model_names
from annotator.store.tables import QueueItem, QueueItemState
from annotator.sync.pull import is_task_of
from annotator.sync.task_payload import build_task_payload
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskState
from backend.project import LsProject


def detect_deletions(
    workspace: WorkspaceContext, project: LsProject, *, only_waiting: bool
) -> bool:
    """Unlink the queue items whose task is gone, and mark deleted predictions for another push.

    Returns:
        Whether any task or prediction was deleted.
    """
    with workspace.sessions.begin() as session:
        links = list_task_links(session, project.control.task, only_waiting=only_waiting)
        if not links:
            return False
        summaries = project.summarize_tasks(min(link.ls_task_id for link in links))
        has_deletions = False
        for link in links:
            summary = summaries.get(link.ls_task_id)
            if summary is None or link.ls_task_created_at not in (None, summary.created_at):
                unlink_queue_item(session, get_queue_item(session, link.queue_item_id))
                has_deletions = True
            elif link.model_version and not summary.prediction_count:
                get_queue_item(session, link.queue_item_id).model_version = None
                has_deletions = True
    return has_deletions


def delete_removed_tasks(workspace: WorkspaceContext, project: LsProject) -> None:
    """Delete the tasks of the frames that were removed from the workspace."""
    task = project.control.task
    with workspace.sessions() as session:
        frame_keys = list_removed_frame_keys(session, task)
    if not frame_keys:
        return
    for ls_tasks in project.iter_changed_tasks(None):
        for ls_task in ls_tasks:
            if ls_task.frame_key in frame_keys:
                project.delete_task(ls_task.id)
    with workspace.sessions.begin() as session:
        clear_task_deletions(session, task, frame_keys)


def delete_closed_adjudications(workspace: WorkspaceContext, project: LsProject) -> None:
    """Delete the unannotated tasks of cancelled or abandoned adjudications."""
    with workspace.sessions() as session:
        queue_items = list_closed_adjudications(session, project.control.task)
    for queue_item in queue_items:
        if _delete_if_unannotated(project, queue_item):
            with workspace.sessions.begin() as session:
                unlink_queue_item(session, get_queue_item(session, queue_item.id))


def blind_tasks(workspace: WorkspaceContext, project: LsProject, *, is_managed: bool) -> None:
    """Remove model output from the tasks of frames that have moved to a held-out split.

    In a managed project, an unannotated task is deleted and pushed again, which discards drafts.
    """
    with workspace.sessions() as session:
        item_ids = [item.id for item in list_queue_items_to_blind(session, project.control.task)]
    for item_id in item_ids:
        with workspace.sessions() as session:
            queue_item = get_queue_item(session, item_id)
            _blind_task(workspace, session, project, queue_item, is_managed=is_managed)
            queue_item.needs_blinding = False
            queue_item.model_version = None
            session.commit()


def update_outdated_tasks(
    workspace: WorkspaceContext, project: LsProject, ls_tasks: Sequence[LsTaskState]
) -> None:
    """Rewrite the data of those of `ls_tasks` that lack an image list or were renamed."""
    with workspace.sessions() as session:
        for ls_task in ls_tasks:
            for queue_item in list_linked_queue_items(session, project.control.task, ls_task.id):
                if not ls_task.has_image_list or ls_task.name not in (None, queue_item.frame.name):
                    project.update_task_data(ls_task.id, build_task_payload(workspace, queue_item))


def _blind_task(
    workspace: WorkspaceContext,
    session: Session,
    project: LsProject,
    queue_item: QueueItem,
    *,
    is_managed: bool,
) -> None:
    if queue_item.is_from_dispute:
        return
    model_names = list_served_model_names(session, queue_item.task)
    if is_managed and queue_item.is_adjudication and queue_item.is_waiting:
        queue_item.state = QueueItemState.CANCELLED
    if is_managed and not queue_item.is_discovered:
        queue_item.reason = VALIDATION_REASON
    if queue_item.ls_task_id is None:
        return
    if is_managed and _delete_if_unannotated(project, queue_item):
        queue_item.ls_task_id = None
        queue_item.ls_task_created_at = None
        return
    version_prefixes = tuple(f"{name} (" for name in model_names)
    project.delete_predictions(queue_item.ls_task_id, version_prefixes)
    if is_managed:
        project.update_task_data(queue_item.ls_task_id, build_task_payload(workspace, queue_item))


def _delete_if_unannotated(project: LsProject, queue_item: QueueItem) -> bool:
    """Delete the item's task unless it has an annotation, and return whether the task is gone."""
    ls_task = project.get_task(queue_item.ls_task_id) if queue_item.ls_task_id else None
    if ls_task is None or not is_task_of(queue_item, ls_task):
        return True
    if not all(annotation.is_skipped for annotation in ls_task.annotations):
        return False
    project.delete_task(ls_task.id)
    return True
