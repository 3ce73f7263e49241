import numpy as np
import pytest

from learners.metrics.frame_scores import FrameScore
from learners.metrics.gate import Estimate, PromotionGate, estimate_mean_score
from learners.tasks import Task

SERVED_VALUES = np.random.default_rng(0).uniform(0.2, 0.7, 40)


def is_promoted_with(gains, patients=range(40)):
    new, old = (
        [FrameScore(value, 1, 1, 1, value) for value in values]
        for values in (SERVED_VALUES + gains, SERVED_VALUES)
    )
    return PromotionGate().compare_models(Task.STENOSIS, new, old, patients).promote


@pytest.mark.parametrize(
    ("gains", "expected"),
    [(0.01, True), (0, False), (-0.01, False), (np.tile([0.2, -0.19], 20), False)],
)
def test_compare_models_promotes_only_a_consistent_gain(gains, expected):
    assert is_promoted_with(gains) is expected


def test_estimate_mean_score_is_one_half_for_an_always_positive_classifier():
    scores = [FrameScore(true, 1, true, true) for true in [1] * 30 + [0] * 10]
    assert estimate_mean_score(Task.LESION, scores, range(40)) == Estimate(0.5, 0.5, 0.5)


def test_compare_models_resamples_patients_not_frames():
    gains = np.r_[np.full(30, 0.1), np.full(10, -0.02)]
    assert is_promoted_with(gains)
    assert not is_promoted_with(gains, patients=[0] * 30 + list(range(1, 11)))


def create_scores(found_count, false_count, matched_dice=0.7):
    """Scores of 50 frames with a lesion, then 150 without one."""
    diseased = [FrameScore(matched_dice, 1, 1, 1, matched_dice)] * found_count
    diseased += [FrameScore(0, 0, 1, 0)] * (50 - found_count)
    healthy = [FrameScore(0, 1, 0, 0)] * false_count
    return diseased + healthy + [FrameScore(1, 0, 0, 0)] * (150 - false_count)


@pytest.mark.parametrize(
    ("candidate", "served", "is_promoted"),
    [
        ((0, 0), (40, 110), False),
        ((24, 10), (40, 110), False),
        ((34, 0, 1.0), (40, 110), False),
        ((35, 20), (40, 110), True),
        ((40, 30), (40, 110), True),
        ((45, 38), (30, 20), True),
        ((45, 150), (40, 10), False),
        ((0, 0), (0, 150), False),
        ((10, 10), (0, 0), True),
    ],
)
def test_compare_models_limits_the_loss_of_recall(candidate, served, is_promoted):
    scores = create_scores(*candidate), create_scores(*served)
    assert PromotionGate().compare_models(Task.STENOSIS, *scores, range(200)).promote is is_promoted


def test_compare_models_weights_a_miss_above_a_false_positive():
    miss, false = create_scores(49, 0, 1.0), create_scores(50, 1, 1.0)
    decision = PromotionGate().compare_models(Task.STENOSIS, miss, false, range(200))
    assert (decision.candidate.value, decision.served.value) == (147 / 149, 150 / 151)


@pytest.mark.parametrize("task", Task)
def test_compare_models_rejects_a_model_without_predictions(task):
    empty_scores, poor_scores = create_scores(0, 0), create_scores(1, 150)
    decision = PromotionGate().compare_models(task, empty_scores, poor_scores, range(200))
    assert (decision.promote, decision.reason.endswith("finds nothing")) == (False, True)
