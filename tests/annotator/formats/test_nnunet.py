import json

import numpy as np
import pytest
from PIL import Image

from annotator.formats.base.manifest import MANIFEST_FILE_NAME
from annotator.formats.registry import export
from annotator.imaging.records import Split
from learners.errors import UserError
from learners.regions import Grade, Region
from learners.shapes import Box, Mask
from learners.tasks import Task

EMPTY = np.zeros((80, 100), np.uint8)
TWO_BLOCKS = EMPTY.copy()
TWO_BLOCKS[10:20, 10:30] = TWO_BLOCKS[50:60, 40:50] = 1


@pytest.fixture
def write_dataset(write_file):
    def write(masks, **labels):
        write_file(
            "dataset.json", {"labels": {"background": 0, **labels}, "channel_names": {"0": "XA"}}
        )
        for index, mask in enumerate(masks):
            write_file(f"imagesTr/case_{index}_0000.png")
            if mask is not None:
                write_file(f"labelsTr/case_{index}.png", mask)

    return write


@pytest.mark.parametrize(
    ("label", "task", "region_count"),
    [
        ("Coronary arteries", Task.VESSELS, 1),
        ("stenosis", Task.STENOSIS, 2),
        ("lesion", Task.STENOSIS, 2),
        ("segment 9a", Task.SEGMENTS, 1),
    ],
)
@pytest.mark.parametrize("value", [1, 255])
def test_find_takes_the_task_from_label_names(
    write_dataset, find_datasets, tmp_path, label, task, region_count, value
):
    write_dataset([TWO_BLOCKS * value], **{label: 1})
    [dataset] = find_datasets(tmp_path)
    [frame] = dataset.frames
    masks = [region.shape.to_mask(frame.size_hw) for region in frame.labels[task]]
    assert (frame.name, len(masks)) == ("case_0.png", region_count)
    assert np.array_equal(sum(masks), TWO_BLOCKS)
    assert dataset.files >= set(tmp_path.rglob("*.png"))


def test_find_leaves_frames_with_ignored_pixels_or_no_mask_unlabelled(
    write_dataset, find_datasets, tmp_path
):
    partial = np.where(np.arange(100) < 50, TWO_BLOCKS, np.uint8(2))
    write_dataset([partial, None, EMPTY, EMPTY], vessel=1, ignore=2)
    [dataset] = find_datasets(tmp_path)
    labels = {frame.file.name[:6]: frame.labels for frame in dataset.frames}
    negative = {Task.VESSELS: ()}
    assert labels == {"case_0": {}, "case_1": {}, "case_2": negative, "case_3": negative}
    assert "frames with pixels of the ignore label, left unlabelled: 1" in dataset.notes


def test_find_adds_images_if_every_mask_has_ignored_pixels(write_dataset, find_datasets, tmp_path):
    write_dataset([TWO_BLOCKS * 2], vessel=1, ignore=2)
    [dataset] = find_datasets(tmp_path)
    assert [frame.labels for frame in dataset.frames] == [{}]


def test_find_leaves_a_majority_of_empty_masks_unlabelled(write_dataset, find_datasets, tmp_path):
    write_dataset([TWO_BLOCKS, EMPTY, EMPTY], stenosis=1)
    [dataset] = find_datasets(tmp_path)
    assert [bool(frame.labels) for frame in dataset.frames] == [True, False, False]


@pytest.mark.parametrize(
    ("labels", "mask", "cause"),
    [
        ({"road": 1}, TWO_BLOCKS, "label 'road' is not stenosis"),
        ({"vessel": 1}, TWO_BLOCKS * 3, "the value 3, which dataset.json does not name"),
        ({"vessel": [1, 2]}, TWO_BLOCKS, "a region of several values"),
        ({"vessel": 1}, TWO_BLOCKS[:40], "the labels are for 100 x 40 pixels"),
        ({}, TWO_BLOCKS, "name the labels"),
    ],
)
def test_find_reports_invalid_labels_and_yields_no_frame(
    write_dataset, find_datasets, tmp_path, labels, mask, cause
):
    write_dataset([mask], **labels)
    [dataset] = find_datasets(tmp_path)
    [error] = dataset.errors
    assert cause in error.cause
    assert not dataset.frames
    assert dataset.files >= set(tmp_path.rglob("*.png"))


def test_write_follows_the_layout_and_imports_without_the_manifest(
    make_frame, find_datasets, tmp_path
):
    stenosis = Region("stenosis", Mask.from_array(TWO_BLOCKS > 0))
    mild = Region("stenosis", Box(70, 5, 90, 15), grade=Grade("p20_50"))
    frames = [make_frame(f"{split}.png", stenosis, mild, split=split) for split in Split]
    export(frames, Task.STENOSIS, "nnunet", tmp_path)
    assert json.loads((tmp_path / "dataset.json").read_text()) == {
        "channel_names": {"0": "angiogram"},
        "labels": {"background": 0, "stenosis": 1},
        "numTraining": 2,
        "file_ending": ".png",
    }
    folds = json.loads((tmp_path / "splits_final.json").read_text())
    assert folds == [{"train": ["train"], "val": ["val"]}]
    assert np.array_equal(Image.open(tmp_path / "labelsTs/test.png"), TWO_BLOCKS)
    assert np.array_equal(Image.open(tmp_path / "imagesTr/val_0000.png"), frames[0].load())
    [with_manifest] = find_datasets(tmp_path)
    assert [frame.labels for frame in with_manifest.frames] == [frame.labels for frame in frames]
    (tmp_path / MANIFEST_FILE_NAME).unlink()
    [without_manifest] = find_datasets(tmp_path)
    assert {frame.name: frame.split for frame in without_manifest.frames} == {
        frame.name: frame.split for frame in frames
    }


def test_write_groups_folds_by_patient_without_a_validation_split(make_frame, tmp_path):
    frames = [
        make_frame(f"{patient}{index}.png", patient=patient, split=Split.TRAIN)
        for patient in "abc"
        for index in "12"
    ]
    export(frames, Task.STENOSIS, "nnunet", tmp_path)
    folds = json.loads((tmp_path / "splits_final.json").read_text())
    assert [fold["val"] for fold in folds] == [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]
    assert folds[0]["train"] == ["b1", "b2", "c1", "c2"]


def test_write_rejects_the_lesion_task(make_frame, tmp_path):
    with pytest.raises(UserError, match="whole frames"):
        export([make_frame("1.png", task=Task.LESION)], Task.LESION, "nnunet", tmp_path / "out")
    assert not (tmp_path / "out").exists()
