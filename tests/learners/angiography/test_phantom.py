from itertools import combinations

import cv2
import numpy as np
import pytest

from learners.angiography.measurement.stenosis import measure
from learners.angiography.phantom.angiogram import MAX_LESION_COUNT, draw_phantom
from learners.regions import Grade

PHANTOMS = [draw_phantom(seed) for seed in range(16)]


def test_draw_phantom_is_deterministic():
    assert np.array_equal(draw_phantom(3).image, PHANTOMS[3].image)


def test_draw_phantom_differs_between_seeds():
    thumbnails = [
        cv2.resize(phantom.image, (32, 32), interpolation=cv2.INTER_AREA).ravel()
        for phantom in PHANTOMS
    ]
    assert max(np.corrcoef(a, b)[0, 1] for a, b in combinations(thumbnails, 2)) < 0.9


def test_draw_phantom_stenoses_are_editable_significant_and_on_the_vessels():
    for phantom in PHANTOMS:
        (tree,) = phantom.vessels
        assert 1 <= len(phantom.stenoses) <= 2
        for stenosis in phantom.stenoses:
            assert len(stenosis.shape.points_xy) <= 25
            assert stenosis.measurement.percent >= 50
            assert stenosis.grade is Grade.from_percent(stenosis.measurement.percent)
            assert tree.shape.to_mask((512, 512))[stenosis.shape.to_mask((512, 512))].mean() > 0.6


@pytest.mark.parametrize("lesions", range(MAX_LESION_COUNT + 1))
def test_draw_phantom_lesions_are_disjoint_and_within_the_frame(lesions):
    for seed in range(4):
        geometries = [
            stenosis.shape.geometry() for stenosis in draw_phantom(seed, lesions=lesions).stenoses
        ]
        assert len(geometries) == lesions
        assert not any(a.intersects(b) for a, b in combinations(geometries, 2))
        assert all(0 <= edge <= 512 for geometry in geometries for edge in geometry.bounds)


def test_draw_phantom_rejects_too_many_lesions():
    with pytest.raises(ValueError, match="0 to"):
        draw_phantom(0, lesions=MAX_LESION_COUNT + 1)


def test_draw_phantom_ground_truth_matches_the_pixels_at_another_size():
    for seed in range(3):
        phantom = draw_phantom(seed, 1024, lesions=1)
        truth = phantom.stenoses[0].measurement
        measurement = measure(phantom.image, phantom.stenoses[0].shape)
        assert measurement.percent == pytest.approx(truth.percent, abs=9)
        assert measurement.reference_diameter_px == pytest.approx(
            truth.reference_diameter_px, rel=0.15
        )
