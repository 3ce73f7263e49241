import json

import pytest

from annotator.imaging.records import Split
from annotator.reports.status import get_status
from annotator.store.queries.models import deploy_model
from annotator.store.queries.splits import move_frames
from annotator.store.tables import Frame, Model, SplitGroup
from annotator.training.promotion import find_promotion_obstacle
from annotator.training.rounds import RoundRequest, run_round
from learners.tasks import Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    make_lesion,
)


def add_positive_frames(workspace, seeds, split, **fields):
    return [
        add_labelled_frame(workspace, draw_texture(seed), split, (make_lesion(10),), **fields)
        for seed in seeds
    ]


def list_used_tasks(workspace):
    return [task for task, status in get_status(workspace).tasks.items() if status.used]


def test_get_status_marks_only_tasks_with_data_as_used(store):
    assert list_used_tasks(store) == [Task.STENOSIS]
    [frame] = add_stills(store, [draw_texture(0)])
    assert list_used_tasks(store) == [Task.STENOSIS]
    annotate_frame(store, frame, task=Task.SEGMENTS)
    assert list_used_tasks(store) == [Task.SEGMENTS]


def test_status_prints_only_what_is_used_and_keeps_every_json_key(run, workspace):
    add_positive_frames(workspace, [0], Split.TRAIN)
    output = run("status")[1]
    assert "Frames   1 (1 train)\n" in output
    assert "1 frame has no patient" in output
    assert [task for task in Task if task in output] == [Task.STENOSIS]
    assert not any(title in output for title in ("Waiting", "Skipped", "Disputed"))
    assert list(json.loads(run("status", "--json")[1])["tasks"]) == list(Task)


@pytest.mark.usefixtures("stub_learner")
def test_validation_missing_ignores_patients_that_the_served_model_trained_on(store):
    [trained_frame] = add_positive_frames(store, [0], Split.TRAIN, patient="seen")
    round_ = run_round(store, Task.STENOSIS, RoundRequest("stub_learner"))
    with store.sessions.begin() as session:
        session.add(group := SplitGroup(split=Split.VALIDATION))
        move_frames(session, [session.get_one(Frame, trained_frame.id)], group)
    add_positive_frames(store, [1, 2], Split.VALIDATION, patient="seen")
    add_positive_frames(store, [3], Split.VALIDATION, patient="unseen")
    assert get_status(store).tasks[Task.STENOSIS].validation_missing == 16

    with store.sessions.begin() as session:
        deploy_model(session, session.get_one(Model, round_.model_name), "")
    assert get_status(store).tasks[Task.STENOSIS].validation_missing == 19
    assert find_promotion_obstacle(store, Task.STENOSIS).startswith("19 more")


def test_status_says_when_one_frame_or_a_second_patient_is_missing(run, workspace):
    add_positive_frames(workspace, range(19), Split.VALIDATION, patient="a")
    assert "after 1 more validation frame with regions is read" in run("status")[1]
    add_positive_frames(workspace, [19], Split.VALIDATION, patient="a")
    assert "after validation frames of a second patient are read" in run("status")[1]
    add_labelled_frame(workspace, draw_texture(20), Split.VALIDATION, patient="b")
    assert "can be promoted" not in run("status")[1]
