"""No annotation is lost or duplicated, whichever process stops."""

import shutil

import pytest
from sqlalchemy import select

from annotator.server.label_studio_process import LabelStudioProcess
from annotator.store.queries.annotations import IS_ACTIVE
from annotator.store.tables import Annotation, QueueItemState
from tests.support.app_process import AppProcess, build_true_result, wait_until
from tests.support.fault_injection import FaultInjector
from tests.support.label_studio_database import copy_empty_database


def list_history(app):
    return [
        (annotation.source, annotation.revision, annotation.is_withdrawn)
        for annotation in app.query_rows(select(Annotation).order_by(Annotation.id))
    ]


def test_no_annotation_is_lost_or_duplicated_while_processes_are_killed(demo_copy):
    app = demo_copy().start()
    injector = FaultInjector(app, seed=0)
    injector.run(submit_count=40, kill_count=3)
    assert injector.kill_counts == {"up": 1, "backend.launch": 1, "train": 1}
    assert injector.action_counts["edit"] > 0 < injector.action_counts["delete"]
    wait_until(lambda: injector.find_differences() == ([], []))
    app.stop()


@pytest.fixture(scope="module")
def app(demo_copy):
    """An app with three annotations that were submitted while only Label Studio ran."""
    app = demo_copy()
    label_studio = LabelStudioProcess(app.workspace)
    label_studio.start()
    try:
        label_studio.wait_until_healthy()
        app.submitted = [
            app.submit(queue_item, build_true_result(queue_item.frame))
            for queue_item in app.list_waiting_items()[:3]
        ]
    finally:
        label_studio.stop()
    return app.start()


def test_annotations_submitted_during_backend_downtime_are_stored_once(app):
    assert [revision for _, revision, _ in list_history(app)] == [1, 1, 1]
    app.stop()
    previous_history = list_history(app)
    assert list_history(app.start()) == previous_history


def test_deleting_an_annotation_withdraws_it_and_deleting_a_task_does_not(app):
    first, second, _ = app.submitted
    app.sdk.tasks.delete(str(first.task))
    app.sdk.annotations.delete(second.id)
    wait_until(lambda: len(list_history(app)) == 4)
    assert list_history(app)[3] == (list_history(app)[1][0], 2, True)
    assert app.get_queue_item(second.task).state is QueueItemState.WAITING


def test_backup_of_a_running_workspace_opens_in_another_directory(app, tmp_path):
    queue_item = app.list_waiting_items()[5]
    app.submit(queue_item, build_true_result(queue_item.frame))
    assert app.run_command("backup", tmp_path / "copy").returncode == 0
    app.stop()
    restored = AppProcess(tmp_path / "copy").start()
    try:
        assert list_history(restored) == list_history(app)
        assert restored.sdk.projects.get(restored.get_project_id()).total_annotations_number == 2
    finally:
        restored.stop()


def test_deleted_label_studio_data_is_rebuilt_from_the_database(app, demo):
    previous_history = list_history(app)
    waiting_frame_ids = [queue_item.frame_id for queue_item in app.list_waiting_items()]
    shutil.rmtree(app.workspace.label_studio_directory)
    copy_empty_database(demo, app.workspace)
    app.start()
    assert [queue_item.frame_id for queue_item in app.list_waiting_items()] == waiting_frame_ids
    tasks = app.sdk.tasks.list(
        project=app.get_project_id(), fields="all", include="id,annotations", page_size=500
    )
    edited, *others = (dict(annotation) for task in tasks.items for annotation in task.annotations)
    assert len(others) == len(app.query_rows(select(Annotation).where(IS_ACTIVE))) - 1 == 2
    app.sdk.annotations.update(edited["id"], result=[])
    wait_until(lambda: list_history(app) != previous_history)
    assert list_history(app) == [*previous_history, (previous_history[0][0], 2, False)]
