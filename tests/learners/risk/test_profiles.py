import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from learners.angiography.phantom.angiogram import draw_phantom
from learners.risk.cohort import PROFILE_STEPS, PatientFeatures, RiskCohort
from learners.risk.model import METHODS
from learners.risk.profiles import extract_vessel_profiles

SIZE_PX = 256


def draw_tube(widths):
    rows = np.abs(np.arange(SIZE_PX)[:, None] - 100)
    return np.pad(rows <= np.asarray(widths) // 2, ((0, 0), (20, SIZE_PX - 20 - len(widths))))


def test_extract_vessel_profiles_returns_diameters_along_the_vessel():
    profile = extract_vessel_profiles(draw_tube([13] * 20 + [11] * 70 + [5] * 20 + [11] * 90))[0]
    assert len(profile) == pytest.approx(190, abs=10)
    assert (np.median(profile), profile[:150].min()) == (11, 5)


def test_extract_vessel_profiles_bridges_a_gap():
    vessel = draw_tube([13] * 20 + [11] * 180)
    vessel[:, 100:103] = False
    profile = extract_vessel_profiles(vessel)[0]
    assert len(profile) > 170
    assert profile[60:100].min() == 0


@pytest.mark.parametrize("widths", [[], [1], [9] * 9])
def test_extract_vessel_profiles_ignores_small_components(widths):
    assert extract_vessel_profiles(draw_tube(widths)) == []


def test_from_profiles_preserves_a_short_stenosis_at_any_scale():
    profile = np.full(1000, 3.0)
    profile[500] = 0.6
    vessels = PatientFeatures.from_profiles(
        np.zeros((3, 0)), [[profile], [10 * profile, profile[:5]], []]
    ).vessels
    assert vessels.shape == (3, 2, PROFILE_STEPS)
    assert vessels[:2, 0].min(axis=1) == pytest.approx(-0.8)
    assert np.isnan(vessels[2]).all()


@pytest.fixture(scope="module")
def phantoms():
    diseased = np.arange(72) % 2 == 1
    angiograms = (
        draw_phantom(seed, SIZE_PX, int(is_diseased)) for seed, is_diseased in enumerate(diseased)
    )
    profiles = [
        extract_vessel_profiles(angiogram.vessels[0].shape.to_mask((SIZE_PX, SIZE_PX)))
        for angiogram in angiograms
    ]
    return RiskCohort(
        PatientFeatures.from_profiles(np.zeros((72, 0)), profiles), diseased, np.arange(72)
    )


@pytest.mark.parametrize("name", ["bi-lstm", "gru", "hybrid"])
def test_recurrent_methods_learn_from_profiles_alone(phantoms, name):
    training, held_out, test = (phantoms[rows] for rows in np.split(np.arange(72), [36, 48]))
    weights = METHODS[name].fit(training, held_out, seed=0)
    assert (
        roc_auc_score(test.diseased, METHODS[name].predict_log_odds(weights, test.patients)) > 0.9
    )


def test_hybrid_method_combines_table_and_profiles(phantoms):
    finding = np.arange(72) % 3 == 0
    patients = PatientFeatures(2.0 * finding[:, None] - 1, phantoms.patients.vessels)
    combined = RiskCohort(patients, phantoms.diseased | finding, phantoms.groups)
    training, held_out, test = (combined[rows] for rows in np.split(np.arange(72), [36, 48]))
    weights = METHODS["hybrid"].fit(training, held_out, seed=0)
    assert (
        roc_auc_score(test.diseased, METHODS["hybrid"].predict_log_odds(weights, test.patients))
        > 0.95
    )
