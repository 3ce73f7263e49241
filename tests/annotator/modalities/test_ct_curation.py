"""Readers, names, burned-in text and nnU-Net exports of volumes, through the commands."""

import json
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pytest
from pydicom import dcmread

from annotator.formats.volumes.dicom_seg import write_series
from annotator.imaging.volumes.grid import VoxelGrid
from learners.ct.volume import Volume
from tests.support.factories import save_nifti

CORONARY = ("--task", "ct-coronary")
SHAPE = (6, 24, 20)


def create_volume(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).normal(0, 20, shape).astype(np.int16)


def create_mask(left):
    mask = np.zeros(SHAPE, np.uint8)
    mask[:, 4:10, left : left + 5] = 1
    return mask


def save_case(stem, mask, seed=0):
    save_nifti(create_volume(seed), Path(f"{stem}.img.nii.gz"))
    return save_nifti(mask, Path(f"{stem}.label.nii.gz"))


def read_voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


@pytest.fixture
def export_mask(run, tmp_path_factory):
    def export():
        directory = tmp_path_factory.mktemp("export")
        assert run("export", *CORONARY, "--out", directory)[0] == 0
        [path] = directory.glob("*/*.label.nii.gz")
        return read_voxels(path)

    return export


def test_add_applies_a_mask_that_was_reverted(run, export_mask):
    for left in (2, 12, 2):
        path = save_case("in/1", create_mask(left))
        assert "and 6 readings" in run("add", "in")[1]
        assert np.array_equal(export_mask(), read_voxels(path))
    assert "and 0 readings" in run("add", "in")[1]


@pytest.mark.parametrize(
    "commands", [[["a", "b"]], [["a"], ["b", "--reader", "B"]], [["a"], ["a", "b"], ["a", "b"]]]
)
def test_add_records_a_second_readers_mask_as_a_dispute(run, commands):
    save_case("a/1", create_mask(2))
    save_case("b/1", create_mask(12))
    for arguments in commands:
        assert run("add", *arguments)[0] == 0
    assert "6 frames whose readers disagree" in run("export", *CORONARY, "--out", "out")[2]


def test_add_matches_an_unpaired_mask_by_case_number(run):
    for case in (1, 2):
        save_nifti(create_volume(case), Path(f"in/{case}.nii.gz"))
    run("add", "in")
    assert "6 readings" in run("add", save_nifti(create_mask(2), Path("new/2.label.nii.gz")))[1]
    run("export", *CORONARY, "--out", "out")
    [image] = Path("out").glob("*/*.img.nii.gz")
    assert np.array_equal(read_voxels(image), read_voxels("in/2.nii.gz"))


@pytest.mark.parametrize("flags", [[], ["--keep-names"]])
def test_file_names_are_stored_and_exported_only_with_keep_names(run, flags):
    save_case("in/Testperson_1950-02-03", create_mask(2))
    run("add", "in", *flags)
    run("export", *CORONARY, "--format", "nnunet", "--out", "out")
    for directory in ("workspace", "out"):
        files = [path for path in Path(directory).rglob("*") if path.is_file()]
        content = b"".join(bytes(path) + path.read_bytes() for path in files)
        assert (b"Testperson" in content) == bool(flags)


def test_dry_run_counts_volumes_and_creates_no_workspace(run):
    save_case("in/1", create_mask(2))
    assert "Would add 6 frames (CT volumes: 1) and 6 readings" in run("add", "in", "--dry-run")[1]
    assert not Path("workspace").exists()


def test_nnunet_export_keeps_splits_patients_and_unlabelled_slices(run):
    partial_mask = create_mask(2)
    partial_mask[4:] = 255
    for seed, name in enumerate(("train/p1_scan1", "train/p1_scan2", "val/p2", "test/p3")):
        save_case(f"in/{name}", partial_mask, seed)
    run("add", "in")
    assert run("export", *CORONARY, "--format", "nnunet", "--out", "out")[0] == 0
    assert json.loads(Path("out/dataset.json").read_text()) == {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "coronary artery": 1, "ignore": 2},
        "numTraining": 3,
        "file_ending": ".nii.gz",
    }
    [fold] = json.loads(Path("out/splits_final.json").read_text())
    [name] = fold["val"]
    assert len(fold["train"]) == 2
    expected_image, expected_mask = (f"in/val/p2.{kind}.nii.gz" for kind in ("img", "label"))
    image, mask = f"out/imagesTr/{name}_0000.nii.gz", f"out/labelsTr/{name}.nii.gz"
    assert np.array_equal(read_voxels(image), read_voxels(expected_image))
    assert np.array_equal(read_voxels(mask), read_voxels(expected_mask).clip(max=2))
    assert "and 16 readings" in run("add", "out", "--workspace", "second")[1]
    run("export", *CORONARY, "--out", "again", "--workspace", "second")
    assert "| train | 8 | 0 | 8 | 0 | 1 |" in Path("again/README.md").read_text()
    assert len(list(Path("again").glob("val/*.label.*"))) == 1


def test_add_restores_the_grid_codes_that_version_0_3_0_dropped(run):
    save_case("in/1", create_mask(2))
    run("add", "in")
    [grid_path] = Path("workspace/volumes").rglob("*.json")
    grid = json.loads(grid_path.read_text())
    grid_path.write_text(json.dumps({"shape": grid["shape"], "affine": grid["affine"]}))
    assert run("export", *CORONARY, "--out", "out")[0] == 0
    run("add", "in")
    assert json.loads(grid_path.read_text()) == grid


@pytest.mark.parametrize(
    ("has_text", "is_flagged", "claim"),
    [(False, False, "YES"), (True, False, "YES"), (True, True, "YES"), (False, True, "NO")],
)
def test_dicom_export_claims_identity_removed_only_without_burned_in_text(
    run, has_text, is_flagged, claim
):
    hu, text = create_volume(shape=(3, 256, 256)), np.zeros((256, 256), np.uint8)
    cv2.putText(text, "TESTPERSON 1950-02-03", (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    hu[:, text > 127] = 2000 if has_text else 0
    grid = VoxelGrid.from_spacing(hu.shape, (1, 0.7, 0.7))
    for index, image in enumerate(write_series(Volume(hu, grid.spacing_mm), grid, "1", Path("in"))):
        image.BurnedInAnnotation = "YES" if is_flagged else "NO"
        image.save_as(f"in/{index + 1:04}.dcm")
    mask = save_nifti(np.ones(hu.shape, np.uint8), Path("mask/label.nii.gz"))
    assert ("--allow-burned-in" in run("add", "in")[2]) == (claim == "NO")
    assert run("add", "in", mask, "--allow-burned-in")[0] == 0
    run("export", *CORONARY, "--format", "dicom-seg", "--out", "out")
    files = [dcmread(path) for path in sorted(Path("out").rglob("*.dcm"))]
    assert [file.PatientIdentityRemoved for file in files] == [claim] * 4
    assert files[0].pixel_array.max() < 200
    assert np.array_equal(files[0].pixel_array[60:], hu[0, 60:])
    assert "0 frames and 0 readings" in run("add", "out")[1]
