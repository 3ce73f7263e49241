"""Annotations whose task is deleted before a pull. Events go through the webhook route."""

from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from annotator.server.app import create_app
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.ls_tasks import reset_task_links
from annotator.store.tables import Annotation, QueueItem, QueueItemState
from annotator.sync.task_cleanup import detect_deletions
from learners.tasks import Task
from tests.support.factories import fetch_rows
from tests.support.fake_project import FakeProject, FakeSynchronizer, get_labels

EMAILS = ["ann", "bob"]


@pytest.fixture
def project():
    project = FakeProject(EMAILS)
    project.client.get_user_email = lambda user_id: EMAILS[user_id - 1]
    return project


@pytest.fixture
def post_event(workspace, project):
    client = TestClient(create_app(workspace, WorkspaceService(workspace), Mock()))
    client.auth = ("", workspace.secrets.backend)
    created_at = datetime.fromtimestamp(float(project.created_at), UTC).isoformat()
    project_fields = {"id": project.id, "created_at": created_at, "token": "project-token"}

    def post(action, **fields):
        body = {"action": action, "project": project_fields, **fields}
        client.post("/webhook", json=body).raise_for_status()

    return post


@pytest.fixture
def send_annotation(project, post_event):
    """A function that sends an annotation of task 2, and returns the task's frame key."""

    def send(annotation_id):
        task = project.tasks[2]
        annotation = task.annotations[annotation_id]
        data = {"entry": task.payload.queue_item_id, "frame": task.payload.frame_key}
        post_event(
            "ANNOTATION_UPDATED" if annotation.editor else "ANNOTATION_CREATED",
            task={"id": 2, "created_at": f"{task.created_at}Z", "data": data},
            annotation={
                "id": annotation_id,
                "completed_by": EMAILS.index(annotation.reader) + 1,
                "updated_by": EMAILS.index(annotation.editor or annotation.reader) + 1,
                "result": annotation.items,
                "was_cancelled": annotation.is_skipped,
                "ground_truth": False,
                "lead_time": annotation.lead_time_s,
                "created_at": f"{annotation.created_at}Z",
                "updated_at": f"{annotation.updated_at}Z",
            },
        )
        return task.payload.frame_key

    return send


def list_revisions(workspace):
    rows = fetch_rows(workspace, select(Annotation).order_by(Annotation.id))
    return [(row.reader, row.is_current, row.is_withdrawn) for row in rows]


@pytest.mark.parametrize("is_deletion_known", [False, True])
def test_annotation_survives_the_deletion_of_its_task(
    workspace, synchronizer, project, send_annotation, is_deletion_known
):
    frame_key = send_annotation(project.submit(2, "ann", 10))
    queue_item_id = project.tasks[2].payload.queue_item_id
    project.delete_task(2)
    if is_deletion_known:
        detect_deletions(workspace, project, only_waiting=False)
    synchronizer.synchronize_project()
    synchronizer.synchronize_project()
    assert get_labels(workspace) == {frame_key: [10]}
    assert list_revisions(workspace) == [("ann", True, False)]
    [queue_item] = fetch_rows(workspace, select(QueueItem).filter_by(id=queue_item_id))
    assert (queue_item.state, queue_item.ls_task_id) == (QueueItemState.ANNOTATED, None)
    assert not list(workspace.directory.glob("submissions/*/*"))


def test_update_of_a_deleted_task_keeps_the_other_readers_annotation(
    workspace, synchronizer, project, send_annotation
):
    annotation_id = project.submit(2, "ann", 10)
    project.submit(2, "bob", 12)
    synchronizer.pull_changes()
    project.update(2, annotation_id, "ann", 11)
    frame_key = send_annotation(annotation_id)
    project.delete_task(2)
    synchronizer.pull_changes()
    assert get_labels(workspace) == {frame_key: [11]}
    assert [reader for reader, is_current, _ in list_revisions(workspace) if is_current] == [
        "bob",
        "ann",
    ]


def test_update_survives_the_deletion_of_its_project(
    workspace, synchronizer, project, send_annotation
):
    annotation_id = project.submit(2, "ann", 10)
    synchronizer.pull_changes()
    project.update(2, annotation_id, "ann", 30)
    frame_key = send_annotation(annotation_id)
    project.id, project.created_at, project.tasks = 2, "1800000000.000000", {}
    with workspace.sessions.begin() as session:
        reset_task_links(session, Task.STENOSIS)
    FakeSynchronizer(workspace, project).synchronize_project()
    assert get_labels(workspace) == {frame_key: [30]}
    assert list_revisions(workspace) == [("ann", False, False), ("ann", True, False)]
    assert [task.payload.frame_key for task in project.tasks.values() if task.annotations] == [
        frame_key
    ]


def test_entry_never_replaces_a_later_revision(workspace, synchronizer, project, send_annotation):
    annotation_id = project.submit(2, "ann", 10)
    first_version = project.tasks[2].annotations[annotation_id]
    project.update(2, annotation_id, "ann", 30)
    synchronizer.pull_changes()
    project.tasks[2].annotations[annotation_id] = first_version
    frame_key = send_annotation(annotation_id)
    project.delete_task(2)
    synchronizer.pull_changes()
    assert get_labels(workspace) == {frame_key: [30]}


def test_pulled_annotation_is_stored_once(workspace, synchronizer, project, send_annotation):
    send_annotation(project.submit(2, "ann", 10))
    [path] = workspace.directory.glob("submissions/*/*")
    assert "project-token" not in path.read_text()
    synchronizer.pull_changes()
    assert list_revisions(workspace) == [("ann", True, False)]
    assert not path.exists()


def test_skip_and_deleted_annotation_are_not_restored(
    workspace, synchronizer, project, send_annotation, post_event
):
    send_annotation(project.submit(2, "bob", 10, is_skipped=True))
    send_annotation(annotation_id := project.submit(2, "ann", 10))
    post_event("ANNOTATIONS_DELETED", annotations=[{"id": annotation_id}])
    project.delete_task(2)
    synchronizer.pull_changes()
    assert list_revisions(workspace) == []


def test_bulk_event_is_accepted_without_an_entry(workspace, synchronizer, post_event):
    post_event("ANNOTATIONS_CREATED", annotation=[{"id": 1}], task=[{"id": 2}])
    assert not list(workspace.directory.glob("submissions/*/*"))
