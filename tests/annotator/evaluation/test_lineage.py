import json

import pytest
from sqlalchemy import select, update

from annotator.evaluation.lineage import (
    LINEAGE_FILE_NAME,
    UnseenFrameFilter,
    find_trained_split_group_ids,
    list_models_trained_on,
)
from annotator.exporting.models import add_model, export_model
from annotator.imaging.records import LabelledFrame, Split
from annotator.store.queries.models import deploy_model
from annotator.store.tables import Frame, Model, Patient, Series, SplitGroup
from annotator.training.datasets import list_validation_frames
from annotator.training.rounds import RoundRequest, run_round
from annotator.workspace import WorkspaceContext
from learners.tasks import Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    draw_texture,
    fetch_rows,
    make_lesion,
)

pytestmark = pytest.mark.usefixtures("stub_learner")


def add_frame(workspace, seed, split=Split.TRAIN, **fields):
    return add_labelled_frame(workspace, draw_texture(seed), split, (make_lesion(),), **fields)


def train_and_serve(workspace, **options):
    round_ = run_round(workspace, Task.STENOSIS, RoundRequest("stub_learner", options=options))
    with workspace.sessions.begin() as session:
        deploy_model(session, session.get_one(Model, round_.model_name), "")
    return round_


def move_to_validation(workspace, frame):
    with workspace.sessions.begin() as session:
        session.execute(
            update(SplitGroup).filter_by(id=frame.split_group_id).values(split=Split.VALIDATION)
        )
        session.execute(update(Frame).filter_by(id=frame.id).values(split=Split.VALIDATION))


def list_scorable_group_ids(workspace, model_name):
    frames = list_validation_frames(
        workspace, Task.STENOSIS, [workspace.models_directory / model_name]
    )
    return [int(frame.patient) for frame in frames]


@pytest.mark.parametrize("is_from_0_3_0", [False, True])
def test_list_validation_frames_excludes_training_frames_of_ancestors(store, is_from_0_3_0):
    moved, unseen = add_frame(store, 0), add_frame(store, 1, Split.VALIDATION)
    train_and_serve(store)
    move_to_validation(store, moved)
    later = add_frame(store, 2)
    train_and_serve(store)
    for path in store.models_directory.glob(f"*/{LINEAGE_FILE_NAME}") if is_from_0_3_0 else ():
        path.unlink()
    assert list_scorable_group_ids(store, "stenosis-2") == [unseen.split_group_id]
    assert list_scorable_group_ids(store, "unet-starter") == [
        moved.split_group_id,
        unseen.split_group_id,
    ]
    assert list_models_trained_on(store, [moved]) == ["stenosis-1", "stenosis-2"]
    assert list_models_trained_on(store, [later]) == ["stenosis-2"]
    assert list_models_trained_on(store, [unseen]) == []
    assert find_trained_split_group_ids(store) == {moved.split_group_id, later.split_group_id}


def test_list_validation_frames_excludes_training_patients_and_near_duplicates(workspace):
    add_frame(workspace, 0, patient="a")
    add_frame(workspace, 1)
    corrected = add_frame(workspace, 2)
    train_and_serve(workspace)
    add_frame(workspace, 3, Split.VALIDATION, patient="a")
    add_labelled_frame(workspace, draw_texture(1) // 2, Split.VALIDATION, (make_lesion(),))
    sibling = add_frame(workspace, 4, Split.VALIDATION)
    with workspace.sessions.begin() as session:
        session.add(Patient(id="b"))
        is_either_series = Series.id.in_([corrected.series_id, sibling.series_id])
        session.execute(update(Series).where(is_either_series).values(patient_id="b"))
    unseen = add_frame(workspace, 5, Split.VALIDATION, patient="c")
    assert list_scorable_group_ids(workspace, "stenosis-1") == [unseen.split_group_id]


def test_lineage_is_independent_of_database_rows_and_is_exported(workspace, tmp_path):
    add_frame(workspace, 0)
    add_frame(workspace, 1, patient="a")
    train_and_serve(workspace)
    other_workspace = WorkspaceContext(tmp_path / "emptied")
    other_workspace.secrets.hash_key = workspace.secrets.hash_key
    unseen = add_frame(other_workspace, 2, Split.VALIDATION)
    add_frame(other_workspace, 0, Split.VALIDATION)
    add_frame(other_workspace, 3, Split.VALIDATION, patient="a")
    exported = export_model(workspace.models_directory / "stenosis-1", tmp_path / "exported")
    name = add_model(other_workspace, exported, Task.STENOSIS)
    assert list_scorable_group_ids(other_workspace, name.removeprefix("stenosis-")) == [
        unseen.split_group_id
    ]


def test_list_models_trained_on_counts_pseudo_labelled_frames(workspace):
    add_frame(workspace, 0)
    add_stills(workspace, map(draw_texture, range(1, 9)))
    train_and_serve(workspace)
    unlabelled = next(
        frame for frame in fetch_rows(workspace, select(Frame))[1:] if frame.is_trainable
    )
    assert list_models_trained_on(workspace, [unlabelled]) == ["stenosis-1"]


def test_gate_excludes_training_frames_of_the_served_model_and_warns_before_training(
    workspace, caplog
):
    workspace.settings.gate_frames = 3
    moved, *_ = (add_frame(workspace, seed) for seed in range(2))
    for seed in (2, 3):
        add_frame(workspace, seed, Split.VALIDATION)
    train_and_serve(workspace, weights="14")
    move_to_validation(workspace, moved)
    caplog.clear()
    warnings_by_stage = {}
    round_ = run_round(
        workspace,
        Task.STENOSIS,
        RoundRequest("stub_learner", options={"weights": "10"}),
        lambda stage, _: warnings_by_stage.setdefault(stage, caplog.messages),
    )
    expected = "1 more validation frame with regions is needed"
    assert (round_.parent, round_.promotion_decision.reason) == (None, expected)
    assert warnings_by_stage["scoring"] == [f"stenosis-2 cannot be promoted: {expected}"]


def test_unseen_frame_filter_drops_whole_patients(workspace):
    add_frame(workspace, 0)
    add_frame(workspace, 1, patient="a")
    train_and_serve(workspace)
    frames = [
        LabelledFrame(str(seed), (64, 64), draw_texture(seed).copy, {}, patient=patient)
        for seed, patient in [(0, "renamed"), (2, "renamed"), (3, "a"), (4, "b"), (5, None)]
    ]
    unseen_filter = UnseenFrameFilter(workspace, [workspace.models_directory / "stenosis-1"])
    assert [frame.name for frame in unseen_filter(frames)] == ["4", "5"]
    assert len(frames) - len(unseen_filter(frames)) == 3


def test_evaluate_scores_only_the_frames_that_were_not_trained_on(workspace, run):
    add_frame(workspace, 0)
    train_and_serve(workspace)
    run("export", "--out", "trained")
    assert "every patient in trained was trained on" in run("evaluate", "trained")[2]
    add_frame(workspace, 1, Split.VALIDATION)
    run("export", "--out", "both")
    _, output, errors = run("evaluate", "both", "--json")
    assert (json.loads(output)["frames"], "Left out 1 frame of" in errors) == (1, True)
