import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

import annotator
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from annotator.snapshots.content import capture_snapshot
from annotator.snapshots.storage import create_snapshot, load_snapshot
from learners.errors import UserError
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box, Mask
from learners.tasks import STENOSIS, VESSEL, Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    make_lesion,
)


@pytest.fixture
def frames(workspace):
    """One frame for each of the patients p0 to p3. The last one is in validation."""
    return [
        add_labelled_frame(
            workspace,
            draw_texture(seed),
            Split.VALIDATION if seed == 3 else Split.TRAIN,
            (make_lesion(10 + seed),),
            name=f"{seed}.png",
            patient=f"p{seed}",
        )
        for seed in range(4)
    ]


def correct_frame(workspace, frame, *regions):
    annotate_frame(workspace, frame, *regions, is_adjudication=True)


def read_files(directory):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_load_snapshot_returns_every_kind_of_region_and_the_same_hash(store):
    lesion = make_lesion(grade=Grade.P70_90, measurement=Measurement(2, 8, 30), segment="9a")
    regions = (lesion, Region(STENOSIS, Box(1, 2, 30, 40)))
    [frame] = add_stills(store, [draw_texture(0)])
    annotate_frame(store, frame, *regions)
    vessel = Region(VESSEL, Mask.from_array(draw_texture(1) > 128))
    annotate_frame(store, frame, vessel, task=Task.VESSELS)
    info = create_snapshot(store, "v1")
    snapshot = load_snapshot(store, info.hash[:8])
    assert snapshot.content_hash == info.hash
    assert snapshot.entries[0].labels == {Task.STENOSIS: regions, Task.VESSELS: (vessel,)}


def test_content_hash_depends_on_labels_and_splits_but_not_on_history(workspace, frames, run):
    def compute_hash():
        return capture_snapshot(workspace, "").content_hash

    original_hash = compute_hash()
    correct_frame(workspace, frames[0], make_lesion(11))
    corrected_hash = compute_hash()
    correct_frame(workspace, frames[0], make_lesion(10))
    assert compute_hash() == original_hash != corrected_hash
    run("resplit", "--patient", "p1", "--split", "test")
    assert compute_hash() not in (original_hash, corrected_hash)


def test_snapshot_keeps_its_labels_and_splits_for_export_evaluate_and_diff(workspace, frames, run):
    def evaluate(*arguments):
        return json.loads(run("evaluate", "--json", *arguments)[1])

    run("snapshot", "create", "v1")
    run("export", "--snapshot", "v1", "--out", "before")
    correct_frame(workspace, frames[3])
    run("resplit", "--patient", "p1", "--split", "val")
    add_labelled_frame(workspace, draw_texture(9), Split.TEST, name="9.png")
    run("export", "--snapshot", "V1", "--out", "after")
    assert read_files("before") == read_files("after")
    [info] = json.loads(run("snapshot", "list", "--json")[1])
    assert info["hash"] in Path("after/README.md").read_text()
    assert [evaluate("--snapshot", "v1")["frames"], evaluate()["frames"]] == [1, 2]
    assert evaluate("--snapshot", "v1")["frames_with_lesions"] == 1
    assert evaluate("--split", "test")["frames_without_lesions"] == 1
    changes = json.loads(run("snapshot", "diff", "v1", "--json")[1])
    assert [tuple(change.values()) for change in changes] == [
        ("1", "split changed", None, "train", "val"),
        ("3", "label changed", "stenosis", "1 region", "0 regions"),
        ("9", "frame added", None, None, "test"),
        ("9", "label added", "stenosis", None, "0 regions"),
    ]
    assert run("snapshot", "diff", "v1", "v1")[1] == "No differences\n"


@pytest.mark.parametrize("name", ["", "../v", "-v", "round-1", "v 2", "x" * 65, "V1", "v1"])
def test_create_snapshot_rejects_an_invalid_or_used_name(workspace, frames, name):
    info = create_snapshot(workspace, "v1")
    assert create_snapshot(workspace, "v1") == info
    correct_frame(workspace, frames[0])
    with pytest.raises(UserError, match="snapshot"):
        create_snapshot(workspace, name)
    assert annotator.Workspace(workspace.directory).list_snapshots() == [info]


def test_remove_deletes_a_patient_from_every_snapshot(workspace, frames, run, stub_learner, caplog):
    info = create_snapshot(workspace, "v1")
    correct_frame(workspace, frames[1], make_lesion(30))
    run("train", "--learner", "stub_learner")
    assert "Snapshots that lose them: round-1, v1" in run("remove", "--patient", "p0", "-y")[1]
    for path in (workspace.directory / "snapshots").iterdir():
        text = gzip.decompress(path.read_bytes()).decode()
        assert frames[1].key in text
        assert not any(value in text for value in (frames[0].key, frames[0].series.patient_id))
    assert "1 frame, 1 label" in run("snapshot", "list")[1]
    result = annotator.Workspace(workspace.directory).train(learner="stub_learner", snapshot="v1")
    assert len(result.provenance.readings) == 2
    assert result.provenance.snapshot_hash != info.hash
    assert "has changed snapshot v1" in caplog.text


def test_remove_deletes_an_imports_labels_from_a_snapshot(workspace, run):

    frame = LabelledFrame("1.png", (64, 64), draw_texture(0).copy, {})
    labelled = replace(frame, labels={Task.STENOSIS: (make_lesion(),)})
    registry.export([labelled], Task.STENOSIS, "coco", Path("labelled"))
    run("add", next(Path("labelled").rglob("*.png")).copy("1.png"))
    run("add", "labelled")
    run("snapshot", "create", "v1")
    run("remove", "--import", 2, "--yes")
    [entry] = load_snapshot(workspace, "v1").entries
    assert entry.labels == {}
    assert "0 frames, 1 label" in run("snapshot", "list")[1]


def test_load_snapshot_reports_a_truncated_file(workspace, frames):
    create_snapshot(workspace, "v1")
    path = workspace.directory / "snapshots" / "v1.jsonl.gz"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="is damaged"):
        load_snapshot(workspace, "v1")
