import pickle

import cv2
import numpy as np
import pytest

from annotator.exporting.frames import list_export_frames
from annotator.imaging import records
from annotator.ingestion.frames import FrameIngester, find_source_frames
from annotator.training.datasets import load_training_data
from learners.metrics.frame_scores import compute_dice_matrix
from learners.regions import Grade, Region
from learners.shapes import Box, Polygon
from learners.tasks import STENOSIS, Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    get_phantom,
    make_lesion,
)


def test_load_training_data_outlines_boxes_and_drops_mild_lesions(workspace):
    phantom = get_phantom(1, lesions=1)
    box = Box(*(phantom.stenoses[0].shape.geometry().bounds + np.array([-8, -8, 8, 8])))
    add_labelled_frame(
        workspace, phantom.image, regions=(Region(STENOSIS, box), make_lesion(grade=Grade.P20_50))
    )
    [example] = load_training_data(workspace, Task.STENOSIS, minutes=1, seed=0).examples
    [outline] = example.labels[Task.STENOSIS]
    assert isinstance(outline.shape, Polygon)
    assert outline.shape.geometry().area < 0.5 * box.geometry().area
    assert compute_dice_matrix((outline,), phantom.stenoses)[0, 0] > 0.5


def test_propagated_annotations_are_model_labelled_in_training_and_exports(workspace):
    phantom = get_phantom(1, lesions=1)
    cine = records.DecodedSeries(
        "cine", [np.roll(phantom.image, 2 * index, axis=1) for index in range(7)], "cine"
    )
    with workspace.sessions.begin() as session:
        FrameIngester(workspace, session).add_series(cine)
    [frame, *_] = find_source_frames(workspace, cine.identity, None)
    shifted_points = np.array(phantom.stenoses[0].shape.points_xy) + np.array(
        [2 * frame.frame_index, 0]
    )
    annotate_frame(workspace, frame, Region(STENOSIS, Polygon.from_points(shifted_points)))
    examples = load_training_data(workspace, Task.STENOSIS, minutes=1, seed=0).examples
    # A cluster's workers get the examples as pickles, before any label is computed.
    labelled = [example for example in pickle.loads(pickle.dumps(examples)) if example.labels]
    expected_offsets = [2 * index for index in range(7)]
    lesion_x = phantom.stenoses[0].shape.geometry().centroid.x
    for example in labelled:
        [offset] = [
            offset
            for offset in expected_offsets
            if np.array_equal(example.load(), np.roll(phantom.image, offset, axis=1))
        ]
        [lesion] = example.labels[Task.STENOSIS]
        assert lesion.shape.geometry().centroid.x == pytest.approx(lesion_x + offset, abs=1.5)
    assert len(labelled) >= 4
    assert sum(example.is_read for example in labelled) == 1
    assert len(list_export_frames(workspace, Task.STENOSIS)[0]) == 1
    tracked, _ = list_export_frames(workspace, Task.STENOSIS, tracked=True)
    expected = [False] + [True] * (len(labelled) - 1)
    assert [exported.model_labelled for exported in tracked] == expected


@pytest.mark.parametrize(
    ("setting", "self_trains", "is_used"),
    [("auto", True, True), ("auto", False, False), (True, False, True), (False, True, False)],
)
def test_pseudo_labels_setting_overrides_the_learner_default(
    workspace, setting, self_trains, is_used
):
    workspace.settings.pseudo_labels = setting
    add_stills(workspace, [draw_texture(0)])
    data = load_training_data(workspace, Task.STENOSIS, 1, 0, self_trains=self_trains)
    assert len(data.unlabelled_frame_ids) == is_used


def add_cine(workspace, frames):
    cine = records.DecodedSeries("cine", frames, "cine")
    with workspace.sessions.begin() as session:
        FrameIngester(workspace, session).add_series(cine)
    return find_source_frames(workspace, cine.identity, None)


def test_an_unlabelled_cine_frame_has_its_neighbour(workspace):
    frames = [np.roll(get_phantom(1).image, 2 * index, axis=1) for index in range(5)]
    add_cine(workspace, frames)
    examples = load_training_data(workspace, Task.STENOSIS, minutes=1, seed=0).examples
    example, *_ = pickle.loads(pickle.dumps(examples))
    index, neighbour_index = (
        [np.array_equal(load(), frame) for frame in frames].index(True)
        for load in (example.load, example.load_neighbour)
    )
    assert abs(index - neighbour_index) == 1


def test_annotations_are_not_propagated_to_frames_without_contrast(workspace):
    image = get_phantom(1).image
    empty = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((41, 41), np.uint8))
    frames = [np.roll(empty if index < 4 else image, index, axis=1) for index in range(12)]
    annotate_frame(workspace, add_cine(workspace, frames)[0])
    examples = load_training_data(workspace, Task.STENOSIS, minutes=1, seed=0).examples
    indices = {
        [np.array_equal(example.load(), frame) for frame in frames].index(True)
        for example in examples
        if example.labels
    }
    assert min(indices) >= 4
    assert len(indices) >= 7
