import errno
import json
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from annotator.imaging.records import Split
from annotator.reports.status import get_status
from annotator.settings import Settings
from annotator.store.queries.models import deploy_model
from annotator.store.tables import Annotation, Frame, Model, RoundState, get_utc_now
from annotator.training.rounds import RoundRequest, run_round
from annotator.training.scheduler import is_round_due
from learners.errors import UserError
from learners.tasks import Task
from tests.support.factories import (
    StubLearner,
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

pytestmark = pytest.mark.usefixtures("stub_learner")


def add_annotated_frames(workspace, validation_count=20):
    for seed in range(validation_count + 6):
        split = Split.TRAIN if seed < 4 else Split.TEST if seed < 6 else Split.VALIDATION
        add_labelled_frame(workspace, draw_texture(seed), split, (make_lesion(10),))
    return workspace


def run_stub_round(workspace, left_px):
    return run_round(
        workspace, Task.STENOSIS, RoundRequest("stub_learner", options={"weights": str(left_px)})
    )


def get_served_name(workspace):
    return get_status(workspace).tasks[Task.STENOSIS].served


def test_run_round_promotes_only_a_better_model(store):
    add_annotated_frames(store)
    states = [run_stub_round(store, left_px).state for left_px in (14, 20, 14, 11)]
    assert states == ["promoted", "not promoted", "not promoted", "promoted"]
    assert get_served_name(store) == "stenosis-4"


@pytest.mark.parametrize(
    ("options", "expected_parent"),
    [
        ({}, "stenosis-2"),
        ({"imagenet": True}, "stenosis-2"),
        ({"weights": "14"}, "stenosis-2"),
        ({"weights": "20"}, None),
    ],
)
def test_run_round_starts_from_the_served_model_unless_the_network_differs(
    workspace, monkeypatch, options, expected_parent
):
    add_annotated_frames(workspace, validation_count=0)
    original_init = StubLearner.__init__
    monkeypatch.setattr(
        StubLearner,
        "__init__",
        lambda self, weights="10", imagenet=False: original_init(self, weights),
    )
    for earlier_options in ({"weights": "14"}, {}):
        round_ = run_round(
            workspace, Task.STENOSIS, RoundRequest("stub_learner", options=earlier_options)
        )
        with workspace.sessions.begin() as session:
            deploy_model(session, session.get_one(Model, round_.model_name), "")
    assert (
        run_round(workspace, Task.STENOSIS, RoundRequest(options=options)).parent == expected_parent
    )


def test_run_round_promotes_nothing_with_too_few_validation_frames(workspace):
    add_annotated_frames(workspace, validation_count=17)
    assert run_stub_round(workspace, 10).promotion_decision.reason.startswith(
        "3 more validation frames"
    )
    assert get_served_name(workspace) == "stenosis-starter"
    assert get_status(workspace).tasks[Task.STENOSIS].validation_missing == 3


def test_run_round_neither_trains_on_nor_pseudo_labels_held_out_frames(store):
    add_annotated_frames(store, validation_count=3)
    add_labelled_frame(store, draw_texture(7) // 2, Split.TRAIN, (make_lesion(),))
    add_stills(store, [draw_texture(8) // 2, *map(draw_texture, range(100, 130))])
    frames = {
        int(store.read_frame(frame).sum()): frame for frame in fetch_rows(store, select(Frame))
    }
    run_stub_round(store, 10)
    seen = json.loads((store.models_directory / "stenosis-1" / "stub.json").read_text())["seen"]
    assert {pixel_sum for pixel_sum, _, _ in seen} == {
        pixel_sum for pixel_sum, frame in frames.items() if frame.is_trainable
    }
    assert not frames[int((draw_texture(7) // 2).sum())].is_trainable
    assert sum(is_read for _, is_read, _ in seen) == 4
    assert all(has_labels for _, _, has_labels in seen)
    assert len(fetch_rows(store, select(Annotation))) == 10, "stored a pseudo-label"


@pytest.mark.parametrize(
    ("error", "expected_reason"),
    [
        (OSError(errno.ENOSPC, "No space left_px on device"), "No space left_px on device"),
        (UserError("training diverged"), "training diverged"),
    ],
)
def test_run_round_records_a_failure_and_keeps_the_served_model(
    workspace, monkeypatch, error, expected_reason
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(StubLearner, "fit", raise_error)
    with pytest.raises(type(error)):
        run_stub_round(add_annotated_frames(workspace, 1), 10)
    [round_] = get_status(workspace).rounds
    assert (round_.state, round_.verdict.reason, get_served_name(workspace)) == (
        "failed",
        expected_reason,
        "stenosis-starter",
    )


def test_run_round_resumes_without_retraining_the_teacher(workspace, monkeypatch):
    add_stills(add_annotated_frames(workspace), map(draw_texture, range(100, 120)))
    original_fit = StubLearner.fit
    stages = []

    def interrupt_second_fit(self, examples, task, start, run):
        stages.append(run.folder.name)
        if len(stages) == 2:
            raise KeyboardInterrupt
        original_fit(self, examples, task, start, run)

    monkeypatch.setattr(StubLearner, "fit", interrupt_second_fit)
    with pytest.raises(KeyboardInterrupt):
        run_stub_round(workspace, 10)
    assert get_status(workspace).rounds[0].state == "cut short; it will resume"
    resumed = run_round(workspace, Task.STENOSIS, RoundRequest())
    assert (resumed.id, resumed.state) == (1, RoundState.PROMOTED)
    assert stages == ["teacher", "student", "student"]


def test_run_round_rejects_a_concurrent_round(workspace):
    with workspace.hold_lock("round", ""), pytest.raises(UserError, match="already running"):
        run_stub_round(workspace, 10)


def test_is_round_due_after_enough_annotations_or_enough_time(store):
    def is_due(**settings):
        with store.sessions() as session:
            return is_round_due(session, Task.STENOSIS, Settings(**settings))

    frames = add_stills(store, map(draw_texture, range(3)))
    assert not is_due(round_after_readings=1)
    for frame in frames:
        annotate_frame(store, frame, make_lesion())
    assert (is_due(round_after_readings=4), is_due(round_after_readings=3)) == (False, True)
    with store.sessions.begin() as session:
        session.execute(update(Annotation).values(annotated_at=get_utc_now() - timedelta(hours=25)))
    assert (is_due(), is_due(round_every_hours=0)) == (True, False)
    run_stub_round(store, 10)
    assert not is_due(round_after_readings=1)
