import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from learners.risk.metrics import score_probabilities


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_score_probabilities_matches_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    diseased, probability = np.arange(40) < 15, rng.random(40).round(1)
    is_predicted = probability >= 0.5
    actual = {
        name: estimate.value
        for name, estimate in score_probabilities(
            probability[None], diseased, np.arange(40)
        ).items()
    }
    assert actual == pytest.approx(
        {
            "auc": metrics.roc_auc_score(diseased, probability),
            "accuracy": metrics.accuracy_score(diseased, is_predicted),
            "precision": metrics.precision_score(diseased, is_predicted),
            "recall": metrics.recall_score(diseased, is_predicted),
            "f1": metrics.f1_score(diseased, is_predicted),
            "brier": metrics.brier_score_loss(diseased, probability),
        }
    )


def test_bootstrap_interval_is_binomial_and_unchanged_by_duplicate_rows():
    diseased = np.arange(100) % 2 == 0
    probability = np.where(np.arange(100) < 80, diseased, ~diseased) * 1.0
    once = score_probabilities(probability[None], diseased, np.arange(100))["accuracy"]
    assert (once.low, once.value, once.high) == pytest.approx((0.72, 0.8, 0.88), abs=0.015)
    patient = np.tile(np.arange(100), 4)
    assert (
        score_probabilities(probability[None, patient], diseased[patient], patient)["accuracy"]
        == once
    )
