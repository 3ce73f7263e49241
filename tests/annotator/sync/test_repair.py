"""Histories as 0.3.0 wrote them after Label Studio had reused the id of task 1."""

from dataclasses import replace

import pytest
from sqlalchemy import func, select, update

from annotator.store.queries.annotations import (
    IS_ACTIVE,
    get_regions,
    list_withheld_annotations,
    withdraw_annotation,
)
from annotator.store.tables import (
    DISCOVERED_REASON,
    Annotation,
    ProjectLink,
    QueueItem,
    QueueItemState,
    ServedPrediction,
    get_utc_now,
)
from annotator.sync.pull import pull_annotations
from annotator.sync.repair import REQUEUE_REASON, repair_project
from annotator.sync.revisions import format_task_source
from backend.messages import LsTaskPayload
from learners.tasks import Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)
from tests.support.fake_project import FakeProject, FakeSynchronizer, FakeTask, get_labels


class LegacyWorkspace:
    """Writes rows the way version 0.3.0 did."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.project = FakeProject(["ann", "bob"])
        self.frames = add_stills(workspace, map(draw_texture, range(3)))
        self.keys = [frame.key for frame in self.frames]
        self.synchronizer = FakeSynchronizer(workspace, self.project)
        with workspace.sessions.begin() as session:
            session.execute(update(ProjectLink).values(needs_repair=True))

    def push_task(self, index, *, has_prediction=True, **fields):
        """Queue frame `index` as item `index + 1`, and replace task 1 with its task."""
        frame = self.frames[index]
        columns = {
            "rank": index,
            "reason": "unsure",
            "ls_task_id": 1,
            "model_version": "starter",
        } | fields
        with self.workspace.sessions.begin() as session:
            session.add(QueueItem(task=Task.STENOSIS, frame_id=frame.id, **columns))
            if has_prediction:
                regions = {f"suggested{index}": make_lesion()}
                session.add(
                    ServedPrediction(task=Task.STENOSIS, frame_id=frame.id, regions=regions)
                )
        self.project.tasks[1] = FakeTask(
            LsTaskPayload(index + 1, frame.key, frame.name, "", None), []
        )

    def store_annotation(self, annotation_id, left):
        """Store an annotation of task 1 on the first queue item, whichever frame the task shows."""
        annotations = self.project.tasks[1].annotations
        ls_annotation = annotations.pop(self.project.submit(1, "ann", left))
        annotations[annotation_id] = replace(ls_annotation, id=annotation_id)
        source = f"{format_task_source(self.project, 1)}{annotation_id}"
        columns = {"source": source, "annotated_at": ls_annotation.updated_at}
        return annotate_frame(
            self.workspace,
            self.frames[0],
            make_lesion(left),
            reader="ann",
            queue_item_id=1,
            **columns,
        )

    def withdraw(self, annotation):
        with self.workspace.sessions.begin() as session:
            withdraw_annotation(session, annotation)

    def repair(self):
        """Return the labels after the first sync, and check that a second one changes nothing."""
        self.synchronizer.pull_changes()
        revision_count = fetch_rows(self.workspace, select(func.count(Annotation.id)))
        self.synchronizer.reset()
        self.synchronizer.pull_changes()
        assert fetch_rows(self.workspace, select(func.count(Annotation.id))) == revision_count
        return get_labels(self.workspace)

    def list_withheld_frame_ids(self):
        with self.workspace.sessions() as session:
            withheld = list_withheld_annotations(session, Task.STENOSIS)
        return {annotation.frame_id for annotation in withheld}


@pytest.fixture
def legacy(workspace):
    return LegacyWorkspace(workspace)


def test_repair_preserves_a_real_withdrawal_and_a_deleted_task(legacy):
    legacy.push_task(0)
    legacy.withdraw(legacy.store_annotation(1, 10))
    legacy.store_annotation(2, 30)
    legacy.project.tasks.clear()
    assert legacy.repair() == {legacy.keys[0]: [30]}


@pytest.mark.parametrize("second_annotation_id", [1, 2])
@pytest.mark.parametrize("is_second_task_deleted", [False, True])
def test_repair_returns_each_annotation_to_its_frame(
    legacy, second_annotation_id, is_second_task_deleted
):
    legacy.push_task(0)
    first = legacy.store_annotation(1, 10)
    legacy.push_task(1)
    legacy.withdraw(first)
    second = legacy.store_annotation(second_annotation_id, 30)
    if is_second_task_deleted:
        legacy.push_task(2)
        legacy.withdraw(second)
    assert legacy.repair() == {legacy.keys[0]: [10], legacy.keys[1]: [30]}
    assert legacy.list_withheld_frame_ids() == set()


@pytest.mark.parametrize(
    "successor", [{"has_prediction": False}, {"ls_task_id": None, "state": QueueItemState.SKIPPED}]
)
def test_repair_withholds_and_requeues_a_frame_with_an_ambiguous_history(legacy, successor):
    legacy.push_task(0)
    first = legacy.store_annotation(1, 10)
    legacy.push_task(1, **successor)
    legacy.withdraw(first)
    legacy.store_annotation(2, 30)
    legacy.project.tasks.clear()
    assert legacy.repair() == {}
    assert legacy.list_withheld_frame_ids() == {legacy.frames[0].id}
    queued = select(QueueItem.reason).filter_by(
        frame_id=legacy.frames[0].id, state=QueueItemState.WAITING
    )
    assert fetch_rows(legacy.workspace, queued) == [REQUEUE_REASON]


def test_repair_moves_an_external_projects_annotation_to_the_new_image(legacy):
    legacy.push_task(0, reason=DISCOVERED_REASON)
    first = legacy.store_annotation(1, 10)
    legacy.project.tasks[1] = FakeTask(LsTaskPayload(None, legacy.keys[1], None, "", None), [])
    legacy.withdraw(first)
    legacy.store_annotation(2, 30)
    ls_tasks = [legacy.project.get_task(1)]
    repair_project(legacy.workspace, legacy.project, ls_tasks, ls_tasks, is_managed=False)
    pull_annotations(legacy.workspace, legacy.project, ls_tasks)
    assert get_labels(legacy.workspace) == {legacy.keys[0]: [10], legacy.keys[1]: [30]}


def test_repair_attributes_an_edit_to_its_editor(legacy):
    legacy.push_task(0)
    first, edited_at = legacy.store_annotation(1, 10), get_utc_now()
    legacy.project.update(1, 1, "bob", 30, updated_at=edited_at)
    columns = {
        "reader": "ann",
        "source": first.source,
        "queue_item_id": 1,
        "annotated_at": edited_at,
    }
    annotate_frame(legacy.workspace, legacy.frames[0], make_lesion(30), **columns)
    assert legacy.repair() == {legacy.keys[0]: [30]}
    active = fetch_rows(legacy.workspace, select(Annotation).where(IS_ACTIVE))
    lefts = {row.reader: round(get_regions(row)[0].shape.points_xy[0][0]) for row in active}
    assert lefts == {"ann": 10, "bob": 30}
