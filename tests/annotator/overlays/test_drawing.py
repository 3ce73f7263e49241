from dataclasses import replace

import numpy as np
import pytest

from annotator.overlays.canvas import PREDICTION_COLOUR, REFERENCE_COLOUR, TRUTH_COLOUR
from annotator.overlays.drawing import draw_overlay
from learners.angiography.phantom.angiogram import draw_phantom
from learners.regions import Grade, Region
from learners.shapes import Box, Mask
from learners.tasks import STENOSIS, SYNTAX_SEGMENTS

PHANTOM = draw_phantom(1, 768, lesions=1)
(LESION,) = PHANTOM.stenoses


def contains_colour(overlay, colour):
    return bool((np.abs(overlay.astype(int) - colour).max(axis=2) < 30).any())


def test_draw_overlay_without_regions_keeps_the_frame():
    assert np.array_equal(draw_overlay(PHANTOM.image, ()), np.dstack([PHANTOM.image] * 3))


@pytest.mark.parametrize(("regions", "truth"), [((LESION,), ()), ((), (LESION,))])
def test_draw_overlay_draws_contours_on_their_points_and_truth_in_its_own_colour(regions, truth):
    overlay = draw_overlay(PHANTOM.image, regions, truth)
    for x, y in np.array(LESION.shape.points_xy, int):
        assert contains_colour(
            overlay[y - 1 : y + 2, x - 1 : x + 2], PREDICTION_COLOUR if regions else TRUTH_COLOUR
        )
    assert not contains_colour(overlay, TRUTH_COLOUR if regions else PREDICTION_COLOUR)


def test_draw_overlay_plots_a_profile_only_for_a_measurable_stenosis():
    unmeasured = replace(LESION, measurement=None)
    assert contains_colour(draw_overlay(PHANTOM.image, (LESION,))[:, 768:], REFERENCE_COLOUR)
    panel = draw_overlay(np.full_like(PHANTOM.image, 128), (unmeasured,))[:, 768:]
    assert contains_colour(panel, PREDICTION_COLOUR)
    assert not contains_colour(panel, REFERENCE_COLOUR)


def test_draw_overlay_calibration_changes_only_the_panel():
    plain, calibrated = (draw_overlay(PHANTOM.image, (LESION,), (), mm) for mm in (None, 0.2))
    assert np.array_equal(plain[:, :768], calibrated[:, :768])
    assert not np.array_equal(plain, calibrated)


def test_draw_overlay_shows_a_readers_grade_only_if_it_differs_from_the_measured_one():
    ungraded, agreeing, differing = (
        draw_overlay(PHANTOM.image, (replace(LESION, grade=grade),))
        for grade in (None, LESION.measurement.grade, Grade.P100)
    )
    assert np.array_equal(ungraded, agreeing)
    assert not np.array_equal(ungraded, differing)


def test_draw_overlay_gives_each_segment_its_own_colour():
    boxes = [
        Box(30 * i + 5, 300, 30 * i + 25, 400).to_polygon() for i in range(len(SYNTAX_SEGMENTS))
    ]
    overlay = draw_overlay(
        np.zeros((768, 768), np.uint8), tuple(map(Region, SYNTAX_SEGMENTS, boxes, strict=False))
    )
    assert len({tuple(colour) for colour in overlay[380, 15:750:30]}) == len(SYNTAX_SEGMENTS)


@pytest.mark.parametrize("size_hw", [(1, 1), (1, 900), (900, 20)])
def test_draw_overlay_fits_many_lesions_at_any_frame_size(size_hw):
    shapes = [Box(-5, -5, 30, 30), Box(5000, 0, 5100, 9), Mask.from_array(np.zeros(size_hw, bool))]
    regions = tuple(Region(STENOSIS, shape, 0.5) for shape in shapes * 2)
    overlay = draw_overlay(np.zeros(size_hw, np.uint8), regions, regions)
    assert overlay.shape[0] >= size_hw[0]
    assert contains_colour(
        overlay[:, max(size_hw[1], 768 * size_hw[1] // max(size_hw)) :], PREDICTION_COLOUR
    )


@pytest.mark.parametrize("size_px", [512, 1024, 1500])
def test_draw_overlay_keeps_caption_text_inside_its_background(size_px):
    region = Region("stenosis", Box(10, 10, 30, 30), score=0.86, segment="16b")
    overlay = draw_overlay(np.full((size_px, size_px), 128, np.uint8), (region,))
    frame = overlay[:, : len(overlay)].astype(int)
    text_mask, background_mask = frame[..., 2] - frame[..., 0] > 60, frame.max(axis=2) < 60
    assert (
        np.flatnonzero(text_mask.any(axis=0))[-1] < np.flatnonzero(background_mask.any(axis=0))[-1]
    )
