"""Pairing, splits, patients and unlabelled slices of NIfTI data sets."""

import json

import nibabel
import numpy as np
import pytest

from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.formats.volumes.mask_pairs import VolumeLayout
from annotator.imaging.discovery.scan import SkipReason, find_files
from annotator.imaging.records import FileError, Split
from annotator.imaging.volumes.records import CtSeries
from learners.ct.slices import UNLABELLED
from learners.tasks import Task

HU = np.random.default_rng(0).integers(-1000, 1500, (8, 8, 10)).astype(np.int16)
MASK = (HU > 900).astype(np.uint8)


@pytest.fixture
def read_files(tmp_path):
    """Write arrays as NIfTI and anything else as JSON, then return what is read and the notes."""

    def read(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, np.ndarray):
                nibabel.save(nibabel.Nifti1Image(content, np.eye(4)), tmp_path / name)
            else:
                (tmp_path / name).write_text(json.dumps(content))
        paths = find_files([tmp_path])
        volumes = CtVolumeReader(paths, **options)
        assert volumes.files == set(paths)
        return list(volumes.read_volumes()), volumes.notes

    return read


def list_labelled_slices(series):
    return np.flatnonzero(series.mask.classes.max(axis=(1, 2)) != UNLABELLED).tolist()


@pytest.mark.parametrize(
    ("name", "value"), [("ignore", 2), ("Ignore", 255), ("unlabeled", 2), ("ignore", [2])]
)
def test_read_volumes_treats_the_ignore_label_as_unlabelled(read_files, name, value):
    mask = MASK.copy()
    mask[:, :, 5:] = mask[0, 0, 2] = np.max(value)
    labels = {"background": 0, "coronary artery": 1, name: value}
    files = {"imagesTr/c_1_0000.nii": HU, "labelsTr/c_1.nii": mask}
    [series], notes = read_files({**files, "dataset.json": {"labels": labels}})
    assert (series.mask.task, list_labelled_slices(series)) == (Task.CT_CORONARY, [0, 1, 3, 4])
    assert "CT slices marked as partly unknown, left unlabelled: 1" in notes


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [([], []), ([4], [4]), ([1, 4, 7], [1, 4, 7]), ([4, 5, 6], list(range(10)))],
)
def test_read_volumes_leaves_empty_slices_of_a_sparse_mask_unlabelled(read_files, drawn, expected):
    files = {"1.img.nii": HU, "1.label.nii": MASK * np.isin(np.arange(10), drawn)}
    [series], notes = read_files(files)
    assert list_labelled_slices(series) == expected
    assert any("--empty-is-negative" in note for note in notes) == (len(expected) < 10)
    [series], _ = read_files(files, empty_is_negative=True)
    assert len(list_labelled_slices(series)) == 10


def test_read_volumes_rejects_a_mask_on_single_sagittal_planes(read_files):
    mask = np.zeros_like(MASK)
    mask[::3] = 1
    (error, series), _ = read_files({"1.img.nii": HU, "1.label.nii": mask})
    assert "coronal or sagittal planes" in error.cause
    assert series.mask is None


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/1.nii", "labels/1.nii", None),
        ("1.nii", "masks/1_seg.nii", None),
        ("images/val/1.nii", "labels/val/1.nii", Split.VALIDATION),
        ("test/CT/1.nii", "test/ground_truth/1.nii", Split.TEST),
        ("val/7/img.nii", "val/7/label.nii", Split.VALIDATION),
        ("val/imagesTr/1_0000.nii", "val/labelsTr/1.nii", Split.VALIDATION),
        ("imagesTr/la_0000.nii", "labelsTr/la_0000.nii", None),
    ],
)
def test_read_volumes_pairs_masks_across_directories(read_files, tmp_path, image, mask, split):
    (tmp_path / "train").mkdir()
    [series], _ = read_files({image: HU, mask: MASK})
    assert np.array_equal(series.mask.classes, series.volume.hu > 900)
    assert series.split is split


@pytest.mark.parametrize("task", [Task.CT_CORONARY, Task.CT_STRUCTURES])
def test_read_volumes_takes_pairs_and_task_from_an_explicit_layout(read_files, tmp_path, task):
    layout = VolumeLayout(tmp_path / "raw", tmp_path / "drawn", task)
    [series], _ = read_files({"raw/a/1.nii": HU, "drawn/a/1.nii": MASK}, layout=layout)
    assert series.mask.task is task


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("segmentations/aorta.nii", MASK, "nothing says of what"),
        ("aorta_mask.nii", MASK, "not of the coronary arteries"),
        ("2.label.nii", MASK, "no image beside it has its name"),
        ("instances.nii", MASK * np.int16(1000), "not a CT in Hounsfield units"),
        ("probabilities.nii", MASK * np.float32(0.9), "probability map"),
        ("Segmentation.seg.nrrd", "NRRD0004", "save it as .nii.gz"),
    ],
)
def test_read_volumes_reports_an_unusable_mask_and_yields_no_volume_for_it(
    read_files, name, content, cause
):
    results, _ = read_files({"1.img.nii": HU, name: content})
    error, series = sorted(results, key=lambda result: isinstance(result, CtSeries))
    assert isinstance(error, FileError)
    assert cause in error.cause
    assert (series.name, series.mask) == ("1.img.nii", None)


def test_read_volumes_uses_nnunets_ct_channel_and_single_fold(read_files):
    description = {"channel_names": {"0": "PET", "1": "CT"}, "labels": {"aorta": 1}}
    files = {"imagesTr/a_0000.nii": abs(HU), "imagesTr/a_0001.nii": HU, "labelsTr/a.nii": MASK}
    folds = [{"train": [], "val": ["a"]}]
    results, _ = read_files({**files, "dataset.json": description, "splits_final.json": folds})
    skipped, series = results
    assert isinstance(skipped, SkipReason)
    assert (series.split, series.mask.labels) == (Split.VALIDATION, ("aorta",))
    assert series.name == "a_0001.nii"


def test_read_volumes_rejects_a_dataset_that_declares_mr(read_files):
    description = {"modality": {"0": "MRI"}, "labels": {"1": "left atrium"}}
    [error], _ = read_files({"imagesTr/la_3.nii": HU, "dataset.json": description})
    assert error.cause == "the volume is not a CT: dataset.json says MRI"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("7.img.nii", "7"),
        ("case_12_followup.nii", "case_12"),
        ("sub-07_ses-2_ct.nii", "sub-07"),
        ("patient3/scan2.nii", "patient3"),
        ("41/ct.nii", "41"),
        ("train/7.nii", None),
        ("train/p7_phase2.nii", "p7"),
        ("Testperson_2020-01-02.nii", "Testperson"),
        ("41/20200102.nii", "41"),
        ("heart.nii", None),
    ],
)
def test_read_volumes_infers_the_patient_from_the_path(read_files, name, expected):
    [series], _ = read_files({name: HU})
    assert series.patient == expected


def test_read_volumes_infers_no_patient_from_a_repeated_scan_number(read_files):
    volumes, _ = read_files({"first/scan1.nii": HU, "second/scan1.nii": HU})
    assert [series.patient for series in volumes] == [None, None]
