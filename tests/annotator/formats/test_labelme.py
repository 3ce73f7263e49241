import base64

import cv2
import numpy as np
import pytest

from learners.regions import Grade
from learners.shapes import Box, Mask, Polygon
from learners.tasks import Task


def encode_png(pixels):
    return base64.b64encode(cv2.imencode(".png", pixels)[1].tobytes()).decode()


def make_document(*shapes, **fields):
    shapes = [{"label": "Stenosis", "flags": {}, **shape} for shape in shapes]
    return {"shapes": shapes, "imagePath": "a.png", "imageHeight": 80, "imageWidth": 100, **fields}


@pytest.mark.parametrize(
    ("shape_type", "points", "expected_type", "expected_bounds"),
    [
        (None, [[1, 2], [30, 2], [30, 40]], Polygon, (1, 2, 30, 40)),
        ("rectangle", [[30, 40], [1, 2]], Box, (1, 2, 30, 40)),
        ("circle", [[20, 30], [23, 34]], Polygon, (15, 25, 25, 35)),
        ("rotation", [[10, 0], [20, 10], [10, 20], [0, 10]], Polygon, (0, 0, 20, 20)),
        ("mask", [[10, 20], [14, 22]], Mask, (10, 20, 15, 23)),
    ],
)
def test_find_reads_each_shape_type(
    write_file, find_datasets, shape_type, points, expected_type, expected_bounds
):
    shape = {"shape_type": shape_type, "points": points, "flags": {"p70_90": True, "p99": False}}
    shape["mask"] = encode_png(np.ones((3, 5), np.uint8))
    (dataset,) = find_datasets(write_file("a.png"), write_file("a.json", make_document(shape)))
    (region,) = dataset.frames[0].labels[Task.STENOSIS]
    assert (type(region.shape), region.grade) == (expected_type, Grade.P70_90)
    assert region.shape.geometry().bounds == pytest.approx(expected_bounds)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (make_document({"shape_type": "line", "points": [[1, 2], [3, 4]]}), "shape 1: a 'line'"),
        (make_document(flags={"unreadable": True}), "flag 'unreadable'"),
        (make_document(imageWidth=50), "for 50 x 80 pixels"),
        ('{"imagePath": "a.png", "shapes": [', "not valid JSON"),
    ],
)
def test_find_withholds_the_image_of_an_invalid_file(write_file, find_datasets, document, cause):
    (dataset,) = find_datasets(write_file("a.png"), write_file("a.json", document))
    assert (dataset.frames, dataset.withheld_count) == ([], 1)
    assert cause in dataset.errors[0].cause


def test_find_reads_embedded_images_and_negatives(write_file, find_datasets, tmp_path):
    pixels = np.random.default_rng(1).integers(0, 255, (80, 100), np.uint8)
    box = {"shape_type": "rectangle", "points": [[1, 2], [30, 40]]}
    write_file("val/a.json", make_document(box, imageData=encode_png(pixels)))
    for name in "bc":
        write_file(f"val/{name}.png")
        write_file(f"val/{name}.json", make_document())
    (dataset,) = find_datasets(tmp_path)
    assert [
        (frame.name, frame.split, len(frame.labels[Task.STENOSIS])) for frame in dataset.frames
    ] == [
        ("a.png", "val", 1),
        ("b.png", "val", 0),
        ("c.png", "val", 0),
    ]
    assert np.array_equal(dataset.frames[0].load(), pixels)
