"""Serializing regions as Label Studio results, and parsing them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_studio_sdk.converter.brush import mask2rle

from backend.results.parser import parse_result
from backend.results.serializer import serialize_no_lesion, serialize_regions
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box, Mask, Polygon

SIZE_HW = (50, 200)
BOX = Region("stenosis", Box(20, 10, 60, 30))


def parse_regions(items, size_hw):
    return parse_result(items, size_hw).regions


def make_item(kind, **value):
    return {"id": "x", "from_name": "any", "type": kind, "value": {kind: ["stenosis"], **value}}


@given(st.integers(0, 10_000), st.sampled_from([None, *Grade]))
def test_shapes_and_grades_round_trip_without_scores(seed, grade):
    rng = np.random.default_rng(seed)
    shapes = {
        "polygon": Polygon.from_points(rng.uniform(0, 1, (3, 2)) * SIZE_HW[::-1]),
        "box": Box(*np.sort(rng.uniform(0, 1, (2, 2)) * SIZE_HW[::-1], axis=0).ravel()),
        "mask": Mask.from_array(rng.random(SIZE_HW) < 0.01),
    }
    regions = {key: Region("stenosis", shape, 0.5, grade) for key, shape in shapes.items()}
    parsed = parse_regions(json.loads(json.dumps(serialize_regions(regions, SIZE_HW))), SIZE_HW)
    assert parsed["mask"] == Region("stenosis", shapes["mask"], grade=grade)
    for key in ("polygon", "box"):
        assert (type(parsed[key].shape), parsed[key].grade) == (type(shapes[key]), grade)
        assert parsed[key].shape.geometry().hausdorff_distance(shapes[key].geometry()) < 1e-9


def test_serialize_regions_clips_percent_coordinates_to_the_image():
    (box,) = serialize_regions({"a": Region("stenosis", Box(-5, 10, 100, 60), score=1.2)}, SIZE_HW)
    assert [box["value"][key] for key in ("x", "y", "width", "height")] == [0, 20, 50, 80]
    assert (box["from_name"], box["to_name"], box["score"]) == ("box", "image", 1)


@pytest.mark.parametrize(
    ("values", "mm_per_px", "expected"),
    [
        ({}, 0.1, "stenosis, not measurable"),
        ({"measurement": Measurement(11, 29, 120)}, None, "62% estimated"),
        (
            {"measurement": Measurement(11, 29, 120), "segment": "2"},
            0.1,
            "mid RCA, 62% estimated · 1.1 of 2.9 mm · 12 mm long · segment predicted",
        ),
        ({"measurement": Measurement(8, 10, 9)}, None, "20% estimated, counts as ≥50%"),
        ({"grade": Grade.P20_50}, None, "20-49% · does not count as a stenosis"),
        ({"grade": Grade.P70_90, "reader_percent": 72, "is_stent": True}, None, "72% in a stent"),
        ({"grade": Grade.P100}, None, "total occlusion"),
    ],
)
def test_caption_is_in_a_clinicians_words(values, mm_per_px, expected):
    [item, *_] = serialize_regions(
        {"a": Region("stenosis", BOX.shape, **values)}, SIZE_HW, mm_per_px
    )
    assert item["meta"] == {"text": [f"Before any edit: {expected}"]}


def test_lesion_round_trips_as_a_whole_frame_choice():
    lesion = {"a": Region("lesion", Box(0, 0, 200, 50))}
    result = serialize_regions(lesion, SIZE_HW)
    assert result[0]["value"] == {"choices": ["lesion"]}
    assert parse_regions(result, SIZE_HW) == lesion
    negative = parse_result(serialize_no_lesion(SIZE_HW), SIZE_HW)
    assert (negative.regions, negative.answers_lesion) == ({}, True)


def test_parse_result_rotates_a_box_clockwise_about_its_corner():
    rotated = make_item("rectanglelabels", x=50, y=20, width=10, height=10, rotation=90)
    shape = parse_regions([rotated], SIZE_HW)["x"].shape
    assert np.allclose(shape.points_xy, [(100, 10), (100, 30), (95, 30), (95, 10)])


def test_parse_result_thresholds_soft_brush_edges_at_half():
    alpha = np.zeros(SIZE_HW, np.uint8)
    alpha[0, :3] = 255, 140, 100
    shape = parse_regions([make_item("brushlabels", rle=mask2rle(alpha))], SIZE_HW)["x"].shape
    assert shape == Mask.from_array(alpha >= 140)


def test_parse_result_takes_a_label_from_a_separate_control():
    items = [
        {"id": "x", "type": "rectangle", "value": {"x": 10, "y": 20, "width": 20, "height": 40}},
        {"id": "x", "type": "labels", "value": {"labels": ["stenosis"]}},
    ]
    assert parse_regions(items, SIZE_HW) == {"x": BOX}


@pytest.mark.parametrize(
    "invalid_item",
    [
        None,
        {"type": "polygonlabels", "value": "text"},
        make_item("polygonlabels", points=[[1, 1], [9, 9]], closed=False),
        make_item("polygonlabels", points=[[1, 1], [5, 5], [9, 9]]),
        make_item("polygonlabels", points=[[1, None], [5, 9], [9, 9]]),
        make_item("rectanglelabels", x=1, y=1, width=0, height=5),
        make_item("brushlabels", rle=mask2rle(np.zeros(SIZE_HW, np.uint8))),
        make_item("brushlabels", rle=mask2rle(np.full(SIZE_HW, 255, np.uint8))[:7]),
        make_item("brushlabels", rle=[255] * 20),
        make_item("brushlabels", rle=[999]),
        make_item("keypointlabels", x=1, y=1),
    ],
)
def test_parse_result_keeps_the_other_regions_beside_an_invalid_item(invalid_item):
    assert parse_regions([invalid_item, *serialize_regions({"good": BOX}, SIZE_HW)], SIZE_HW) == {
        "good": BOX
    }
