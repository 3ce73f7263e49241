import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.real_stenoses import load_lesions, measure_percents, score_grades
from benchmarks.vessels import LUMENS, OUTLINES, draw_vessel
from learners.angiography.click import outline_at
from learners.angiography.measurement import UnmeasurableReason, measure, measure_profile
from learners.angiography.phantom.angiogram import draw_phantom
from learners.shapes import Box, Mask, Polygon
from learners.transforms.intensity import remove_arteries


def draw_straight_vessel(percent, diameter=14, size_hw=(200, 300), ends_at=np.inf):
    """Return a horizontal vessel with a Gaussian stenosis at its centre, and the stenosis' box."""
    height, width = size_hw
    y, x = np.mgrid[:height, :width] + 0.5 - np.array([height, width])[:, None, None] / 2
    radius = diameter / 2 * (1 - percent / 100 * np.exp(-0.5 * (x / (0.7 * diameter)) ** 2))
    chords = [np.sqrt(np.maximum(radius**2 - (y + dy) ** 2, 0)) for dy in (-1 / 3, 0, 1 / 3)]
    path = 2 * np.mean(chords, axis=0) * (x < ends_at)
    intensity = cv2.GaussianBlur(170 * np.exp(-0.5 * path / diameter), (0, 0), 1)
    intensity += np.random.default_rng(0).normal(0, 2, size_hw)
    box_offsets = np.array([-1.7, -0.8, 1.7, 0.8]) * diameter
    return intensity.astype(np.uint8), Box(*(box_offsets + [width / 2, height / 2] * 2))


@pytest.mark.parametrize("lumen", LUMENS)
def test_measure_has_a_mean_error_of_at_most_four_points(lumen):
    errors = []
    for seed in range(5000, 5030):
        vessel = draw_vessel(seed, lumen)
        result = [measure(vessel.image, vessel.outlines[kind]) for kind in OUTLINES]
        errors += [
            abs(measurement.percent - vessel.truth.percent) for measurement in result if measurement
        ]
    assert len(errors) >= 0.96 * 30 * len(OUTLINES)
    assert np.mean(errors) <= 4


@pytest.mark.parametrize(
    ("diameter", "size_hw"),
    [
        (7, (96, 96)),
        (14, (200, 300)),
        (28, (512, 512)),
        (40, (512, 512)),
        (9, (300, 1024)),
        (56, (400, 2048)),
    ],
)
def test_measure_returns_lengths_in_frame_pixels(diameter, size_hw):
    image, box = draw_straight_vessel(60, diameter, size_hw)
    for shape in (box, box.to_polygon()):
        result = measure(image, shape)
        assert result.minimal_diameter_px == pytest.approx(0.4 * diameter, rel=0.1, abs=0.6)
        assert result.reference_diameter_px == pytest.approx(diameter, rel=0.1)
        assert result.length_px == pytest.approx(3 * diameter, rel=0.25)


def test_diameter_profile_is_narrowest_at_the_stenosis_and_extends_past_the_shape():
    image, box = draw_straight_vessel(70)
    profile = measure_profile(image, box)
    assert profile.centreline_xy[profile.narrowest_index] == pytest.approx((150, 100), abs=2.5)
    assert np.abs(profile.centreline_xy[:, 1] - 100).mean() < 0.5
    assert profile.centreline_xy[:, 0].min() < box.left - 30
    assert profile.centreline_xy[:, 0].max() > box.right + 30


def test_measure_finds_no_stenosis_in_a_healthy_vessel():
    assert measure(*draw_straight_vessel(0)).percent < 6


def test_measure_ignores_an_adjacent_vessel():
    image, box = draw_straight_vessel(60)
    adjacent_vessel = np.roll(draw_straight_vessel(0, 8)[0], 17, axis=0) / 170
    assert measure((image * adjacent_vessel).astype(np.uint8), box).percent == pytest.approx(
        60, abs=5
    )


def test_measure_treats_a_disconnected_mask_as_one_lesion():
    image, box = draw_straight_vessel(85)
    pixels = box.to_mask(image.shape) & (image < 135)
    assert cv2.connectedComponents(pixels.view(np.uint8))[0] > 2
    assert measure(image, Mask.from_array(pixels)).percent == pytest.approx(85, abs=4)


def test_measure_returns_none_without_a_reference_on_both_sides():
    assert measure(*draw_straight_vessel(70, ends_at=10)) is None
    image, box = draw_straight_vessel(70)
    assert measure(image[:, :170], box) is None
    assert measure(image, Box(0, 90, 300, 110)) is None


def test_measure_profile_names_the_reason():
    image, box = draw_straight_vessel(70)
    assert measure_profile(image, Box(400, 400, 450, 450)) is UnmeasurableReason.EMPTY_SHAPE
    assert measure_profile(np.full_like(image, 170), box) is UnmeasurableReason.NO_VESSEL
    assert measure_profile(image[:, :170], box) is UnmeasurableReason.FRAME_EDGE
    occluded, _ = draw_straight_vessel(70, ends_at=10)
    assert measure_profile(occluded, box) is UnmeasurableReason.NO_REFERENCE


def test_diameter_profile_edges_lie_on_the_walls():
    profile = measure_profile(*draw_straight_vessel(70))
    for edges_xy, expected in ((profile.lumen_edges_xy, 2.1), (profile.reference_edges_xy, 7)):
        heights = np.sort(edges_xy[:, profile.narrowest_index, 1])
        assert heights == pytest.approx((100 - expected, 100 + expected), abs=0.7)


@pytest.mark.parametrize("seed", range(4))
def test_measure_gives_one_figure_for_an_outline_a_click_and_a_box(seed):
    phantom = draw_phantom(seed, lesions=1)
    outline = phantom.stenoses[0].shape
    click_xy = outline.geometry().representative_point().coords[0]
    shapes = (outline, outline_at(phantom.image, click_xy), Box(*outline.geometry().bounds))
    assert np.ptp([measure(phantom.image, shape).percent for shape in shapes]) < 5


def test_measure_separates_severe_from_mild_real_lesions(shared_data):
    lesions = load_lesions(shared_data / "cadica")
    scores = score_grades(lesions, measure_percents(lesions, lambda lesion: lesion.box))
    assert scores["AUC"][0] >= 0.95
    assert scores["measurable"][0] >= 0.8


def test_measure_returns_none_without_a_vessel():
    image, box = draw_straight_vessel(70)
    noise = np.random.default_rng(0).normal(128, 12, image.shape).astype(np.uint8)
    edge = np.where(np.arange(200)[:, None] < 100, 90, np.full_like(image, 170))
    for frame in (np.zeros_like(image), np.full_like(image, 255), noise, edge):
        assert measure(frame, box) is None
    assert measure(image, Box(120, 20, 170, 45)) is None
    assert measure(image, Box(400, 400, 450, 450)) is None
    assert measure(image, Mask.from_array(np.zeros(image.shape, bool))) is None


def test_measure_rarely_returns_a_value_without_contrast():
    rng, measurements = np.random.default_rng(0), []
    for phantom in map(draw_phantom, range(12)):
        empty = remove_arteries(phantom.image, rng)
        measurements += [measure(empty, lesion.shape) for lesion in phantom.stenoses]
    assert np.mean([measurement is not None for measurement in measurements]) < 0.1


PHANTOM = draw_phantom(1, 256).image
POINTS = st.tuples(st.floats(-40, 300), st.floats(-40, 300))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.lists(POINTS, min_size=3, max_size=8), st.integers(1, 256), st.integers(1, 256))
def test_measure_returns_a_valid_measurement_or_none(points, height, width):
    for image in (PHANTOM, PHANTOM[:height, :width]):
        polygon = Polygon(tuple(points))
        for shape in (polygon, Mask.from_array(polygon.to_mask(image.shape))):
            result = measure(image, shape)
            assert result is None or (0 <= result.percent < 100 and result.length_px > 0)


def test_measure_imports_no_heavy_library():
    script = "import sys, learners.angiography.measurement.stenosis; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "skimage", "torch"} & set(loaded)


def test_measure_follows_an_array_that_is_overwritten_between_calls():
    image, box = draw_straight_vessel(40)
    polygon = Polygon([list(point) for point in box.to_polygon().points_xy])
    before = measure(image, polygon).percent
    image[:] = draw_straight_vessel(75)[0]
    assert measure(image, polygon).percent > before + 20
