import numpy as np
import pytest

from learners.angiography.unet.settings import UNetSettings
from learners.angiography.unet.threshold_fitting import refit_thresholds
from learners.regions import Region, Suggestion
from learners.shapes import Box
from learners.tasks import STENOSIS

INHERITED = (0.5, 0.7)


def create_lesion(index, score=None):
    return Region(STENOSIS, Box(50 * index, 0, 50 * index + 20, 20), score)


@pytest.fixture
def refit(tmp_path):
    def refit_on(frames):
        """Each frame is its candidates, best first, as pairs of a score and whether it is true."""
        UNetSettings(first_score=INHERITED[0], further_score=INHERITED[1]).write(tmp_path)
        predictions = [
            Suggestion(
                (),
                doubtful=tuple(
                    create_lesion(index, score) for index, (score, _) in enumerate(frame)
                ),
            )
            for frame in frames
        ]
        annotations = [
            tuple(create_lesion(index) for index, (_, is_true) in enumerate(frame) if is_true)
            for frame in frames
        ]
        refit_thresholds(tmp_path, predictions, annotations, range(len(frames)))
        settings = UNetSettings.read(tmp_path)
        return settings.first_score, settings.further_score

    return refit_on


def test_refit_thresholds_keeps_error_free_thresholds(refit):
    assert refit([[(0.9, True), (0.6, False)], [(0.3, False)], []] * 30) == INHERITED


def test_refit_thresholds_follows_lower_scores(refit):
    first, further = refit([[(0.38, True)], [(0.15, False)]] * 100)
    assert 0.15 < first <= 0.38
    assert further == INHERITED[1]


def test_refit_thresholds_raises_each_above_its_false_positives(refit):
    first, further = refit([[(0.95, True), (0.76, False)], [(0.56, False)]] * 100)
    assert 0.56 < first < 0.76 < further


def test_refit_thresholds_matches_the_miss_cost_for_calibrated_scores(refit):
    rng = np.random.default_rng(0)
    first, _ = refit([[(score, rng.random() < score)] for score in rng.random(1500)])
    assert first == pytest.approx(1 / 3, abs=0.06)


def test_refit_thresholds_changes_little_with_few_lesions(refit):
    few, many = (refit([[(0.2, True)]] * count)[0] for count in (5, 200))
    assert many < 0.25 < 0.4 < few < INHERITED[0]
