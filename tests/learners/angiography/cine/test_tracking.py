import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.angiography.cine.tracking import propagate_regions
from learners.regions import Grade, Region
from learners.shapes import Box, Mask

SIZE_HW = (384, 512)


def draw_vessel_mask(dx=0, dy=0, bend=0):
    fractions = np.linspace(0, 1, 80)
    x, y = 100 + 300 * fractions + dx, 190 + 50 * np.sin(9 * fractions) + bend * fractions**2 + dy
    pixels = cv2.polylines(np.zeros(SIZE_HW, np.uint8), [np.c_[x, y].astype(np.int32)], False, 1, 9)
    return cv2.line(pixels, (205 + dx, 190 + dy), (180 + dx, 140 + dy), 1, 5)


def draw_frame(dx=0, dy=0, bend=0, depth=0.4):
    """The ribs stay where they are while the vessel moves."""
    ribs = 160 + 20 * np.sin(np.arange(SIZE_HW[0]) / 14)[:, None]
    light = ribs * (
        1 - depth * cv2.GaussianBlur(draw_vessel_mask(dx, dy, bend).astype(float), (0, 0), 1)
    )
    return (light + np.random.default_rng(abs(dx + dy)).normal(0, 3, SIZE_HW)).astype(np.uint8)


def make_lesion(dx=0, dy=0, **fields):
    return Region("stenosis", Box(190 + dx, 175 + dy, 220 + dx, 205 + dy), **fields)


@settings(max_examples=12)
@given(st.integers(-25, 25), st.integers(-25, 25), st.sampled_from(["box", "polygon", "mask"]))
def test_propagate_regions_follows_the_vessel(dx, dy, kind):
    box = make_lesion().shape
    shape = {
        "box": box,
        "polygon": box.to_polygon(),
        "mask": Mask.from_array(box.to_mask(SIZE_HW)),
    }[kind]
    frames = [draw_frame(step * dx, step * dy) for step in (-1, 0, 1, 2, 3)]
    propagated = propagate_regions(
        (Region("stenosis", shape, grade=Grade.P99),), frames, 1, max_frame_distance=2
    )
    assert list(propagated) == [0, 2, 3]
    for index, (region,) in propagated.items():
        expected = make_lesion((index - 1) * dx, (index - 1) * dy).shape.geometry().bounds
        assert region.shape.geometry().bounds == pytest.approx(expected, abs=1.5)
        assert (type(region.shape), region.grade) == (type(shape), Grade.P99)
    assert 0.6 <= propagated[3][0].score < propagated[2][0].score <= 1


def test_propagate_regions_follows_a_bending_vessel():
    annotation = (Region("vessel", Mask.from_array(draw_vessel_mask() > 0)),)
    (region,) = propagate_regions(annotation, [draw_frame(), draw_frame(6, 0, bend=25)], 0)[1]
    moved, truth = region.shape.to_mask(SIZE_HW), draw_vessel_mask(6, 0, bend=25) > 0
    assert (moved & truth).sum() / (moved | truth).sum() > 0.8


@pytest.mark.parametrize(
    "empty_frame", [draw_frame(depth=0), draw_frame(depth=0.1), np.zeros(SIZE_HW, np.uint8)]
)
def test_propagate_regions_stops_at_a_frame_without_the_vessel(empty_frame):
    assert list(
        propagate_regions(
            (make_lesion(),), [draw_frame(), draw_frame(4), empty_frame, draw_frame(4)], 0
        )
    ) == [1]


def test_propagate_regions_omits_a_frame_with_a_lost_region():
    outside = make_lesion(dx=900)
    assert propagate_regions((make_lesion(), outside), [draw_frame(), draw_frame(4)], 0) == {}


def test_propagate_regions_propagates_an_empty_annotation():
    assert propagate_regions((), [draw_frame()] * 4, 0, max_frame_distance=2) == {1: (), 2: ()}
