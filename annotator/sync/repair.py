"""A one-time repair of annotations that 0.3.0 stored on the wrong frame or under the wrong reader.

0.3.0 identified a task by its id alone. When Label Studio reused the id of a deleted task, the old
queue item's annotations were withdrawn, and the new task's annotations were stored on the old
frame. Each revision belongs to the task that had the id at the time. Where that is unknown, the
annotation is withheld. The repair only adds revisions.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy.orm import Session

from annotator.active_learning.queue import requeue_frame
from annotator.imaging.records import Split
from annotator.prediction.suggester import add_measurement
from annotator.store.queries import history
from annotator.store.queries.annotations import (
    copy_annotation,
    record_annotation,
    update_consensus,
    withdraw_annotation,
)
from annotator.store.queries.ls_tasks import list_revisions, unlink_queue_item
from annotator.store.queries.project_links import mark_repaired
from annotator.store.tables import Annotation, QueueItem, QueueItemState
from annotator.sync.pull import is_task_of
from annotator.sync.revisions import EDIT_SUFFIX, format_task_source
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskState
from backend.project import LsProject
from backend.task_state import MAX_SAVE_DURATION

UNKNOWN_FRAME_REASON = "Label Studio reused its task id, so it may have been made on another frame"
REQUEUE_REASON = "its earlier reading may have been made on another frame"
MIN_TIME, MAX_TIME = datetime.min, datetime.max  # noqa: DTZ901 (stored times are naive UTC)
log = logging.getLogger(__name__)

# Queue items, each with the time from which its task had a given id.
Timeline = Sequence[tuple[QueueItem, datetime]]


def repair_project(
    workspace: WorkspaceContext,
    project: LsProject,
    ls_tasks: Sequence[LsTaskState],
    identified_tasks: Sequence[LsTaskState],
    *,
    is_managed: bool,
) -> None:
    """Repair the project's annotations in one transaction.

    Args:
        ls_tasks: Every task of the project.
        identified_tasks: Those whose frame is known, with `frame_key` set.
        is_managed: Whether the workspace creates the project's tasks, so has an item for each.
    """
    task = project.control.task
    live_tasks = {ls_task.id: ls_task for ls_task in identified_tasks}
    unidentified_ids = {ls_task.id for ls_task in ls_tasks} - live_tasks.keys()
    with workspace.sessions.begin() as session:
        queue_items = history.list_queue_items(session, task)
        repairer = _TaskIdRepairer(workspace, session, _list_lost_items(queue_items), is_managed)
        for ls_task_id, group in _group_by_task_id(session, project, queue_items).items():
            if ls_task_id in unidentified_ids:
                continue
            live_task = live_tasks.get(ls_task_id)
            owner = repairer.find_owner(group, live_task) if live_task else None
            repairer.repair_deleted_tasks([item for item in group if item is not owner], live_task)
            if live_task and owner:
                _repair_authors(session, project, owner, live_task)
        _cancel_unblinded_items(queue_items)
        for frame in history.list_frames_with_several_annotations(session, task):
            update_consensus(session, task, frame)
        mark_repaired(session, task)
    if repairer.repaired_count or repairer.withheld_count:
        log.warning(
            "Label Studio had reused task ids: %d readings were repaired, and %d could not be; "
            "`annotator audit` lists those",
            repairer.repaired_count,
            repairer.withheld_count,
        )


def _cancel_unblinded_items(queue_items: Sequence[QueueItem]) -> None:
    """Cancel the held-out frames that an audit queued, whose note reveals the model's output."""
    for item in queue_items:
        is_annotated = item.state is QueueItemState.ANNOTATED
        if item.is_from_audit and not is_annotated and item.frame.split is not Split.TRAIN:
            item.state = QueueItemState.CANCELLED


def _list_lost_items(queue_items: Sequence[QueueItem]) -> list[QueueItem]:
    """Return the items whose deleted task's id 0.3.0 did not keep."""
    return [
        item
        for item in queue_items
        if item.ls_task_id is None and item.model_version and item.state is QueueItemState.SKIPPED
    ]


def _group_by_task_id(
    session: Session, project: LsProject, queue_items: Sequence[QueueItem]
) -> dict[int, list[QueueItem]]:
    source_pattern = rf"{project.id}\.{re.escape(project.created_at)}/(\d+)/"
    groups = defaultdict(list)
    for item in queue_items:
        if item.ls_task_id is not None:
            groups[item.ls_task_id].append(item)
            continue
        revisions = list_revisions(session, item)
        if revisions and (match := re.match(source_pattern, revisions[-1].source)):
            groups[int(match[1])].append(item)
    return groups


def _repair_authors(
    session: Session, project: LsProject, queue_item: QueueItem, ls_task: LsTaskState
) -> None:
    """Attribute a change that one person made to another's annotation to the person who made it."""
    revisions = list_revisions(session, queue_item)
    for ls_annotation in ls_task.annotations:
        source = f"{format_task_source(project, ls_task.id)}{ls_annotation.id}"
        source_revisions = [revision for revision in revisions if revision.source == source]
        if not source_revisions or ls_annotation.editor in (None, ls_annotation.reader):
            continue
        first, last = source_revisions[0], source_revisions[-1]
        if last.is_withdrawn or last.annotated_at != ls_annotation.updated_at:
            continue
        if first.annotated_at - ls_annotation.created_at <= MAX_SAVE_DURATION:
            record_annotation(session, copy_annotation(first))
        else:
            withdraw_annotation(session, last)
        edit = copy_annotation(
            last, source=source + EDIT_SUFFIX, reader=ls_annotation.editor, is_adjudication=True
        )
        record_annotation(session, edit)


def _filter_before(revisions: Sequence[Annotation], end: datetime) -> list[Annotation]:
    return [revision for revision in revisions if revision.annotated_at < end]


@dataclass
class _TaskIdRepairer:
    """Reassigns revisions among the queue items whose tasks had the same id in turn."""

    workspace: WorkspaceContext
    session: Session
    lost_items: Sequence[QueueItem]
    is_managed: bool
    repaired_count: int = 0
    withheld_count: int = 0

    def find_owner(
        self, queue_items: Sequence[QueueItem], ls_task: LsTaskState
    ) -> QueueItem | None:
        """Return the item that `ls_task` belongs to."""
        created_at = ls_task.created_at or MIN_TIME
        for item in queue_items:
            # An external project may import the same image again, as a new task with the same id.
            if is_task_of(item, ls_task) and (
                self.is_managed
                or not _filter_before(list_revisions(self.session, item), created_at)
            ):
                return item
        return None

    def repair_deleted_tasks(
        self, queue_items: Sequence[QueueItem], live_task: LsTaskState | None
    ) -> None:
        """Repair and unlink `queue_items`, whose tasks had one id in turn before `live_task`."""
        end = (live_task and live_task.created_at) or MAX_TIME
        # Loaded first, because repairing an item adds revisions to its successors.
        histories = [list_revisions(self.session, item) for item in queue_items]
        for index, (item, revisions) in enumerate(zip(queue_items, histories, strict=True)):
            self._repair_item(item, revisions, queue_items[index + 1 :], end)
        for item in queue_items:
            unlink_queue_item(self.session, item)

    def _repair_item(
        self,
        queue_item: QueueItem,
        revisions: Sequence[Annotation],
        successors: Sequence[QueueItem],
        end: datetime,
    ) -> None:
        successor_timeline = [
            (successor, start)
            for successor in successors
            if (start := history.get_publication_time(self.session, successor))
        ]
        earlier_revisions = _filter_before(revisions, end)
        if len(successor_timeline) == len(successors):
            own_end = min((start for _, start in successor_timeline), default=end)
            own_revisions = _filter_before(earlier_revisions, own_end)
            ambiguous_sources = self._find_ambiguous_sources(queue_item, own_revisions)
        else:
            ambiguous_sources = {revision.source for revision in earlier_revisions}
        timeline = [(queue_item, MIN_TIME), *successor_timeline]
        current_by_source = {revision.source: revision for revision in revisions}
        for source, current in current_by_source.items():
            if source in ambiguous_sources:
                self._withhold_annotation(current, queue_item)
            else:
                versions = [version for version in earlier_revisions if version.source == source]
                self._distribute_revisions(current, versions, timeline)

    def _find_ambiguous_sources(
        self, queue_item: QueueItem, revisions: Sequence[Annotation]
    ) -> set[str]:
        """Return the sources that may have been affected by a task whose id was not kept.

        Such a task shows as a withdrawal, or as regions that were served for another frame.
        """
        lost_successors = [item for item in self.lost_items if item.id > queue_item.id]
        if not revisions or (self.is_managed and not lost_successors):
            return set()
        has_withdrawal = any(revision.is_withdrawn for revision in revisions)
        foreign_region_ids = {
            region_id
            for item in lost_successors
            if item.frame_id != queue_item.frame_id
            for region_id in history.list_served_region_ids(self.session, item)
        }
        return {
            revision.source
            for revision in revisions
            if has_withdrawal or revision.regions.keys() & foreign_region_ids
        }

    def _distribute_revisions(
        self, current: Annotation, revisions: Sequence[Annotation], timeline: Timeline
    ) -> None:
        """Give each item of `timeline` the last of `revisions` from the time that it had the id."""
        last_revisions = {}
        for revision in revisions:
            owners = [item for item, start in timeline if start <= revision.annotated_at]
            last_revisions[owners[-1]] = revision
        first_item, _ = timeline[0]
        own_revision = last_revisions.pop(first_item, None)
        if own_revision is None or own_revision.is_withdrawn:
            if not current.is_withdrawn:
                withdraw_annotation(self.session, current)
                self.repaired_count += 1
        elif own_revision is not current:
            record_annotation(self.session, copy_annotation(own_revision))
            self.repaired_count += 1
        for successor, revision in last_revisions.items():
            if not revision.is_withdrawn:
                self._move_annotation(revision, successor)

    def _move_annotation(self, annotation: Annotation, queue_item: QueueItem) -> None:
        moved = copy_annotation(
            annotation,
            frame_id=queue_item.frame_id,
            queue_item_id=queue_item.id,
            source=f"{annotation.source}@{queue_item.id}",
            is_adjudication=queue_item.is_adjudication,
            prediction_id=None,
            outcomes={},
        )
        if annotation.frame.size_hw != queue_item.frame.size_hw:
            self._withhold_annotation(moved, queue_item)
            return
        image = self.workspace.read_model_input(queue_item.frame)
        moved.regions = {
            region_id: add_measurement(image, replace(region, segment=None))
            for region_id, region in annotation.regions.items()
        }
        record_annotation(self.session, moved)

    def _withhold_annotation(self, annotation: Annotation, queue_item: QueueItem) -> None:
        withheld = copy_annotation(
            annotation, regions={}, is_withdrawn=False, withheld_reasons=[UNKNOWN_FRAME_REASON]
        )
        record_annotation(self.session, withheld)
        self.withheld_count += 1
        if self.is_managed:
            requeue_frame(self.session, queue_item.task, queue_item.frame_id, REQUEUE_REASON)
