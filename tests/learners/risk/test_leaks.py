import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from learners.risk.leaks import find_leaks

ROWS = 300


def find_planted_leaks(diseased, rng, **planted):
    """Add `planted` columns to valid predictors, of which the first has an AUC of 0.92."""
    predictors = rng.normal(size=(len(diseased), 20))
    predictors += diseased[:, None] * np.array([2, 1, 1, 0.5, *[0] * 16])
    names = [*(f"valid {number}" for number in range(20)), *planted]
    rules = find_leaks(np.column_stack([predictors, *planted.values()]), names, diseased)
    return sorted(rule.columns for rule in rules if rule.is_leak)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def test_find_leaks_keeps_strong_valid_predictors(rng):
    assert find_planted_leaks(rng.random(ROWS) < 0.5, rng) == []


def test_find_leaks_keeps_all_columns_of_a_nearly_separable_table():
    data = load_breast_cancer()
    rules = find_leaks(data.data, list(data.feature_names), data.target == 0)
    assert [rule.is_leak for rule in rules] == [False]


def test_find_leaks_detects_noisy_and_incomplete_target_copies(rng):
    diseased = rng.random(ROWS) < 0.5
    noisy = diseased ^ (np.arange(ROWS) < 8)
    incomplete = np.where(rng.random(ROWS) < 0.3, np.nan, -diseased.astype(float))
    assert find_planted_leaks(diseased, rng, noisy=noisy, sparse=incomplete) == [
        ("noisy",),
        ("sparse",),
    ]


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_find_leaks_detects_a_disjunction_of_thresholds(rng, gaps):
    percent = rng.uniform(0, 65, (3, ROWS))
    diseased = (percent >= 50).any(axis=0)
    percent[rng.random(percent.shape) < gaps] = np.nan
    leaks = find_planted_leaks(diseased, rng, a=percent[0], b=percent[1], c=percent[2])
    assert leaks == [("a", "b", "c")]


def test_find_leaks_detects_a_conjunction(rng):
    a, b = rng.random((2, ROWS)) < 0.6
    assert find_planted_leaks(a & b, rng, a=a, b=b) == [("a", "b")]


def test_find_leaks_detects_a_difference_of_columns(rng):
    diseased, before = rng.random(ROWS) < 0.5, rng.normal(50, 10, ROWS)
    leaks = find_planted_leaks(diseased, rng, before=before, after=before + diseased)
    assert leaks == [("before", "after")]


def test_find_leaks_ignores_chance_in_a_small_wide_table(rng):
    names = list(map(str, range(100)))
    assert find_leaks(rng.normal(size=(30, 100)), names, np.arange(30) < 12) == []
