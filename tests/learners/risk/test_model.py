import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from learners.risk.boosting import TREE_DEPTH, BoostingMethod, convert_trees_to_arrays
from learners.risk.cohort import PatientFeatures, RiskCohort
from learners.risk.model import PlattCalibration, fit_risk_models, select_best_methods
from learners.risk.preprocessing import fit_preprocessing, flatten_features, preprocess_features


def draw_cohort(rows, log_odds, seed=0):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(rows, 6))
    return RiskCohort(
        PatientFeatures.from_profiles(table),
        rng.random(rows) < expit(log_odds(table)),
        np.arange(rows),
    )


def test_every_method_learns_a_linear_table():
    cohort = draw_cohort(600, lambda table: 2 * table[:, 0] - 2 * table[:, 3])
    training, test = cohort[np.arange(200)], cohort[np.arange(200, 600)]
    for name, model in fit_risk_models(training).by_method.items():
        assert roc_auc_score(test.diseased, model.predict_probability(test.patients)) > 0.85, name


def test_fit_risk_models_excludes_an_underfitting_method():
    cohort = draw_cohort(300, lambda table: 4 * table[:, 0] ** 2 - 3)
    assert fit_risk_models(cohort, methods=["logistic", "boosting"]).selected.methods == [
        "boosting"
    ]


def test_select_best_methods_keeps_statistical_ties():
    rng = np.random.default_rng(0)
    losses = {"a": rng.random(200), "b": rng.random(200), "c": rng.random(200) + 0.5}
    assert select_best_methods(losses) == ["a", "b"]


def test_platt_calibration_corrects_overconfidence():
    cohort = draw_cohort(5000, lambda table: table[:, 0] + 1)
    calibration = PlattCalibration.fit(4 * cohort.patients.table[:, 0], cohort.diseased)
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.25, 1), rel=0.1)


def test_tree_arrays_match_scikit_learn():
    cohort = draw_cohort(200, lambda table: table[:, 0] * table[:, 1] + 1)
    table = flatten_features(cohort.patients)
    fitted = GradientBoostingClassifier(n_estimators=20, max_depth=TREE_DEPTH, min_samples_leaf=25)
    fitted.fit(table, cohort.diseased)
    log_odds_from_arrays = BoostingMethod().predict_log_odds(
        convert_trees_to_arrays(fitted), cohort.patients
    )
    np.testing.assert_allclose(log_odds_from_arrays, fitted.decision_function(table), atol=1e-9)


def test_preprocessing_drops_redundant_features_and_handles_outliers_and_nan():
    cohort = draw_cohort(300, lambda table: 3 * table[:, 0])
    table = cohort.patients.table
    table[:, 1], table[:, 2], table[:, 3] = 2 * table[:, 0], 0.1, np.nan
    table[0, :2], table[1, :2] = 1e6, np.nan
    weights = fit_preprocessing(cohort)
    assert sorted(weights["kept"]) == [0, 4, 5]
    strongest = preprocess_features(weights, cohort.patients).table[:, 0]
    assert strongest[:2].tolist() == [3, 0]
    assert strongest.std() == pytest.approx(1, abs=0.1)


def test_uninformative_features_predict_the_prevalence():
    cohort = RiskCohort(
        PatientFeatures.from_profiles(np.ones((40, 1))), np.arange(40) < 12, np.arange(40)
    )
    assert fit_risk_models(cohort).selected.predict_probability(cohort.patients) == pytest.approx(
        0.3, abs=0.03
    )
