"""Pushing the queue and its predictions to Label Studio. Every step can be rerun after a crash."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

from sqlalchemy.orm import Session

from annotator.store.queries.ls_tasks import (
    get_queue_item,
    link_queue_item,
    list_active_revisions,
    list_queue_items_to_restore,
)
from annotator.store.queries.model_versions import (
    has_items_with_other_version,
    has_items_with_version,
    list_outdated_item_ids,
    list_waiting_items_by_id,
)
from annotator.store.tables import QueueItem
from annotator.sync.adjudication import list_excluded_readers
from annotator.sync.cine_frames import get_image_index
from annotator.sync.predictions import (
    build_prediction_payload,
    get_model_version,
    serve_adjudication_prediction,
    serve_model_predictions,
)
from annotator.sync.push_limit import limit_new_cines
from annotator.sync.revisions import EDIT_SUFFIX, get_base_source
from annotator.sync.task_payload import build_task_payload
from annotator.workspace import WorkspaceContext
from backend.messages import PredictionPayload
from backend.project import LsProject
from learners.tasks import Task

PUSH_BATCH_SIZE = 50


def has_outdated_predictions(workspace: WorkspaceContext, task: Task) -> bool:
    """Return whether the queue holds predictions of a model that is no longer served."""
    with workspace.sessions() as session:
        return has_items_with_other_version(session, task, get_model_version(session, task))


def push_predictions(
    workspace: WorkspaceContext, project: LsProject, max_linked_count: int | None = None
) -> None:
    """Give each waiting queue item a Label Studio task with the served model's prediction.

    New tasks past the limit of `limit_new_cines` are left to the next call.

    Args:
        max_linked_count: If given, create no task, and update only the first this many tasks.
    """
    task = project.control.task
    with workspace.sessions() as session:
        model_version = get_model_version(session, task)
        outdated_ids = list_outdated_item_ids(session, task, model_version, max_linked_count)
        outdated_items = list_waiting_items_by_id(session, outdated_ids)
        item_ids = [item.id for item in limit_new_cines(outdated_items)]
    for batch in batched(item_ids, PUSH_BATCH_SIZE, strict=False):
        # Loaded per batch, because a new task may take over the id of a deleted one.
        with workspace.sessions() as session:
            queue_items = list_waiting_items_by_id(session, batch)
        _push_batch(workspace, project, queue_items, model_version)


def select_model_version(workspace: WorkspaceContext, project: LsProject) -> None:
    """Make the project pre-fill annotations from the served model's predictions."""
    task = project.control.task
    with workspace.sessions() as session:
        version = get_model_version(session, task)
        # Label Studio accepts only a version of which it holds a prediction.
        if project.model_version != version and has_items_with_version(session, task, version):
            project.set_model_version(version)


def restore_annotated_tasks(workspace: WorkspaceContext, project: LsProject) -> None:
    """Recreate the annotated tasks of a lost project in `project`, with their annotations."""
    with workspace.sessions() as session:
        queue_items = list_queue_items_to_restore(session, project.control.task)
    for batch in batched(queue_items, PUSH_BATCH_SIZE, strict=False):
        with workspace.sessions() as session:
            ls_tasks = [
                (build_task_payload(workspace, item), _build_annotation_payloads(session, item))
                for item in batch
            ]
        ls_task_ids = project.restore_tasks(ls_tasks)
        with workspace.sessions.begin() as session:
            _link_tasks(session, batch, ls_task_ids)


def _build_annotation_payloads(
    session: Session, queue_item: QueueItem
) -> dict[int, PredictionPayload]:
    """Return the latest content of each of the item's annotations, on all the frames it marks.

    The keys are the ids of the rows for the item's own frame.
    """
    task_frame = queue_item.frame
    by_source = {
        annotation.source: annotation for annotation in list_active_revisions(session, queue_item)
    }
    latest = [row for source, row in by_source.items() if source + EDIT_SUFFIX not in by_source]
    payloads = {}
    for own_row in (row for row in latest if row.frame_id == task_frame.id):
        base_source = get_base_source(own_row.source)
        rows = [row for row in latest if get_base_source(row.source) == base_source]
        regions = {key: region for row in rows for key, region in row.regions.items()}
        image_indices = {
            key: get_image_index(task_frame, row.frame.frame_index)
            for row in rows
            for key in row.regions
        }
        payload = build_prediction_payload(task_frame, regions)
        payloads[own_row.id] = replace(payload, image_indices=image_indices)
    return payloads


def _push_batch(
    workspace: WorkspaceContext,
    project: LsProject,
    queue_items: Sequence[QueueItem],
    model_version: str,
) -> None:
    predictions = _serve_predictions(workspace, project.control.task, queue_items)
    updates = {item.ls_task_id: predictions[item.id] for item in queue_items if item.ls_task_id}
    if updates:
        project.create_predictions(updates, model_version)
    new_items = [item for item in queue_items if item.ls_task_id is None]
    new_tasks = []
    for item in new_items:
        excluded_readers = list_excluded_readers(workspace, project, item)
        payload = replace(build_task_payload(workspace, item), excluded_readers=excluded_readers)
        new_tasks.append((payload, predictions[item.id]))
    ls_task_ids = project.create_tasks(new_tasks, model_version) if new_tasks else []
    with workspace.sessions.begin() as session:
        for item in queue_items:
            get_queue_item(session, item.id).model_version = model_version
        _link_tasks(session, new_items, ls_task_ids)


def _link_tasks(
    session: Session, queue_items: Sequence[QueueItem], ls_task_ids: Sequence[int]
) -> None:
    for item, ls_task_id in zip(queue_items, ls_task_ids, strict=True):
        link_queue_item(session, get_queue_item(session, item.id), ls_task_id)


def _serve_predictions(
    workspace: WorkspaceContext, task: Task, queue_items: Sequence[QueueItem]
) -> dict[int, PredictionPayload]:
    """Return each item's prediction with its rank, by item id."""
    frames = [item.frame for item in queue_items if not item.is_adjudication]
    model_predictions = iter(serve_model_predictions(workspace, task, frames))
    predictions = {}
    for item in queue_items:
        if item.is_adjudication:
            prediction = serve_adjudication_prediction(workspace, task, item.frame)
        else:
            prediction = next(model_predictions)
        predictions[item.id] = replace(prediction, rank=item.rank)
    return predictions
