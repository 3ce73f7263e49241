"""The sync against a fake project. Task 1 shows the first training frame of the queue."""

from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import delete, select, update

from annotator.imaging.records import Split
from annotator.store.queries import ls_tasks
from annotator.store.queries.annotations import IS_ACTIVE, list_withheld_annotations
from annotator.store.tables import (
    Annotation,
    Frame,
    QueueItem,
    QueueItemState,
    ServedPrediction,
    get_utc_now,
)
from annotator.sync.pull import pull_annotations
from annotator.sync.revisions import IMAGE_REPLACED_REASON
from learners.tasks import Task
from tests.support.factories import add_stills, draw_texture, fetch_rows
from tests.support.fake_project import FakeProject, FakeSynchronizer, get_labels, patch_predictor

UNKNOWN_SHAPE = [{"id": "x", "type": "ellipse", "to_name": "image", "value": {"x": 5, "y": 5}}]


@pytest.fixture
def project():
    return FakeProject(["ann", "bob"])


def get_frame_key(project, task_id):
    return project.tasks[task_id].payload.frame_key


def list_adjudication_ids(project):
    return [task_id for task_id, task in project.tasks.items() if "disagree" in task.payload.note]


def list_active_readers(workspace):
    active = fetch_rows(workspace, select(Annotation).where(IS_ACTIVE).order_by(Annotation.id))
    return [(annotation.reader, annotation.is_adjudication) for annotation in active]


def start_dispute(synchronizer, project):
    project.submit(1, "ann", 4)
    annotation_id = project.submit(1, "bob", 36)
    synchronizer.synchronize_project()
    [task_id] = list_adjudication_ids(project)
    return task_id, annotation_id


def test_pull_annotations_records_each_submit_edit_and_deletion_once(store, project):
    add_stills(store, [draw_texture(0)])
    with patch_predictor():
        FakeSynchronizer(store, project).synchronize_project()
    annotation_id = project.submit(1, "ann", 10)
    pull_annotations(store, project, [project.get_task(1)] * 2)
    project.update(1, annotation_id, "ann", 30)
    pull_annotations(store, project, [project.get_task(1)] * 2)
    project.tasks[1].annotations.clear()
    pull_annotations(store, project, [project.get_task(1)] * 2)
    revisions = fetch_rows(store, select(Annotation).order_by(Annotation.id))
    assert [(row.is_current, row.is_withdrawn) for row in revisions] == [(0, 0), (0, 0), (1, 1)]
    assert [round(row.regions["mark0"].shape.geometry().bounds[0]) for row in revisions[:2]] == [
        10,
        30,
    ]


@pytest.mark.parametrize("deleted_ids", [[2], [1, 2]])
def test_reused_ids_neither_withdraw_nor_move_an_annotation(synchronizer, project, deleted_ids):
    old_key = get_frame_key(project, 2)
    project.submit(2, "ann", 10)
    synchronizer.pull_changes()
    for task_id in deleted_ids:
        project.delete_task(task_id)
    synchronizer.synchronize_project()
    assert project.submit(2, "ann", 30) == 1
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == {old_key: [10], get_frame_key(project, 2): [30]}


def test_reimported_task_with_the_same_id_and_frame_withdraws_nothing(synchronizer, project):
    project.submit(2, "ann", 10)
    synchronizer.pull_changes()
    project.tasks[2] = replace(project.tasks[2], created_at=get_utc_now(), annotations={})
    synchronizer.pull_changes()
    assert get_labels(synchronizer.workspace) == {get_frame_key(project, 2): [10]}


def test_annotation_is_withheld_from_a_replaced_image_until_updated(synchronizer, project):
    old_key, annotation_id = get_frame_key(project, 1), project.submit(1, "ann", 10)
    synchronizer.pull_changes()
    new_key = get_frame_key(project, 2)
    project.tasks[1].payload = replace(
        project.tasks[1].payload, frame_key=new_key, queue_item_id=None
    )
    synchronizer.pull_changes()
    synchronizer.pull_changes()
    assert get_labels(synchronizer.workspace) == {old_key: [10]}
    with synchronizer.workspace.sessions() as session:
        [withheld] = list_withheld_annotations(session, Task.STENOSIS)
    assert (withheld.reasons, withheld.ls_task_id) == ([IMAGE_REPLACED_REASON], 1)
    project.update(1, annotation_id, "ann", 12)
    synchronizer.pull_changes()
    assert get_labels(synchronizer.workspace) == {old_key: [10], new_key: [12]}


def test_edit_is_attributed_to_the_editor_and_keeps_the_authors_annotation(synchronizer, project):
    key, annotation_id = get_frame_key(project, 1), project.submit(1, "ann", 4)
    synchronizer.synchronize_project()
    project.update(1, annotation_id, "bob", 4)
    synchronizer.synchronize_project()
    assert list_active_readers(synchronizer.workspace) == [("ann", False)]
    project.update(1, annotation_id, "bob", 36)
    synchronizer.synchronize_project()
    assert list_active_readers(synchronizer.workspace) == [("ann", False), ("bob", True)]
    assert get_labels(synchronizer.workspace) == {key: [36]}
    project.update(1, annotation_id, "ann", 20)
    synchronizer.synchronize_project()
    assert list_active_readers(synchronizer.workspace) == [("ann", False)]
    assert get_labels(synchronizer.workspace) == {key: [20]}


@pytest.mark.parametrize("is_synced_between", [True, False])
@pytest.mark.parametrize("corrector", ["ann", "bob"])
def test_consensus_prefers_a_correction_among_agreeing_readers(
    synchronizer, project, corrector, is_synced_between
):
    annotation_ids = {"ann": project.submit(1, "ann", 10), "bob": project.submit(1, "bob", 11)}
    if is_synced_between:
        synchronizer.pull_changes()
    project.update(1, annotation_ids[corrector], corrector, 13)
    synchronizer.pull_changes()
    assert get_labels(synchronizer.workspace) == {get_frame_key(project, 1): [13]}


def test_ground_truth_is_an_adjudication_while_it_is_set(synchronizer, project):
    _, annotation_id = start_dispute(synchronizer, project)
    project.update(1, annotation_id, "ann", 36, is_ground_truth=True)
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == {get_frame_key(project, 1): [36]}
    project.update(1, annotation_id, "ann", 36, is_ground_truth=False)
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == {}


def test_withheld_annotation_is_not_a_dispute_and_survives_a_lost_project(synchronizer, project):
    project.submit(1, "ann", items=UNKNOWN_SHAPE)
    project.submit(1, "bob")
    synchronizer.synchronize_project()
    assert (get_labels(synchronizer.workspace), list_adjudication_ids(project)) == ({}, [])
    project.tasks.clear()
    with synchronizer.workspace.sessions.begin() as session:
        session.execute(
            update(QueueItem).values(ls_task_id=None, model_version=None, ls_task_created_at=None)
        )
    synchronizer.synchronize_project()
    synchronizer.synchronize_project()
    assert sum(len(task.annotations) for task in project.tasks.values()) == 2
    assert get_labels(synchronizer.workspace) == {}
    assert list_active_readers(synchronizer.workspace) == [("ann", False), ("bob", False)]


def test_adjudication_goes_to_a_third_reader_and_says_who_marked_what(synchronizer, project):
    project.client.emails |= {"cat", synchronizer.workspace.secrets.email}
    task_id, _ = start_dispute(synchronizer, project)
    payload = project.tasks[task_id].payload
    assert payload.excluded_readers == ["ann", "bob"]
    assert "ann marked a stenosis 22% from the left" in payload.note
    assert "bob marked a stenosis 72% from the left" in payload.note
    synchronizer.synchronize_project()
    assert list_adjudication_ids(project) == [task_id]
    project.submit(task_id, "cat", 37)
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == {payload.frame_key: [37]}


def test_adjudication_ignores_an_owner_without_annotations(synchronizer, project):
    project.client.emails.add(synchronizer.workspace.secrets.email)
    task_id, _ = start_dispute(synchronizer, project)
    assert project.tasks[task_id].payload.excluded_readers == []


@pytest.mark.parametrize("ending", ["all skip", "timeout", "task deleted"])
def test_abandoned_adjudication_is_requeued_for_all_readers(synchronizer, project, ending):
    task_id, _ = start_dispute(synchronizer, project)
    first_task, skip_id = project.tasks[task_id], project.submit(task_id, "ann", is_skipped=True)
    synchronizer.synchronize_project()
    assert project.tasks[task_id] is first_task
    if ending == "all skip":
        project.submit(task_id, "bob", is_skipped=True)
    elif ending == "timeout":
        project.update(task_id, skip_id, None, created_at=get_utc_now() - timedelta(days=2))
    else:
        project.delete_task(task_id)
    synchronizer.synchronize_project()
    [task] = map(project.tasks.get, list_adjudication_ids(project))
    assert task is not first_task
    assert (task.annotations, task.predictions[0][1].rank > 0) == ({}, True)


def test_adjudication_follows_corrections_and_ends_with_the_dispute(synchronizer, project):
    _, annotation_id = start_dispute(synchronizer, project)
    synchronizer.synchronize_project()
    project.update(1, annotation_id, "bob")
    synchronizer.synchronize_project()
    [task_id] = list_adjudication_ids(project)
    assert "bob marked nothing" in project.tasks[task_id].payload.note
    project.update(1, annotation_id, "bob", 5)
    synchronizer.synchronize_project()
    assert list_adjudication_ids(project) == []
    assert get_labels(synchronizer.workspace) == {get_frame_key(project, 1): [5]}


def test_deleted_predictions_are_pushed_again(synchronizer, project):
    synchronizer.synchronize_project()
    project.tasks[1].predictions.clear()
    synchronizer.synchronize_project()
    assert [len(task.predictions) for task in project.tasks.values()] == [1, 1]


def test_task_of_a_removed_frame_is_deleted_before_it_is_synced(synchronizer, project):
    key = get_frame_key(project, 1)
    project.submit(1, "ann", 10)
    with synchronizer.workspace.sessions.begin() as session:
        frame = session.scalars(select(Frame).filter_by(key=key)).one()
        ls_tasks.schedule_task_deletion(session, [frame])
        for table in (QueueItem, ServedPrediction):
            session.execute(delete(table).filter_by(frame_id=frame.id))
    synchronizer.pull_changes()
    assert (list(project.tasks), get_labels(synchronizer.workspace)) == ([2], {})


def test_frames_that_become_validation_frames_lose_their_predictions(synchronizer, project):
    keys = [get_frame_key(project, task_id) for task_id in (1, 2)]
    project.submit(1, "ann", 10)
    with synchronizer.workspace.sessions.begin() as session:
        session.execute(update(Frame).values(split=Split.VALIDATION))
        ls_tasks.schedule_prediction_removal(session, session.scalars(select(Frame.id)))
    synchronizer.synchronize_project()
    tasks = [task for task in project.tasks.values() if task.payload.frame_key in keys]
    assert ["unaided" in task.payload.note for task in tasks] == [True, True]
    assert not any(prediction.regions for task in tasks for _, prediction in task.predictions)
    assert get_labels(synchronizer.workspace) == {keys[0]: [10]}
    assert not fetch_rows(
        synchronizer.workspace, select(QueueItem).filter_by(state=QueueItemState.SKIPPED)
    )


def test_task_takes_the_new_name_of_its_frame(synchronizer, project):
    with synchronizer.workspace.sessions.begin() as session:
        session.execute(update(Frame).values(name="pseudonym"))
    synchronizer.pull_changes()
    assert {task.payload.name for task in project.tasks.values()} == {"pseudonym"}
