import json
import os
import re
import shutil
import zipfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
from sqlalchemy.exc import OperationalError

from annotator.formats.base.attributions import DANILOV
from annotator.imaging.records import Split
from tests.support.factories import draw_texture

SURNAMES = ["abel", "baker", "cohen", "diaz", "evans", "fox", "gold"]


def count_splits_by_patient(frames):
    splits = defaultdict(set)
    for frame in frames:
        splits[frame.series.patient_id].add(frame.split)
    return sorted(map(len, splits.values()))


def read_status(run):
    return json.loads(run("status", "--json")[1])


def test_add_parses_patients_from_public_name_patterns(run, write_coco, list_frames):
    names = [f"p{p}_v{v}_00001.png" for p in range(4) for v in range(3)]
    names += [f"14_00{p}_{v}_0001_bmp.rf.0a1b.png" for p in range(3) for v in range(3)]
    write_coco("in", names)
    run("add", "in")
    assert count_splits_by_patient(list_frames()) == [1] * 7
    assert {frame.split for frame in list_frames()} == {Split.TRAIN, Split.VALIDATION}
    assert list_frames()[-1].name == "14_002_2_0001"


def test_add_credits_danilov_frames_in_any_format(run, write_coco, list_frames):
    write_coco("in", ["14_002_5_0016.png", "1.png"])
    cv2.imwrite("14_002_6_0020.png", draw_texture(99))
    run("add", "in", "14_002_6_0020.png")
    credits = {frame.name: frame.series.attribution for frame in list_frames()}
    assert credits == {"14_002_5_0016": DANILOV, "14_002_6_0020": DANILOV, "1": None}


@pytest.mark.parametrize("pattern", [r"^[^/]+", r"(\w+)/\d", r"/in/(?P<patient>\w+)/(?P<study>\d)"])
def test_patient_pattern_is_searched_in_the_path(run, write_images, list_frames, pattern):
    write_images("in", [f"{name}/{index}.png" for name in SURNAMES for index in range(2)])
    assert run("add", "in", "--patient-pattern", pattern)[0] == 0
    assert count_splits_by_patient(list_frames()) == [1] * 7
    assert read_status(run)["patients"]["studies"] == (14 if "study" in pattern else 0)


def test_patient_pattern_matches_archive_members(run, write_images, list_frames):
    write_images("in", [f"{name}/{index}.png" for name in SURNAMES[:3] for index in "12"][::2])
    with zipfile.ZipFile("in.zip", "w") as archive:
        for index, path in enumerate(Path("in").rglob("*.png")):
            archive.write(path, f"{path.parent.name}/{index}.png")
    run("add", "in.zip", "--patient-pattern", r"zip/(\w+)/")
    assert count_splits_by_patient(list_frames()) == [1] * 3


def test_patient_pattern_without_a_match_stores_nothing(run, write_images, list_frames):
    write_images("in", ["1.png"])
    assert "matches no path" in run("add", "in", "--patient-pattern", "MRN(\\d+)")[2]
    assert list_frames() == []


@pytest.mark.parametrize(
    "table",
    [
        "file,patient,study,site,view,split\na/1.png,X1,1,North,LAO,val\n2.png,X1,2,,,\nb,7,1,,,test",
        "Cohort list\n\nFile name;Patient ID;Study;Site;View;Split\r\n"
        "A\\1;x1;1;North;LAO;Validation\r\n\r\n2.PNG;X1;2.0;#N/A;n/a;\r\nb/;7;1;;;TEST\r\n",
    ],
)
def test_metadata_gives_patients_studies_and_splits(run, write_images, list_frames, table):
    write_images("in", ["a/1.png", "a/2.png", "b/1.png", "b/2x.png"])
    Path("in/table.csv").write_text(table)
    assert run("add", "in", "--metadata", "in/table.csv")[0] == 0
    frames = list_frames()
    assert [frame.split for frame in frames] == ["val", "val", "test", "test"]
    assert (frames[0].series.site, frames[0].series.view) == ("North", "LAO")
    assert (frames[1].series.site, frames[1].series.view) == (None, None)
    assert list(read_status(run)["patients"].values()) == [2, 3, 0, 0]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("file,patient\n1.png,a", "row 2: the name occurs in several directories"),
        ("file,patient\n9.png,a", "no row of table.csv names one of the files"),
        ("file,patient\na/1.png,a\na/1.png,b", "row 3: row 2 gives other values"),
        ("file,split\na/1.png,later", "row 2: split 'later' is not one of"),
        ("picture,patient\n1.png,a", "needs the column file"),
    ],
)
def test_metadata_is_rejected_if_ambiguous(run, write_images, list_frames, table, expected):
    write_images("in", ["a/1.png", "b/1.png"])
    Path("table.csv").write_text(table)
    assert expected in run("add", "in", "--metadata", "table.csv")[2]
    assert list_frames() == []


def test_add_groups_related_names_without_assigning_patients(run, write_coco, list_frames):
    write_coco("in", [f"{name}_{index}.png" for index in range(3) for name in SURNAMES])
    assert "none is known for 21 frames in 7 groups" in run("add", "in")[2]
    splits = [frame.split for frame in list_frames()]
    assert splits == splits[:7] * 3
    assert Split.VALIDATION in splits
    assert "21 frames have no patient" in run("status")[1]
    audit = run("audit")[1]
    assert "21 frames have no patient" in audit
    assert "Leaks between splits: 0" not in audit


def test_add_prefers_declared_splits_to_name_groups(run, write_coco, list_frames):
    write_coco("in/train", ["cohort_1.png", "cohort_2.png"])
    write_coco("in/val", ["cohort_3.png"], first_seed=2)
    run("add", "in")
    assert [frame.is_trainable for frame in list_frames()] == [True, True, False]


def test_add_exports_a_patient_declared_in_two_splits_in_one(run, write_coco, export_frames):
    write_coco("in/train", [f"p{p}_v1_00001.png" for p in range(4)])
    write_coco("in/val", ["p0_v2_00001.png", "p5_v1_00001.png"], first_seed=4)
    write_coco("in/test", ["p5_v2_00001.png"], first_seed=6)
    assert "puts in several splits: 2" in run("add", "in")[2]
    exported = sorted((record["file_name"][:2], record["split"]) for record in export_frames())
    training = [(f"p{p}", "train") for p in (1, 2, 3)]
    assert exported == [("p0", "val"), *training, ("p5", "test")]
    assert run("audit")[1].count("one patient, in") == 2


def test_add_resplits_a_frame_level_split_by_patient(run, write_coco, list_frames):
    write_coco("in/train", [f"p{p}_v{v}_00001.png" for p in range(7) for v in (1, 2)])
    write_coco("in/val", [f"p{p}_v3_00001.png" for p in range(7)], first_seed=14)
    run("add", "in")
    assert count_splits_by_patient(list_frames()) == [1] * 7
    assert sum(frame.is_trainable for frame in list_frames()) in (15, 18)


def test_add_moves_existing_frames_to_their_declared_split(run, write_coco, list_frames):
    write_coco("val", [f"{index}.png" for index in range(4)])
    run("add", "val/images")
    assert list_frames()[0].split is Split.TRAIN
    assert "moved to their declared split" in run("add", "val")[2]
    assert {frame.split for frame in list_frames()} == {Split.VALIDATION}


def test_add_applies_split_directories_and_option_to_unlabelled_files(
    run, write_images, list_frames
):
    write_images("in", ["train/1.png", "val/1.png", "val/2.png"])
    write_images("more", ["1.png", "2.png"], first_seed=3)
    run("add", "in")
    run("add", "more", "--split", "test")
    assert [frame.split for frame in list_frames()] == ["train", "val", "val", "test", "test"]


def test_dry_run_changes_nothing_and_prints_the_real_summary(run, write_coco, list_frames):
    for first_seed, directory in ((0, "first"), (20, "second")):
        write_coco(directory, [f"{name}_{directory}.png" for name in SURNAMES], first_seed)
        before = sorted(Path("workspace").rglob("*.png")), Path("workspace").exists()
        code, preview, _ = run("add", directory, "--dry-run")
        assert (sorted(Path("workspace").rglob("*.png")), Path("workspace").exists()) == before
        _, out, err = run("add", directory)
        summary = re.sub(r"(?m)^.*%\n", "", err)  # Without progress lines.
        assert (code, preview) == (0, out.replace("Added", "Would add") + summary)
        assert "Classes   stenosis (7)" in preview
    assert len(list_frames()) == 14


def test_add_imports_annotations_from_explicit_mask_directories(run, write_images):
    write_images("a", ["1.png", "2.png"])
    Path("b").mkdir()
    cv2.imwrite("b/1.png", np.pad(np.full((20, 20), 255, np.uint8), 22))
    code, out, err = run("add", "--images", "a", "--masks", "b", "--task", "stenosis")
    assert (code, out) == (0, "Added 2 frames and 1 reading.\n")
    assert "Tasks     stenosis (1)" in err


def test_add_stores_negatives_only_with_empty_is_negative(run, write_coco):
    write_coco("in", [f"{index}.png" for index in range(5)])
    document = json.loads(Path("in/labels.json").read_text())
    document["annotations"] = document["annotations"][:1]
    Path("in/labels.json").write_text(json.dumps(document))
    assert "0 negatives, 4 left unlabelled" in run("add", "in")[2]
    assert "4 negatives, 0 left unlabelled" in run("add", "in", "--empty-is-negative")[2]


def test_add_applies_a_reverted_label_file(run, write_coco, export_frames):
    for left in (5, 40, 5):
        write_coco("in", ["1.png"], left=left)
        run("add", "in")
        assert export_frames()[0]["lefts"] == [left]
    assert read_status(run)["tasks"]["stenosis"]["readings"] == 1


@pytest.mark.parametrize("first_reader", [(), ("--reader", "A")])
def test_add_opens_and_resolves_a_dispute_with_a_named_second_reader(run, write_coco, first_reader):
    write_coco("in", ["1.png"])
    run("add", "in", *first_reader)
    for left, expected in ((40, 1), (6, 0)):
        write_coco("in", ["1.png"], left=left)
        run("add", "in", "--reader", "B")
        task = read_status(run)["tasks"]["stenosis"]
        assert (task["readings"], task["disputed"]) == (2, expected)


def test_add_treats_two_label_files_as_two_readers(run, write_coco):
    write_coco("in", ["1.png"], file_name="a.json")
    write_coco("in", ["1.png"], left=40, file_name="b.json")
    assert "now disputed: 1" in run("add", "in")[2]
    assert "0 readings" in run("add", "in")[1]
    write_coco("in", ["1.png"], left=42, file_name="b.json")
    run("add", "in/b.json")
    task = read_status(run)["tasks"]["stenosis"]
    assert (task["readings"], task["disputed"]) == (2, 1)


def test_add_replaces_an_identifying_name_and_trace_finds_it(run, write_coco, list_frames):
    write_coco("in", ["Testperson_1950-02-03.png", "7.png"])
    run("add", "in")
    run("export", "--out", "out")
    files = [path for root in ("workspace", "out") for path in Path(root).rglob("*")]
    content = b"".join(bytes(path) + path.read_bytes() for path in files if path.is_file())
    assert b"testperson" not in content.lower()
    traced = [line.split()[:2] for line in run("trace", "in")[1].splitlines()[1:]]
    assert traced == [
        ["images/Testperson_1950-02-03.png", list_frames()[0].name],
        ["images/7.png", "7"],
    ]


def test_pseudonymize_replaces_kept_names(run, write_coco, list_frames):
    write_coco("in", ["Testperson_1.png", "7.png"])
    run("add", "in", "--keep-names")
    assert [frame.name for frame in list_frames()] == ["Testperson_1", "7"]
    assert run("pseudonymize")[1] == "Replaced the names of 1 frame.\n"
    assert not any(b"Testperson" in p.read_bytes() for p in Path("workspace").glob("annotator.db*"))


@pytest.mark.parametrize("options", [(), ("--keep-names",), ("--patient-pattern", "art.+")])
def test_add_and_trace_accept_a_name_that_is_not_utf8(run, write_images, options):
    write_images("in", [os.fsdecode(b"art\xe8re\n_1.png")])
    assert run("add", "in", *options)[:2] == (0, "Added 1 frame and 0 readings.\n")
    assert len(run("trace", "in")[1].splitlines()) == 2


def test_add_reports_a_full_database_in_one_line(run, write_images, monkeypatch):
    def fail(*_, **__):
        raise OperationalError("INSERT", {}, Exception("database or disk is full"))

    write_images("in", ["1.png"])
    monkeypatch.setattr("annotator.ingestion.frames.add_identifiers", fail)
    code, _, err = run("add", "in")
    assert (code, "disk is full" in err, "\n" in err) == (1, True, False)


@pytest.mark.parametrize(
    "command",
    ["status", "audit", "readers", "export --out out", "trace .", "resplit", "remove --import 1"],
)
def test_commands_do_not_recreate_a_moved_workspace(run, workspace, command):
    shutil.move(workspace.directory, "moved")
    assert f"there is no workspace at {Path.cwd() / 'workspace'}" in run(*command.split())[2]
    assert not workspace.directory.exists()
