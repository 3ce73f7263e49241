"""The synchronizer for a project on an existing Label Studio, whose settings it leaves alone."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from http import HTTPStatus
from typing import override

from sqlalchemy.orm import Session

from annotator.imaging.images import read_image_bytes
from annotator.ingestion.frames import FrameIngester, compute_frame_key
from annotator.store.queries.label_mapping import get_label_mapping
from annotator.store.queries.ls_tasks import list_linked_queue_items, list_removed_frame_keys
from annotator.store.queries.project_links import (
    find_project_task,
    link_project,
    list_project_links,
)
from annotator.sync.pull import hash_image_url, pull_annotations
from annotator.sync.push import push_predictions, select_model_version
from annotator.sync.synchronizer import ProjectSynchronizer
from annotator.workspace import ExternalProjectConfig, WorkspaceContext
from backend.client import LabelStudioClient, LabelStudioError
from backend.messages import LsTaskState
from backend.project import LsProject
from learners.errors import UserError

log = logging.getLogger(__name__)


class ExternalProjectSynchronizer(ProjectSynchronizer):
    """Ingests an existing project's images and annotations, and adds predictions to its tasks."""

    def __init__(self, workspace: WorkspaceContext, config: ExternalProjectConfig) -> None:
        self.config = config
        client = LabelStudioClient(config.address, config.token)
        super().__init__(workspace, client, self._get_project(workspace, client).control.task)

    def _get_project(self, workspace: WorkspaceContext, client: LabelStudioClient) -> LsProject:
        """Fetch the project. Its task is inferred at the first join only, and then stored."""
        with workspace.sessions() as session:
            task = find_project_task(session, self.config.project)
            label_mapping = get_label_mapping(session)
        if project := LsProject.find(client, self.config.project, task, label_mapping):
            return project
        raise UserError(f"{self.config.address} has no project {self.config.project}")

    @override
    def _open_project(self) -> LsProject:
        project = self._get_project(self.workspace, self.client)
        with self.workspace.sessions.begin() as session:
            links = list_project_links(session)
            if not links:
                link_project(session, self.task, project.id, project.created_at)
            elif [link.created_at for link in links] != [project.created_at]:
                raise UserError(
                    f"the workspace {self.workspace.directory} belongs to another project; "
                    f"join project {project.id} from a new workspace"
                )
        self.workspace.save_external_project(self.config)
        return project

    @override
    def _pull_tasks(self, ls_tasks: Sequence[LsTaskState]) -> None:
        pull_annotations(self.workspace, self.project, ls_tasks)

    @override
    def _identify_frames(self, ls_tasks: Sequence[LsTaskState]) -> list[LsTaskState]:
        """Download and ingest each new task's image. A task that fails is retried later."""
        identified_tasks = []
        with self.workspace.get_lock("add"), self.workspace.sessions() as session:
            removed_keys = list_removed_frame_keys(session, self.task)
            get_ingester = cache(lambda: FrameIngester(self.workspace, session))
            for ls_task in ls_tasks:
                try:
                    key = self._find_frame_key(session, ls_task)
                    if key is None:
                        image = read_image_bytes(self.client.download_image(ls_task.image_url))
                        key = compute_frame_key(self.workspace, image)
                        if key in removed_keys:
                            continue
                        get_ingester().add_still(image, f"task-{ls_task.id}")
                        session.commit()
                    identified_tasks.append(replace(ls_task, frame_key=key, queue_item_id=None))
                except UserError as error:
                    if _affects_every_task(error):
                        raise
                    log.warning("Label Studio's task %d was skipped: %s", ls_task.id, error)
        return identified_tasks

    def _find_frame_key(self, session: Session, ls_task: LsTaskState) -> str | None:
        """Return the frame key if this same task has been pulled before with the same image URL."""
        identity = ls_task.created_at, hash_image_url(self.workspace, ls_task)
        for queue_item in list_linked_queue_items(session, self.task, ls_task.id):
            if (queue_item.ls_task_created_at, queue_item.ls_image_url_hash) == identity:
                return queue_item.frame.key
        return None

    @override
    def _push_queue(self) -> None:
        queue_size = self.workspace.settings.queue_size
        push_predictions(self.workspace, self.project, max_linked_count=queue_size)
        if self.config.prefill:
            select_model_version(self.workspace, self.project)


def _affects_every_task(error: UserError) -> bool:
    """Return whether Label Studio is unreachable or has rejected the token."""
    fatal_codes = None, HTTPStatus.UNAUTHORIZED
    return isinstance(error, LabelStudioError) and error.status_code in fatal_codes
