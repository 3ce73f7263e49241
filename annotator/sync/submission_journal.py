"""Keeps each submitted annotation on disk until a sync has stored it.

A pull reads Label Studio's present state, so it misses an annotation whose task or project is
deleted first. The webhook writes to this journal, and only the sync writes to the database.
"""

import logging
import time
from collections.abc import Collection
from copy import copy
from datetime import datetime
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy.orm import Session

from annotator.store.queries.ls_tasks import (
    find_unlinked_queue_item,
    list_active_revisions,
    list_linked_queue_items,
    unlink_queue_item,
)
from annotator.store.tables import QueueItem, QueueItemState
from annotator.sync.pull import is_task_of
from annotator.sync.revisions import RevisionRecorder
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskState
from backend.project import LsProject, format_creation_time
from backend.task_state import parse_task
from backend.webhook_events import Submission, WebhookEvent
from learners.files import write_atomically
from learners.tasks import Task

JOURNAL_DIRECTORY_NAME = "submissions"
log = logging.getLogger(__name__)

type TaskIdentity = tuple[int, datetime | None]
"""A Label Studio task's id and creation time."""


class SubmissionJournal:
    """One file for each Submit or Update in the project of `task`, in order of name."""

    def __init__(self, workspace: WorkspaceContext, task: Task) -> None:
        self._workspace = workspace
        self._task = task
        self._directory = workspace.directory / JOURNAL_DIRECTORY_NAME / task

    def apply_event(self, event: WebhookEvent) -> None:
        """Add the annotation that `event` carries, or drop the ones that it reports as deleted."""
        if event.action == "ANNOTATIONS_DELETED":
            for annotation in event.annotations:
                for path in self._directory.glob(f"*-{annotation.id}.json"):
                    path.unlink(missing_ok=True)
        elif submission := event.to_submission():
            path = self._directory / f"{time.time_ns()}-{submission.annotation_id}.json"
            with write_atomically(path) as partial_path:
                partial_path.write_text(submission.model_dump_json())

    def list_entries(self) -> list[Path]:
        """Return the entries, oldest first. Call it before the pull that they are checked with."""
        return sorted(self._directory.glob("*.json"))

    def replay_entry(
        self, path: Path, project: LsProject, pulled_tasks: Collection[TaskIdentity]
    ) -> None:
        """Store the annotation in `path` unless its task is in `pulled_tasks`; delete the file."""
        try:
            submission = Submission.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return
        except ValidationError:
            log.warning("The journal entry %s is damaged, and is dropped", path.name)
        else:
            ls_task = parse_task(submission.task, "", project.client.get_user_email)
            if (ls_task.id, ls_task.created_at) not in pulled_tasks:
                self._record_submission(submission, ls_task, project)
        path.unlink(missing_ok=True)

    def _record_submission(
        self, submission: Submission, ls_task: LsTaskState, project: LsProject
    ) -> None:
        current_task = project.get_task(ls_task.id)
        is_deleted = current_task is None or current_task.created_at != ls_task.created_at
        # An annotation's source names its own project, which may have been deleted and replaced.
        project = copy(project)
        project.id = submission.project_id
        project.created_at = format_creation_time(submission.project_created_at)
        with self._workspace.sessions.begin() as session:
            if (queue_item := self._find_queue_item(session, ls_task)) is None:
                return
            recorder = RevisionRecorder(self._workspace, session, project, queue_item)
            recorder.record_newer_annotation(ls_task)
            if is_deleted and queue_item.ls_task_id is not None:
                unlink_queue_item(session, queue_item)
            elif is_deleted and list_active_revisions(session, queue_item):
                queue_item.state = QueueItemState.ANNOTATED
                queue_item.required_reader_count = 1

    def _find_queue_item(self, session: Session, ls_task: LsTaskState) -> QueueItem | None:
        """Return None if the frame has been removed from the workspace."""
        for queue_item in list_linked_queue_items(session, self._task, ls_task.id):
            if is_task_of(queue_item, ls_task):
                return queue_item
        return find_unlinked_queue_item(
            session, self._task, ls_task.queue_item_id, ls_task.frame_key
        )
