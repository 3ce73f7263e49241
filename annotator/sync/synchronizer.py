"""The synchronization cycle of one task's project, and its implementation for a managed project."""

import operator
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, override

from annotator.active_learning.queue import refill_queue, requeue_disputes, rerank_queue
from annotator.store.queries.label_mapping import get_label_mapping
from annotator.store.queries.ls_tasks import reset_task_links
from annotator.store.queries.project_links import find_project_link, link_project, needs_repair
from annotator.store.queries.structures import list_labels
from annotator.sync import push, task_cleanup
from annotator.sync.pull import pull_annotations
from annotator.sync.repair import repair_project
from annotator.sync.submission_journal import SubmissionJournal, TaskIdentity
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.label_config.rendering import render_label_config
from backend.label_mapping import LabelMapping
from backend.managed_project import connect_project, create_project, update_label_config
from backend.messages import LsTaskState
from backend.project import LsProject
from backend.server import LOOPBACK
from learners.tasks import Task

# Label Studio timestamps a submit when it begins, and may then wait this long for its database.
PULL_OVERLAP = timedelta(seconds=15)
FULL_SYNC_INTERVAL_S = 3600
DELETION_CHECK_INTERVAL_S = 60


class ProjectSynchronizer(ABC):
    """Keeps the database and one task's Label Studio project consistent."""

    is_managed: ClassVar[bool] = False

    def __init__(self, workspace: WorkspaceContext, client: LabelStudioClient, task: Task) -> None:
        self.workspace = workspace
        self.client = client
        self.task = task
        self.reset()

    @cached_property
    def project(self) -> LsProject:
        return self._open_project()

    def reset(self) -> None:
        """Make the next cycle reopen the project and compare every task. Call it after an error."""
        self._invalidate_project()
        self._last_pull_at: datetime | None = None
        self._last_full_sync_s = time.monotonic()
        self._last_deletion_check_s = time.monotonic()
        self._task_and_prediction_counts: tuple[int, int] | None = None

    def synchronize_project(self) -> None:
        """Pull annotations, then push the queue.

        Pulling first recovers the tasks that were created just before a crash.
        """
        self.pull_changes()
        self._detect_deletions()
        task_cleanup.blind_tasks(self.workspace, self.project, is_managed=self.is_managed)
        self._push_queue()
        self._task_and_prediction_counts = self.project.count_tasks_and_predictions()

    def pull_changes(self) -> None:
        """Pull the tasks that changed since the last pull, or all tasks after a reset."""
        if time.monotonic() - self._last_full_sync_s > FULL_SYNC_INTERVAL_S:
            self.reset()
        started_at = self.client.get_server_time()
        workspace, project = self.workspace, self.project
        if self.is_managed:
            task_cleanup.delete_removed_tasks(workspace, project)
        journal = SubmissionJournal(workspace, self.task)
        journal_entries = journal.list_entries()
        pulled_tasks = self._pull_changed_tasks()
        for path in journal_entries:
            journal.replay_entry(path, project, pulled_tasks)
        self._last_pull_at = started_at

    def _pull_changed_tasks(self) -> set[TaskIdentity]:
        workspace, project = self.workspace, self.project
        since = self._last_pull_at - PULL_OVERLAP if self._last_pull_at else None
        batches = project.iter_changed_tasks(since)
        if since is None and self._needs_repair():
            ls_tasks = [ls_task for batch in batches for ls_task in batch]
            identified = self._identify_frames(ls_tasks)
            repair_project(workspace, project, ls_tasks, identified, is_managed=self.is_managed)
            self._pull_tasks(identified)
            return {(ls_task.id, ls_task.created_at) for ls_task in ls_tasks}
        pulled_tasks: set[TaskIdentity] = set()
        for batch in batches:
            self._pull_tasks(self._identify_frames(batch))
            pulled_tasks.update((ls_task.id, ls_task.created_at) for ls_task in batch)
        return pulled_tasks

    def _invalidate_project(self) -> None:
        vars(self).pop("project", None)

    def _needs_repair(self) -> bool:
        with self.workspace.sessions() as session:
            return needs_repair(session, self.task)

    def _detect_deletions(self) -> None:
        """Check every task when a count has fallen, and the waiting ones at intervals."""
        counts = self.project.count_tasks_and_predictions()
        previous = self._task_and_prediction_counts
        check_all = previous is None or any(map(operator.lt, counts, previous, strict=True))
        is_due = time.monotonic() - self._last_deletion_check_s > DELETION_CHECK_INTERVAL_S
        if not (check_all or is_due):
            return
        if task_cleanup.detect_deletions(self.workspace, self.project, only_waiting=not check_all):
            # A bulk deletion can also remove the project's view and model version.
            self._invalidate_project()
        self._last_deletion_check_s = time.monotonic()

    def _identify_frames(self, ls_tasks: Sequence[LsTaskState]) -> Sequence[LsTaskState]:
        """Return the tasks that can be pulled, with their `frame_key` set."""
        return ls_tasks

    @abstractmethod
    def _open_project(self) -> LsProject:
        """Return the project, after storing its link in the database."""

    @abstractmethod
    def _pull_tasks(self, ls_tasks: Sequence[LsTaskState]) -> None:
        """Store the annotations of `ls_tasks`, whose frames have been identified."""

    @abstractmethod
    def _push_queue(self) -> None:
        """Push the waiting queue items and their predictions."""


class ManagedProjectSynchronizer(ProjectSynchronizer):
    """Creates, fills and orders its own project, and recreates it from the database if lost."""

    is_managed = True

    @override
    def _open_project(self) -> LsProject:
        workspace = self.workspace
        with workspace.sessions() as session:
            link = find_project_link(session, self.task)
            label_mapping = get_label_mapping(session)
        project = link and LsProject.find(
            self.client, link.ls_project_id, self.task, label_mapping, link.created_at
        )
        project = project or self._create_project(label_mapping)
        backend_url = f"http://{LOOPBACK}:{workspace.settings.backend_port}"
        connect_project(project, backend_url, workspace.secrets.backend, workspace.images_directory)
        return project

    def _create_project(self, label_mapping: LabelMapping) -> LsProject:
        project = create_project(self.client, self.task, self._render_config(), label_mapping)
        with self.workspace.sessions.begin() as session:
            link_project(session, self.task, project.id, project.created_at)
            reset_task_links(session, self.task)
        return project

    def _render_config(self) -> str:
        with self.workspace.sessions() as session:
            labels = list_labels(session, self.task)
        return render_label_config(self.task, labels, self.workspace.settings.lesion_attributes)

    @override
    def _pull_tasks(self, ls_tasks: Sequence[LsTaskState]) -> None:
        pull_annotations(self.workspace, self.project, ls_tasks, self.workspace.settings.read_twice)
        task_cleanup.update_outdated_tasks(self.workspace, self.project, ls_tasks)

    @override
    def _push_queue(self) -> None:
        workspace, project, task = self.workspace, self.project, self.task
        # The first pull has given every task the data that the current config needs.
        update_label_config(project, self._render_config())
        with workspace.sessions.begin() as session:
            requeue_disputes(session, task)
        task_cleanup.delete_closed_adjudications(workspace, project)
        if push.has_outdated_predictions(workspace, task):
            rerank_queue(workspace, task)
        refill_queue(workspace, task)
        push.push_predictions(workspace, project)
        push.select_model_version(workspace, project)
        push.restore_annotated_tasks(workspace, project)
