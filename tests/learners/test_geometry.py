import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learners.angiography.contours import trace_largest_component
from learners.metrics.frame_scores import compute_region_dice, score_frame
from learners.regions import Grade, Region
from learners.shapes import Box, Mask, Polygon, warp_image
from learners.tasks import Task
from learners.transforms.projective import RandomProjective, warp_regions
from tests.support.factories import draw_texture, make_lesion

seeds = st.integers(0, 2**32 - 1)
SIZE_HW = (200, 200)


def sample_polygon(rng):
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
    return Polygon.from_points(
        100 + rng.uniform(20, 45, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    )


@given(seeds, st.booleans())
def test_warp_regions_applies_the_image_homography(seed, as_mask):
    rng = np.random.default_rng(seed)
    polygon = sample_polygon(rng)
    region = Region("vessel", Mask.from_array(polygon.to_mask(SIZE_HW)) if as_mask else polygon)
    homography = RandomProjective().sample_homography(rng, (100, 100), 200, 200)
    pixels = warp_image(polygon.to_mask(SIZE_HW) * np.uint8(255), homography, SIZE_HW) > 127
    assert (
        compute_region_dice(
            warp_regions((region,), homography, SIZE_HW),
            (Region("vessel", Mask.from_array(pixels)),),
            SIZE_HW,
        )
        > 0.97
    )


@given(seeds)
def test_mask_round_trips_its_pixels_and_area(seed):
    pixels = draw_texture(seed)[:50] > 150
    assert (Mask.from_array(pixels).to_mask((50, 64)) == pixels).all()
    assert Mask.from_array(pixels).geometry().area == pixels.sum()


@given(seeds)
def test_trace_largest_component_matches_the_map_with_few_points(seed):
    true = sample_polygon(np.random.default_rng(seed))
    traced = trace_largest_component(true.to_mask(SIZE_HW).astype(np.float32), 0.5, scale=1)
    assert len(traced.points_xy) <= 25
    assert (
        traced.geometry().symmetric_difference(true.geometry()).area < 0.06 * true.geometry().area
    )


@pytest.mark.parametrize(
    ("predicted", "true", "value"),
    [
        ([], [], 1),
        ([make_lesion()], [], 0),
        ([], [make_lesion(grade=Grade.P20_50)], 1),
        ([make_lesion(10)], [make_lesion(20)], 0.5),
        ([make_lesion(10), make_lesion(100)], [make_lesion(10)], 0.5),
        ([make_lesion(10)], [make_lesion(10), make_lesion(100)], 0.5),
        (
            [Region("stenosis", Polygon.from_points([10, 10, 30, 10, 30, 30]))],
            [Region("stenosis", Box(10, 10, 30, 30))],
            1,
        ),
    ],
)
def test_score_frame_penalizes_false_positives_and_misses_equally(predicted, true, value):
    assert score_frame(
        Task.STENOSIS, tuple(predicted), tuple(true), SIZE_HW
    ).value == pytest.approx(value)
