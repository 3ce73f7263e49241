"""Lesions that lie end to end stay separate, in the targets and in the prediction."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.angiography.contours import find_components, split_at_saddles
from learners.angiography.unet.crops import build_targets
from learners.angiography.unet.postprocessing import UNetOutput
from learners.angiography.unet.settings import UNetSettings
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import STENOSIS, VESSEL, Task
from learners.transforms.intensity import sample_smooth_noise

BLANK_FRAME = np.full((256, 256), 200, np.uint8)


def predict_lesion_extents(*heights):
    """Return the x extent of each lesion in a map with 20 pixels at each of `heights`."""
    stenosis = np.zeros((256, 256), np.float32)
    stenosis[100:108, 30 : 30 + 20 * len(heights)] = np.repeat(heights, 20)
    unet_settings = UNetSettings(tasks=(Task.STENOSIS,))
    output = UNetOutput(stenosis, stenosis, stenosis, stenosis[0], BLANK_FRAME, unet_settings)
    regions = output.to_suggestion(Task.STENOSIS).regions
    return sorted(region.shape.geometry().bounds[::2] for region in regions)


@pytest.mark.parametrize(
    ("heights", "ends"),
    [
        ((0.1, 0.1), []),
        ((0.9, 0.9, 0.9), [(30, 90)]),
        ((0.3, 0.9, 0.3), [(50, 70)]),
        ((0.9, 0.7, 0.9), [(30, 60), (60, 90)]),
        ((0.9, 0.6, 0.9, 0.8, 0.9), [(30, 60), (60, 100), (100, 130)]),
        ((0.9, 0.25, 0.5), [(30, 50)]),
        ((0.43,), [(30, 50)]),
    ],
)
def test_to_suggestion_returns_one_lesion_per_peak(heights, ends):
    assert predict_lesion_extents(*heights) == [pytest.approx(pair, abs=1) for pair in ends]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.integers(5, 200))
def test_split_at_saddles_partitions_the_map_and_peaks_match_it(seed, min_area):
    probability = (0.3 + 0.3 * sample_smooth_noise(np.random.default_rng(seed), (64, 48), 8)).clip(
        0, 1
    )
    assert np.array_equal(sum(split_at_saddles(probability, 0.2, min_area)), probability)
    for component in find_components(probability, 0.2):
        for peak in component.split_peaks(min_area, 0.45):
            mask = peak.mask
            assert np.array_equal(probability[peak.window][mask], peak.probability[mask])


def test_build_targets_separates_touching_lesions_but_not_vessels():
    boxes = Box(8, 20, 32, 30), Box(32, 20, 56, 30)
    labels = {
        task: tuple(Region(label, box) for box in boxes)
        for task, label in ((Task.STENOSIS, STENOSIS), (Task.VESSELS, VESSEL))
    }
    lesions, vessels = build_targets(labels, (64, 64))[0]
    assert [len(list(find_components(target, 0.5))) for target in (lesions, vessels)] == [2, 1]


def test_score_coefficients_weight_the_logit_of_the_mean_probability():
    stenosis = np.zeros((256, 256), np.float32)
    stenosis[100:108, 30:70] = 0.8

    def compute_score(coefficients):
        settings = UNetSettings(tasks=(Task.STENOSIS,), score_coefficients=coefficients)
        output = UNetOutput(stenosis, stenosis, stenosis, stenosis[0], BLANK_FRAME, settings)
        return output.to_suggestion(Task.STENOSIS).regions[0].score

    assert compute_score(None) == compute_score((0, 1, 0, 0, 0)) == 0.8
    assert compute_score((0, 2, 0, 0, 0)) == pytest.approx(16 / 17, abs=0.001)


def test_a_narrowed_lumen_scores_higher_than_a_healthy_one_under_the_same_map():
    stenosis = np.zeros((256, 256), np.float32)
    stenosis[124:132, 108:148] = 0.8
    settings = UNetSettings(tasks=(Task.STENOSIS,), score_coefficients=(0, 0, 0, 0, 3))

    def compute_score(narrowing):
        rows, columns = np.mgrid[-256:256, -256:256] + 0.5
        radius_px = 7 * (1 - narrowing * np.exp(-((columns / 15) ** 2)))
        chord_px = np.sqrt((radius_px**2 - rows**2).clip(0))
        image = cv2.GaussianBlur(200 - 12 * chord_px, (0, 0), 1).astype(np.uint8)
        output = UNetOutput(stenosis, stenosis, stenosis, stenosis[0], image, settings)
        return output.to_suggestion(Task.STENOSIS).regions[0].score

    assert compute_score(0) < 0.6
    assert compute_score(0.7) > 0.85


def test_settings_of_release_0_3_get_a_sample_count_from_their_minutes():
    assert UNetSettings.model_validate_json('{"minutes_learned": 398.0}').samples_learned == 187_060
