import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from annotator.formats.registry import read_mask_directories
from learners.errors import UserError
from learners.shapes import rasterize_union
from learners.tasks import Task

VESSEL_MASK = np.zeros((80, 100), np.uint8)
VESSEL_MASK[10:16, 5:90] = VESSEL_MASK[10:70, 40:46] = 1
STENOSIS_MASK = np.zeros((80, 100), np.uint8)
STENOSIS_MASK[10:20, 10:16] = STENOSIS_MASK[50:60, 80:86] = 1


def rasterize_labels(frame, task):
    return rasterize_union((region.shape for region in frame.labels[task]), frame.size_hw)


@pytest.mark.parametrize(
    ("image", "mask", "foreground_value"),
    [
        ("images/1.jpg", "masks/1.png", 1),
        ("images/val/1.png", "Masks/val/1_mask.png", 255),
        ("train_images/1.png", "train_labels/1.bmp", 255),
        ("stenosis_study/1.pgm", "stenosis_study/1_gt.pgm", 255),
        ("1.png", "ground_truth/1.jpg", 255),
    ],
)
def test_find_supports_common_naming_conventions(
    write_file, find_datasets, tmp_path, image, mask, foreground_value
):
    files = {write_file(image), write_file(mask, VESSEL_MASK * np.uint8(foreground_value))}
    (dataset,) = find_datasets(tmp_path)
    (frame,) = dataset.frames
    assert np.array_equal(rasterize_labels(frame, Task.VESSELS), VESSEL_MASK)
    assert (dataset.files, frame.load().shape) == (files, (80, 100))


def test_find_reads_small_components_as_stenoses_and_blank_masks_as_negatives(
    write_file, find_datasets, tmp_path
):
    write_file("images/1.png")
    write_file("masks/1.png", STENOSIS_MASK)
    write_file("images/2.png")
    write_file("masks/2.png", STENOSIS_MASK * 0)
    (dataset,) = find_datasets(tmp_path)
    assert sorted(len(frame.labels[Task.STENOSIS]) for frame in dataset.frames) == [0, 2]


def test_find_takes_the_task_from_the_directory_name(write_file, find_datasets, tmp_path):
    write_file("images/1.png")
    write_file("vessel_masks/1.png", STENOSIS_MASK)
    write_file("segments_masks/1.png", STENOSIS_MASK * 11)
    labels = [
        region.label
        for dataset in find_datasets(tmp_path)
        for frame in dataset.frames
        for (region,) in frame.labels.values()
    ]
    assert sorted(labels) == ["10", "vessel"]


@pytest.mark.parametrize("mode", ["P", "RGB", "RGBA", "1", "soft"])
def test_find_decodes_palette_colour_and_blurred_masks_equally(
    write_file, find_datasets, tmp_path, mode
):
    write_file("images/1.png")
    path = write_file("masks/1.png", cv2.GaussianBlur(VESSEL_MASK * np.uint8(255), (3, 3), 0.5))
    red = Image.fromarray(np.dstack([VESSEL_MASK * 128, VESSEL_MASK * 0, VESSEL_MASK * 0]))
    images_by_mode = {"P": red.quantize(), "1": Image.fromarray(VESSEL_MASK > 0)}
    if mode != "soft":
        (images_by_mode.get(mode) or red.convert(mode)).save(path)
    (dataset,) = find_datasets(tmp_path)
    assert np.array_equal(rasterize_labels(dataset.frames[0], Task.VESSELS), VESSEL_MASK)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (b"\x89PNG", "1.png"),
        (cv2.imencode(".png", np.dstack([VESSEL_MASK] * 3))[1].tobytes()[:90], "1.png"),
        (VESSEL_MASK[:40], "for 100 x 40 pixels"),
        (255 - VESSEL_MASK * 255, "over half"),
        (np.maximum(VESSEL_MASK, STENOSIS_MASK * 2), "several classes"),
        (np.maximum(VESSEL_MASK * 255, STENOSIS_MASK * 128), "several classes"),
        (VESSEL_MASK * (np.arange(100) < 40).astype(np.uint8), "vessels or stenoses"),
    ],
)
def test_find_reports_an_invalid_or_ambiguous_mask(
    write_file, find_datasets, tmp_path, mask, cause
):
    files = {write_file("images/1.png"), write_file("masks/1.png", mask)}
    (dataset,) = find_datasets(tmp_path)
    assert (dataset.frames, dataset.files) == ([], files)
    assert cause in str(dataset.errors[0])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("ICA_PNG/{}.png", "label/{}.png"),
        ("raw/p1/{}.png", "Vessels/p1/{}.jpg"),
        ("set/original/{}.bmp", "set/1st_manual/{}_manual1.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("{}.png", "{}_vessel.png"),
    ],
)
def test_find_pairs_masks_with_images_in_a_directory_of_any_name(
    write_file, find_datasets, tmp_path, image, mask
):
    expected = {
        write_file(image.format(index)): np.roll(VESSEL_MASK, index, axis=0) for index in (1, 2)
    }
    for number, pixels in enumerate(expected.values(), 1):
        write_file(mask.format(number), pixels * np.uint8(255))
    datasets = find_datasets(tmp_path)
    frames = [frame for dataset in datasets for frame in dataset.frames]
    assert [frame.file for frame in frames] == list(expected)
    assert all(
        np.array_equal(rasterize_labels(frame, Task.VESSELS), expected[frame.file])
        for frame in frames
    )


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("output/1.png", VESSEL_MASK),
        ("output/1.jpg", VESSEL_MASK * np.uint8(255)),
        ("output/1.png", 255 - VESSEL_MASK * np.uint8(255)),
        ("output/1.png", np.maximum(VESSEL_MASK * 9, STENOSIS_MASK * 4)),
        ("output/1.png", cv2.GaussianBlur(VESSEL_MASK * np.uint8(255), (5, 5), 1)),
        (
            "masks/other.png",
            np.dstack([84 - VESSEL_MASK * 48, 1 + VESSEL_MASK * 230, 68 + VESSEL_MASK * 185]),
        ),
    ],
)
def test_find_reports_an_unpaired_mask_and_yields_no_frame(
    write_file, find_datasets, tmp_path, name, mask
):
    write_file("input/1.png")
    path = write_file(name, mask)
    files = {path, write_file(path.with_name("blank.png"), VESSEL_MASK * 0)}
    (dataset,) = find_datasets(tmp_path)
    assert (dataset.frames, dataset.files) == ([], files)
    assert "--images DIR --masks DIR" in dataset.errors[0].cause


def test_find_does_not_classify_a_padded_angiogram_as_a_mask(write_file, find_datasets, tmp_path):
    field = cv2.GaussianBlur(cv2.imread(str(write_file("a.png")), 0), (0, 0), 1)
    write_file("a.png", np.pad(field + np.arange(100, dtype=np.uint8), 60))
    assert find_datasets(tmp_path) == []


def test_find_separates_readers_and_marks_predicted_masks_model_labelled(
    write_file, find_datasets, tmp_path
):
    write_file("images/1.png")
    for name in ("masks_a", "masks_b", "pred_masks"):
        write_file(f"{name}/1.png", VESSEL_MASK)
    assert [
        (dataset.source.name, dataset.frames[0].model_labelled)
        for dataset in find_datasets(tmp_path)
    ] == [
        ("masks_a", False),
        ("masks_b", False),
        ("pred_masks", True),
    ]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("x/p1/1.png", "y/p1/1.png"),
        ("x/p1/1.png", "y/1.png"),
        ("x/1.jpg", "y/1_expert.png"),
        ("x/1.png", "x/y/1.png"),
        ("y/x/1.png", "y/1.png"),
        ("x/1.png", "x/1_m.png"),
    ],
)
def test_read_mask_directories_uses_the_task_argument(
    write_file, tmp_path, monkeypatch, image, mask
):
    write_file(image)
    write_file(mask, STENOSIS_MASK)
    write_file(image.replace("1.", "2."))
    monkeypatch.chdir(tmp_path)
    directories = (Path(re.sub(r"(/p1)?/1.*", "", name)) for name in (image, mask))
    dataset = read_mask_directories(*directories, Task.VESSELS)
    (frame,) = dataset.frames
    assert np.array_equal(rasterize_labels(frame, Task.VESSELS), STENOSIS_MASK)
    assert dataset.files == {Path(image), Path(mask)}


def test_read_mask_directories_rejects_directories_without_matching_names(write_file, tmp_path):
    write_file("x/1.png")
    write_file("y/2.png", STENOSIS_MASK)
    with pytest.raises(UserError, match="no file in --masks"):
        read_mask_directories(tmp_path / "x", tmp_path / "y", Task.VESSELS)
