"""Marks on the frames of a cine, against a fake project whose only task shows that cine."""

import numpy as np
import pytest
from sqlalchemy import select

from annotator.imaging.records import DecodedSeries
from annotator.ingestion.frames import FrameIngester
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.annotations import list_labelled_frames, list_withheld_annotations
from annotator.store.queries.ls_tasks import reset_task_links
from annotator.store.queries.removal import delete_frames
from annotator.store.tables import Annotation, Frame
from backend.messages import PredictionPayload
from backend.task_data import build_task_data
from learners.tasks import Task
from tests.support.factories import draw_texture, fetch_rows, make_lesion
from tests.support.fake_project import SIZE_HW, FakeProject, FakeSynchronizer, patch_predictor

FRAME_COUNT = 6
UNUSABLE = {"from_name": "frame_quality", "type": "choices", "value": {"choices": ["unusable"]}}


def add_cine(workspace, monkeypatch, seed):
    monkeypatch.setattr("annotator.ingestion.frames.select_key_frames", lambda frames: [3, 4])
    frames = [np.roll(draw_texture(seed), index, axis=1) for index in range(FRAME_COUNT)]
    with workspace.sessions.begin() as session:
        series = DecodedSeries("cine", frames, f"cine {seed}", "patient")
        FrameIngester(workspace, session).add_series(series)


@pytest.fixture
def synchronizer(workspace, monkeypatch):
    monkeypatch.setattr("annotator.store.queries.splits.VALIDATION_FRACTION", 0)
    monkeypatch.setattr("annotator.active_learning.queue.select_key_frames", lambda *_: [-1])
    add_cine(workspace, monkeypatch, 0)
    workspace.settings.read_twice = 0
    with patch_predictor():
        synchronizer = FakeSynchronizer(workspace, FakeProject(["ann", "bob"]))
        synchronizer.synchronize_project()
        yield synchronizer


def build_items(synchronizer, lefts_by_image):
    regions = {f"m{index}": make_lesion(left) for index, left in lefts_by_image.items()}
    image_indices = {f"m{index}": index for index in lefts_by_image}
    payload = PredictionPayload(regions, SIZE_HW, image_indices=image_indices)
    return synchronizer.project.control.serialize_annotation(payload)


def sync_labels(synchronizer):
    """Synchronize, and return the left edges of each labelled frame's regions by frame index."""
    synchronizer.synchronize_project()
    with synchronizer.workspace.sessions() as session:
        return {
            frame.frame_index: [round(region.shape.geometry().bounds[0]) for region in regions]
            for frame, regions in list_labelled_frames(session, Task.STENOSIS)
        }


def test_cine_is_one_task_whose_images_start_at_its_best_frame(synchronizer, workspace):
    synchronizer.synchronize_project()
    [task] = synchronizer.project.tasks.values()
    assert build_task_data(task.payload)["frame_numbers"] == [5, 6, 1, 2, 3, 4]
    assert all(
        (workspace.directory / path).exists() for path in task.payload.other_image_paths.values()
    )


@pytest.mark.parametrize(
    ("lefts_by_image", "expected"),
    [
        ({}, {4: []}),
        ({0: 10}, {4: [10]}),
        ({3: 20}, {1: [20]}),
        ({0: 10, 1: 20, 5: 30}, {4: [10], 5: [20], 3: [30]}),
        ({FRAME_COUNT: 20}, {}),
    ],
)
def test_only_marked_frames_are_labelled(synchronizer, lefts_by_image, expected):
    synchronizer.project.submit(1, "ann", items=build_items(synchronizer, lefts_by_image))
    assert sync_labels(synchronizer) == expected
    annotation_ids = fetch_rows(synchronizer.workspace, select(Annotation.id))
    assert sync_labels(synchronizer) == expected
    assert fetch_rows(synchronizer.workspace, select(Annotation.id)) == annotation_ids


def test_marked_frame_has_its_own_pixels_and_the_split_of_its_cine(synchronizer, workspace):
    synchronizer.project.submit(1, "ann", items=build_items(synchronizer, {3: 20}))
    sync_labels(synchronizer)
    marked, key_frame, _ = fetch_rows(workspace, select(Frame).order_by(Frame.frame_index))
    assert marked.split_group_id == key_frame.split_group_id
    assert np.array_equal(workspace.read_frame(marked), np.roll(draw_texture(0), 1, axis=1))
    with workspace.sessions() as session:
        assert list_withheld_annotations(session, Task.STENOSIS) == []


def test_unusable_frame_elsewhere_leaves_the_negative(synchronizer):
    synchronizer.project.submit(1, "ann", items=[{**UNUSABLE, "item_index": 2}])
    assert sync_labels(synchronizer) == {4: []}


@pytest.mark.parametrize("editor", ["ann", "owner"])
def test_update_moves_a_mark_to_another_frame(synchronizer, editor):
    project = synchronizer.project
    annotation_id = project.submit(1, "ann", items=build_items(synchronizer, {3: 20}))
    sync_labels(synchronizer)
    project.update(1, annotation_id, editor, items=build_items(synchronizer, {2: 30}))
    assert sync_labels(synchronizer) == {0: [30]}
    project.update(1, annotation_id, editor, items=[])
    assert sync_labels(synchronizer) == {4: []}
    project.tasks[1].annotations.clear()
    assert sync_labels(synchronizer) == {}


@pytest.mark.parametrize(("lefts", "expected"), [((), {1: [20]}), ((10,), {1: [20], 4: [10]})])
def test_mark_elsewhere_withholds_only_another_readers_negative(synchronizer, lefts, expected):
    synchronizer.project.submit(1, "ann", items=build_items(synchronizer, {3: 20}))
    synchronizer.project.submit(1, "bob", *lefts)
    assert sync_labels(synchronizer) == expected


def test_lost_project_is_restored_with_the_marks_on_their_frames(synchronizer, workspace):
    project = synchronizer.project
    project.submit(1, "ann", items=build_items(synchronizer, {3: 20}))
    sync_labels(synchronizer)
    project.tasks.clear()
    with workspace.sessions.begin() as session:
        reset_task_links(session, Task.STENOSIS)
    assert sync_labels(synchronizer) == sync_labels(synchronizer) == {1: [20]}
    [restored] = project.tasks[1].annotations.values()
    assert [item["item_index"] for item in restored.items] == [3]


@pytest.mark.parametrize(("frame_index", "expected"), [(1, {4: [10]}), (4, {1: [20]})])
def test_removed_frame_does_not_return(synchronizer, workspace, frame_index, expected):
    synchronizer.project.submit(1, "ann", items=build_items(synchronizer, {0: 10, 3: 20}))
    sync_labels(synchronizer)
    with workspace.sessions.begin() as session:
        frames = session.scalars(select(Frame).filter_by(frame_index=frame_index)).all()
        delete_frames(session, frames)
    assert sync_labels(synchronizer) == sync_labels(synchronizer) == expected


def test_other_runs_list_their_frames_once_opened(synchronizer, workspace, monkeypatch):
    add_cine(workspace, monkeypatch, 1)
    frame_key = synchronizer.project.tasks[1].payload.frame_key
    service = WorkspaceService(workspace)
    assert [run.image_paths for run in service.list_other_runs(frame_key, None)] == [[]]
    [run] = service.list_other_runs(frame_key, 0)
    assert len(run.image_paths) == FRAME_COUNT
    assert all(
        (workspace.directory / path).exists() for path in [run.poster_path, *run.image_paths]
    )
