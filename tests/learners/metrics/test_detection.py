import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from learners.metrics.centreline_dice import compute_centreline_dice
from learners.metrics.detection import DetectionCurve
from learners.regions import Region
from learners.shapes import Mask
from learners.tasks import VESSEL
from tests.support.factories import make_lesion


def test_detection_curve_counts_a_lesion_once_and_a_missed_one_never():
    lesion, elsewhere = make_lesion(0), make_lesion(40)
    candidates = (make_lesion(0, score=0.6), make_lesion(1, score=0.9), make_lesion(80, score=0.7))
    curve = DetectionCurve.from_frames([(candidates, (lesion, elsewhere)), ((), ())])
    assert curve.recall.tolist() == [0.5, 0.5, 0.5]
    assert curve.false_per_frame.tolist() == [0, 0.5, 1]
    assert curve.compute_average_precision() == curve.compute_recall_at(0) == 0.5
    assert curve.compute_calibration_error() == pytest.approx((0.1 + 0.7 + 0.6) / 3)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0.1, 0.5, 0.6, 1.0])), max_size=20))
def test_average_precision_agrees_with_scikit_learn(candidates):
    candidates = [(True, 0.5), *candidates]
    curve = DetectionCurve.from_frames(
        ((make_lesion(score=score),), (make_lesion(),) if is_true else ())
        for is_true, score in candidates
    )
    expected = average_precision_score(*zip(*candidates, strict=True))
    assert curve.compute_average_precision() == pytest.approx(expected)


def draw_vessel(width, length):
    mask = np.zeros((40, 220), bool)
    mask[20 - width // 2 : 21 + width // 2, 10 : 10 + length] = True
    return (Region(VESSEL, Mask.from_array(mask)),) if length else ()


@pytest.mark.parametrize(
    ("width", "length", "expected"), [(5, 0, 0), (5, 200, 1), (3, 200, 1), (5, 100, 2 / 3)]
)
def test_centreline_dice_depends_on_length_not_on_width(width, length, expected):
    actual = compute_centreline_dice(draw_vessel(width, length), draw_vessel(5, 200), (40, 220))
    assert actual == pytest.approx(expected, abs=0.02)
