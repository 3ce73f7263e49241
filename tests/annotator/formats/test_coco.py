import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO

from annotator.formats.coco import write_predictions
from annotator.formats.registry import export
from annotator.imaging.records import Acquisition, Split
from learners.regions import Author, Grade, Measurement, Region
from learners.shapes import Box, Mask, Polygon
from learners.tasks import Task

TRIANGLE = [10, 10, 40, 10, 40, 30]


@pytest.fixture
def import_coco(write_file, find_datasets, tmp_path):
    """Import a file in which image 1 has a valid stenosis and image 2 an annotation of `fields`."""

    def import_annotation(names=(" Stenosis", "6", "7"), **fields):
        document = {
            "images": [
                {"id": index, "file_name": write_file(f"{index}.png").name} for index in (1, 2)
            ],
            "categories": [{"id": index, "name": name} for index, name in enumerate(names, 1)],
            "annotations": [
                {"id": 1, "image_id": 1, "category_id": 1, "segmentation": [TRIANGLE]},
                {"id": 9, "image_id": "2", "category_id": 1, **fields},
            ],
        }
        write_file("labels.json", document)
        (dataset,) = find_datasets(tmp_path)
        assert tmp_path / "2.png" in dataset.files
        return dataset

    return import_annotation


@pytest.mark.parametrize(
    ("fields", "shape_type", "area"),
    [
        ({"bbox": [1, 2, "10", 20], "segmentation": []}, Box, 200),
        ({"segmentation": TRIANGLE}, Polygon, 300),
        ({"segmentation": [[0, 0, 9, 0, 9, 9, 0, 9], [20, 0, 22, 0, 22, 2, 20, 2]]}, Mask, 85),
        ({"segmentation": {"size": [80, 100], "counts": [5, 10, 7985]}}, Mask, 10),
    ],
)
def test_find_reads_each_shape_type(import_coco, fields, shape_type, area):
    (region,) = import_coco(**fields).frames[1].labels[Task.STENOSIS]
    assert (region.label, type(region.shape)) == ("stenosis", shape_type)
    assert region.shape.geometry().area == area


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "neither a segmentation nor a bbox"),
        ({"bbox": [1, 2, 0, 4]}, "above zero"),
        ({"bbox": [1, 2, "wide", 4]}, "bbox"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "fractions"),
        ({"bbox": [300, 2, 5, 4]}, "outside the 100 x 80 image"),
        ({"segmentation": [[1, 2, 3, 4, 5]]}, "odd number"),
        ({"segmentation": [[1, 2, 3, 4]]}, "3 points"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6]]}, "no area"),
        ({"segmentation": [TRIANGLE, [0, 0, 1e12, 0, 5, 5]]}, "outside"),
        ({"segmentation": {"size": [80, 100], "counts": [5, 10]}}, "do not add up"),
        ({"segmentation": {"size": [80, 100], "counts": "5:"}}, "do not add up"),
        ({"segmentation": {"size": [8, 10], "counts": [0, 80]}}, "size"),
        ({"segmentation": [TRIANGLE], "category_id": 7}, "no category has the id 7"),
        ({"segmentation": [TRIANGLE], "grade": "p70_95"}, "'p70_95' is not one of p0_20"),
        ({"segmentation": [TRIANGLE], "image_id": 5}, "no image has the id 5"),
        ({"segmentation": [TRIANGLE], "category_id": 2, "names": ["stenosis", "stent"]}, "'stent'"),
    ],
)
def test_find_reports_an_invalid_annotation_and_withholds_its_frame(import_coco, fields, cause):
    dataset = import_coco(**fields)
    (error,) = dataset.errors
    assert error.name == "labels.json"
    assert "annotation 9" in error.cause
    assert cause in error.cause
    assert [frame.name for frame in dataset.frames] == ["1.png"]


def test_find_infers_no_stenosis_negative_in_a_multi_task_dataset(import_coco):
    dataset = import_coco(category_id=2, segmentation=[TRIANGLE])
    assert [list(frame.labels) for frame in dataset.frames] == [[Task.STENOSIS], [Task.SEGMENTS]]


def test_find_rejects_a_class_index_as_a_segment_name(import_coco):
    dataset = import_coco(names=["1"], segmentation=[TRIANGLE])
    assert dataset.frames == []
    assert "only numbers" in dataset.errors[0].cause


@pytest.mark.parametrize("text", ["", '{"images": [\n{"id": 1', '{"images": 3, "annotations": []}'])
def test_find_withholds_the_images_of_an_invalid_file(write_file, find_datasets, tmp_path, text):
    image = write_file("val/images/1.png")
    write_file("val/annotations/val.json", text)
    (dataset,) = find_datasets(tmp_path)
    assert (dataset.frames, [error.name for error in dataset.errors]) == ([], ["val/val.json"])
    assert image in dataset.files


def test_find_rejects_labels_for_another_image_size(
    make_frame, write_file, find_datasets, tmp_path
):
    export([make_frame("a.png")], Task.STENOSIS, "coco", tmp_path)
    write_file("unsplit/images/a.png", np.zeros((40, 50), np.uint8))
    (dataset,) = find_datasets(tmp_path)
    assert dataset.frames == []
    assert "for 100 x 80 pixels, but a.png has 50 x 40" in dataset.errors[0].cause


def test_write_shapes_are_rasterized_by_pycocotools(make_frame, tmp_path):
    ring = np.zeros((80, 100), bool)
    ring[10:30, 10:30], ring[15:20, 15:20], ring[50:55, 60:70] = True, False, True
    shapes = [Polygon.from_points(TRIANGLE), Box(5, 6, 20, 30), Mask.from_array(ring)]
    frame = make_frame(
        "a.png", *(Region("stenosis", shape) for shape in shapes), split=Split.VALIDATION
    )
    export([frame], Task.STENOSIS, "coco", tmp_path)
    coco = COCO(tmp_path / "val/annotations/val.json")
    for annotation, shape in zip(coco.loadAnns(coco.getAnnIds(catIds=[26])), shapes, strict=True):
        assert np.array_equal(coco.annToMask(annotation), shape.to_mask((80, 100)))
        assert annotation["area"] == shape.geometry().area


def test_write_predictions_keeps_findings_and_marks_frames_model_labelled(
    make_frame, write_file, find_datasets, tmp_path
):
    measured = Measurement(np.float32(2), 8, 20)
    region = Region("stenosis", Polygon.from_points(TRIANGLE), 0.5, Grade.P70_90, measured, "9a")
    frames = [
        make_frame("1.png", region, acquisition=Acquisition(mm_per_px=0.25)),
        make_frame("2.png"),
    ]
    write_predictions(
        (replace(frame, load=None) for frame in frames), Task.STENOSIS, tmp_path / "p.json"
    )
    measurement = json.loads((tmp_path / "p.json").read_text())["annotations"][0]["measurement"]
    assert (measurement["percent_stenosis"], measurement["length_mm"]) == (75, 5)
    write_file("1.png")
    write_file("2.png")
    (dataset,) = find_datasets(tmp_path)
    assert [(frame.model_labelled, frame.labels) for frame in dataset.frames] == [
        (True, frame.labels) for frame in frames
    ]


def test_find_infers_the_task_of_each_arcade_directory(shared_data, find_datasets):
    counts = set()
    for dataset in find_datasets(shared_data / "arcade"):
        assert not dataset.errors
        ((task, split),) = {(*frame.labels, frame.split) for frame in dataset.frames}
        sizes = [len(frame.labels[task]) for frame in dataset.frames]
        counts.add((task, split, len(sizes), sum(sizes), sizes.count(0)))
        assert "Popov" in dataset.frames[0].attribution
    assert counts == {
        (Task.STENOSIS, Split.TRAIN, 1000, 1625, 3),
        (Task.STENOSIS, Split.VALIDATION, 200, 406, 0),
        (Task.SEGMENTS, Split.TRAIN, 1000, 4976, 0),
        (Task.SEGMENTS, Split.VALIDATION, 200, 1168, 0),
    }
    assert find_datasets(shared_data / "arcade/stenosis/val/images") == []


def test_write_predictions_is_readable_by_the_arcade_scorer(shared_data, find_datasets, tmp_path):
    truth = shared_data / "arcade/stenosis/val/annotations/val.json"
    (dataset,) = find_datasets(truth)
    write_predictions(dataset.frames, Task.STENOSIS, tmp_path / "p.json")
    scorer = shared_data.parent / "tools/arcade_score.py"
    output = subprocess.check_output([sys.executable, scorer, truth, tmp_path / "p.json"])
    assert json.loads(output)["f1"] == 1


def test_find_applies_cvat_rotation_clockwise_about_the_centre(import_coco):
    attributes = {"occluded": False, "rotation": 30.0, "grade": "p70_90"}
    dataset = import_coco(bbox=[30, 38, 40, 4], segmentation=[], attributes=attributes)
    (region,) = dataset.frames[1].labels[Task.STENOSIS]
    pixels = region.shape.to_mask((80, 100))
    assert (pixels[48, 64], pixels[31, 64], region.grade) == (True, False, Grade.P70_90)
    assert region.shape.geometry().area == pytest.approx(160)


def test_find_reads_a_lesion_shape_as_a_stenosis(import_coco):
    frame = import_coco(names=["Lesion"], bbox=[1, 2, 10, 20]).frames[1]
    assert frame.labels == {
        Task.STENOSIS: (Region("stenosis", Box(1, 2, 11, 22)),),
        Task.LESION: (Region("lesion", Box(0, 0, 100, 80)),),
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, Author.PERSON), ({"score": 0.5}, Author.MODEL), ({"segment_by": "model"}, Author.MODEL)],
)
def test_find_keeps_the_segment_author(import_coco, fields, expected):
    (region,) = (
        import_coco(bbox=[1, 2, 9, 9], segment="6", **fields).frames[1].labels[Task.STENOSIS]
    )
    assert region.segment_author is expected


def test_find_takes_the_split_from_cvat_subsets(write_file, find_datasets, tmp_path):
    for subset in ("Train", "Validation", "default"):
        document = {
            "images": [{"id": 1, "file_name": write_file(f"images/{subset}/frame_0.png").name}],
            "categories": [{"id": 1, "name": "stenosis"}],
            "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [TRIANGLE]}],
        }
        write_file(f"annotations/instances_{subset}.json", document)
        write_file(f"annotations/._instances_{subset}.json", b"\0\5\26\7")
    assert {
        dataset.frames[0].file.parent.name: dataset.frames[0].split
        for dataset in find_datasets(tmp_path)
    } == {
        "Train": Split.TRAIN,
        "Validation": Split.VALIDATION,
        "default": None,
    }
