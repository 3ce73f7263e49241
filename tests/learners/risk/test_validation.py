import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from learners.errors import UserError
from learners.risk.cohort import PatientFeatures, RiskCohort, split_folds
from learners.risk.preprocessing import fit_preprocessing
from learners.risk.validation import cross_validate


def build_cohort(table, diseased, groups=None):
    groups = np.arange(len(table)) if groups is None else groups
    return RiskCohort(PatientFeatures.from_profiles(table), diseased, groups)


def compute_mean_auc(cohort, **options):
    held_out = cross_validate(cohort, **options)
    return np.mean([roc_auc_score(cohort.diseased, row) for row in held_out.selected])


@pytest.fixture
def shuffled():
    """So many features that some match any target by chance."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 400))
    return build_cohort(table, rng.permutation(table[:, 0] > 0))


def test_cross_validate_scores_shuffled_targets_near_chance(shuffled):
    assert 0.38 < compute_mean_auc(shuffled, repeat_count=1) < 0.6


def test_feature_selection_outside_the_folds_inflates_auc(shuffled, monkeypatch):
    from_all_rows = fit_preprocessing(shuffled)
    monkeypatch.setattr("learners.risk.model.fit_preprocessing", lambda training: from_all_rows)
    assert compute_mean_auc(shuffled, repeat_count=1, methods=["logistic"]) > 0.75


def test_cross_validate_groups_prevent_patient_leakage():
    rng = np.random.default_rng(1)
    patient = np.repeat(np.arange(80), 3)
    table = rng.normal(size=(80, 150))[patient]
    diseased = (rng.random(80) < 0.5)[patient]
    options = {"repeat_count": 1, "methods": ["logistic"]}
    assert compute_mean_auc(build_cohort(table, diseased), **options) > 0.85
    assert compute_mean_auc(build_cohort(table, diseased, patient), **options) < 0.65


def test_split_folds_holds_out_each_row_once_with_its_group():
    rng = np.random.default_rng(2)
    groups, diseased = rng.integers(40, size=150), rng.random(150) < 0.3
    splits = list(split_folds(diseased, groups, 5, seed=0))
    assert sorted(np.concatenate([held_out_rows for _, held_out_rows in splits])) == list(
        range(150)
    )
    assert all(
        set(groups[rows]).isdisjoint(groups[held_out_rows]) for rows, held_out_rows in splits
    )


def test_cross_validate_rejects_too_few_distinct_patients():
    groups = np.arange(200) % 12
    with pytest.raises(UserError, match="6 distinct patients with disease and 6 without"):
        cross_validate(build_cohort(np.zeros((200, 1)), groups < 6, groups), repeat_count=1)
