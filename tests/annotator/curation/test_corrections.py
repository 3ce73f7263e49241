import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from annotator.curation.removal import remove_selection
from annotator.curation.selection import FrameSelection
from annotator.curation.split_plan import FrameSplitState, SplitPolicy, plan_split_groups
from annotator.imaging.cine_storage import read_cine
from annotator.imaging.records import DecodedSeries, Split
from annotator.ingestion.frames import FrameIngester
from annotator.store.tables import Base, Frame, QueueItem, ServedPrediction, TaskDeletion
from annotator.workspace import WorkspaceContext
from learners.tasks import Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    get_ct_phantom,
    make_lesion,
    save_nifti,
)

NAMES = [f"p{patient}_v{video}_00001.png" for patient in range(7) for video in range(2)]


@pytest.mark.parametrize(("answer", "expected_count"), [("n\n", 14), ("", 14), ("y\n", 12)])
def test_remove_asks_for_confirmation(
    run, write_coco, list_frames, monkeypatch, answer, expected_count
):
    write_coco("in", NAMES)
    run("add", "in")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    code, output, _ = run("remove", "--patient", "P3")
    assert "To remove: 2 frames of 1 known patient, and 2 readings" in output
    assert (code, len(list_frames())) == (answer != "y\n", expected_count)
    assert len(list(Path("workspace/images").rglob("*.png"))) == expected_count


def test_remove_leaves_no_row_of_a_patient(store):
    first, _ = add_stills(store, [draw_texture(1), draw_texture(1) // 2], patient="id a")
    annotate_frame(store, first, make_lesion())
    with store.sessions.begin() as session:
        session.add(
            QueueItem(task=Task.STENOSIS, frame_id=first.id, rank=1, reason="", ls_task_id=1)
        )
        session.add(ServedPrediction(task=Task.STENOSIS, frame_id=first.id, regions={}))
    plan = remove_selection(store, FrameSelection(patients=["A"]), confirm=lambda _: True)
    assert (plan.frame_count, plan.label_studio_annotation_count) == (2, 1)
    non_empty_tables = {
        name for name, table in Base.metadata.tables.items() if fetch_rows(store, select(table))
    }
    assert non_empty_tables == {"models", "servings", "task_deletions"}
    assert fetch_rows(store, select(TaskDeletion.frame_key)) == [first.key]


def test_remove_names_the_trained_models_and_deletes_the_audit(run, write_coco, stub_learner):
    write_coco("train", NAMES[:2])
    write_coco("val", NAMES[2:4], first_seed=2)
    run("add", "train", "val")
    run("train", "--learner", "stub_learner")
    run("audit")
    assert "trained on them: none" in run("remove", "--frame", NAMES[2], "--yes")[1]
    assert "trained on them: stenosis-1" in run("remove", f"train/images/{NAMES[0]}", "--yes")[1]
    assert not Path("workspace/audit").exists()


def test_remove_import_restores_the_replaced_annotations(run, write_coco, export_frames):
    write_coco("right", NAMES[:2])
    write_coco("wrong", NAMES[:4], left=40)
    for directory in ("right", "wrong", "wrong"):
        run("add", directory)
    assert [each["frames"] for each in json.loads(run("status", "--json")[1])["imports"]] == [2, 4]
    assert "2 frames stay" in run("remove", "--import", "2", "--yes")[1]
    assert [each["lefts"] for each in export_frames()] == [[5], [5]]
    assert run("add", "wrong")[1].startswith("Added 2 frames and 4 readings")


def test_remove_held_out_duplicate_makes_its_training_frames_trainable(
    run, write_coco, list_frames
):
    write_coco("train", NAMES[:1])
    write_coco("val", NAMES[1:2], first_seed=1)
    run("add", "train")
    run("add", "val")
    assert not list_frames()[0].is_trainable
    run("remove", "--import", "2", "--yes")
    assert [frame.is_trainable for frame in list_frames()] == [True]


def test_remove_rejects_an_ambiguous_frame_name_and_lists_keys(run, write_images, list_frames):
    write_images("in", ["a/1.png", "b/1.png"])
    run("add", "in")
    first, second = list_frames()
    assert first.key[:10] in run("remove", "--frame", "1", "--yes")[2]
    run("remove", "--frame", first.key[:10], "--yes")
    assert [frame.key for frame in list_frames()] == [second.key]


def test_remove_erases_a_key_frame_from_its_cine(workspace, monkeypatch):
    monkeypatch.setattr("annotator.ingestion.frames.select_key_frames", lambda _: [1, 3])
    with workspace.sessions.begin() as session:
        FrameIngester(workspace, session).add_series(
            DecodedSeries("x", [draw_texture(n) for n in range(5)], "x")
        )
    first, second = fetch_rows(workspace, select(Frame).order_by(Frame.id))
    remove_selection(workspace, FrameSelection(frame_names=[first.name]), confirm=lambda _: True)
    cine = read_cine(workspace.get_cine_path(first.series_id))
    errors = [
        np.abs(cine[i] - draw_texture(n).astype(int)).mean() for i, n in enumerate([0, 0, 2, 3, 4])
    ]
    assert max(errors) < 3
    remove_selection(workspace, FrameSelection(frame_names=[second.name]), confirm=lambda _: True)
    assert not workspace.get_cine_path(first.series_id).exists()


def test_remove_deletes_a_slice_with_its_volume(run, tmp_path, list_frames):
    run("add", save_nifti(get_ct_phantom(0).volume.hu, tmp_path / "in" / "1.img.nii.gz"))
    assert run("remove", "--frame", list_frames()[3].name, "--yes")[0] == 0
    assert list_frames() == []
    assert list(Path("workspace/volumes").rglob("*.*")) == []


@pytest.mark.parametrize(
    "options", [("in", "--patient-pattern", r"_([a-z]+)\.png"), ("--metadata", "table.csv")]
)
def test_resplit_puts_corrected_patients_into_one_split(run, write_coco, export_frames, options):
    patients = {f"{10000 + index}_{'abcdefg'[index % 7]}x.png": index % 7 for index in range(21)}
    write_coco("in", list(patients))
    lines = [f"{name},{patient}" for name, patient in patients.items()]
    Path("table.csv").write_text("\n".join(["file,patient", *lines]))
    run("add", "in")
    before = export_frames()
    assert run("resplit", *options, "--dry-run")[1].startswith("Would change the patient of 21")
    assert export_frames() == before
    assert run("resplit", *options)[0] == 0
    assignments = {(each["patient"], each["split"]) for each in export_frames()}
    assert sorted(split for _, split in assignments) == ["train"] * 6 + ["val"]
    assert "of 0 frames and moved 0 frames" in run("resplit", *options)[1]


def test_resplit_separates_frames_that_were_wrongly_one_patient(run, write_coco, list_frames):
    write_coco("in", NAMES)
    run("add", "in", "--patient-pattern", "png")
    run("resplit", "--patient-pattern", r"p\d")
    assert len({frame.split_group_id for frame in list_frames()}) == 7
    assert sum(frame.split is Split.VALIDATION for frame in list_frames()) == 2


def test_resplit_moves_a_whole_patient_and_blinds_its_tasks(
    run, write_coco, list_frames, stub_learner
):
    write_coco("train", NAMES)
    run("add", "train")
    run("train", "--learner", "stub_learner")
    with (workspace := WorkspaceContext(Path("workspace"))).sessions.begin() as session:
        session.add(QueueItem(task=Task.STENOSIS, frame_id=2, rank=1, reason="", ls_task_id=1))
    assert "stenosis-1" in run("resplit", "--frame", NAMES[0], "--split", "test")[1]
    assert [frame.split for frame in list_frames()] == ["test"] * 2 + ["train"] * 12
    assert fetch_rows(workspace, select(QueueItem.needs_blinding)) == [True]


def test_resplit_redraw_holds_out_a_patient_that_no_model_has_seen(
    run, write_coco, list_frames, stub_learner
):
    write_coco("a/train", NAMES[:12])
    write_coco("b/train", NAMES[12:], first_seed=12)
    run("add", "a")
    run("train", "--learner", "stub_learner")
    run("add", "b")
    run("resplit", "--redraw")
    assert [frame.split for frame in list_frames()] == ["train"] * 12 + ["val"] * 2


def test_resplit_is_not_undone_by_adding_the_dataset_again(run, write_coco, list_frames):
    write_coco("in/train", NAMES[:4])
    write_coco("in/val", NAMES[4:6], first_seed=4)
    run("add", "in")
    run("resplit", "--patient", "p2", "--split", "train")
    run("resplit", "--patient", "p0", "--split", "test")
    before = [frame.split for frame in list_frames()]
    assert "keep their split" in run("add", "in")[2]
    assert [frame.split for frame in list_frames()] == before
    assert not any(frame.split_group.is_excluded_from_training for frame in list_frames())


def test_resplit_rejects_metadata_with_one_patient_in_two_splits(run, write_coco):
    write_coco("in", NAMES[:2])
    run("add", "in")
    Path("table.csv").write_text(f"file,split\n{NAMES[0]},train\n{NAMES[1]},val")
    assert "cannot be in several splits" in run("resplit", "--metadata", "table.csv")[2]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    records=st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from(Split), st.booleans(), st.booleans()),
        max_size=20,
    ),
    near_duplicates=st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=4),
    policy=st.sampled_from([SplitPolicy.REPAIR, SplitPolicy.REDRAW]),
)
def test_plan_split_groups_has_one_split_per_patient_and_excludes_leaking_duplicates(
    records, near_duplicates, policy
):
    frames = [
        FrameSplitState(index, "", frozenset({str(patient)}), split, 0, is_declared, is_trained_on)
        for index, (patient, split, is_declared, is_trained_on) in enumerate(records)
    ]
    near_duplicates = [pair for pair in near_duplicates if max(pair) < len(frames)]
    groups = plan_split_groups(frames, near_duplicates, policy)
    group_by_frame_id = {frame.id: group for group in groups for frame in group.frames}
    assert sum(len(group.frames) for group in groups) == len(group_by_frame_id) == len(frames)
    assert len({(f.keys, group_by_frame_id[f.id].split) for f in frames}) == len(
        {f.keys for f in frames}
    )
    for pair in near_duplicates:
        linked = [group_by_frame_id[frame_id] for frame_id in pair]
        if linked[0].split is not linked[1].split:
            assert all(group.is_excluded for group in linked if group.split is Split.TRAIN)
