from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from annotator.prediction import Suggester, series
from annotator.prediction.series import SeriesPredictor, find_lesions, select_sample_indices
from learners.angiography.cine import lesions
from learners.regions import Measurement, Suggestion
from learners.registry import STARTER
from learners.shapes import Box
from learners.tasks import Task
from tests.support.cines import draw_moving_phantom, get_heartbeat_transform
from tests.support.factories import get_phantom

FRAME_COUNT = 12
SAMPLE_INDICES = [1, 4, 7, 10]
FRAMES = draw_moving_phantom(1, FRAME_COUNT)


def make_candidate(frame_index, score, segment=None):
    """Return the phantom's lesion where it lies on the frame `frame_index`."""
    region = get_phantom(1).stenoses[0]
    shape = region.shape.warp(get_heartbeat_transform(frame_index), FRAMES[0].shape)
    return replace(region, shape=shape, score=score, segment=segment, measurement=None)


@dataclass
class StubSuggester:
    """Gives frame i the score `scores[i]`, and shows it from `threshold`."""

    scores: dict
    threshold: float = 0.3
    is_calibrated: bool = True
    segments: dict = field(default_factory=dict)
    fragment_indices: tuple = ()
    predicted_indices: list = field(default_factory=list)

    def predict_unmeasured(self, images):
        indices = [[frame is image for frame in FRAMES].index(True) for image in images]
        self.predicted_indices += indices
        return list(map(self.predict_frame, indices))

    def predict_frame(self, index):
        if not (score := self.scores.get(index)):
            return Suggestion(())
        region = make_candidate(index, score, self.segments.get(index))
        if index in self.fragment_indices:
            fragment = region.shape.geometry().representative_point().buffer(4)
            region = replace(region, shape=Box(*fragment.bounds))
        regions = (region,)
        return Suggestion(regions) if score >= self.threshold else Suggestion((), doubtful=regions)


@pytest.fixture(autouse=True)
def set_percents(monkeypatch):
    """Every frame is filled and measures 50%, until this is called with other percentages."""
    monkeypatch.setattr(series, "find_filled_range", lambda frames: range(len(frames)))

    def set_percents(*percents):
        values = iter(percents)
        monkeypatch.setattr(lesions, "measure", lambda *_: Measurement(100 - next(values), 100, 9))

    set_percents(*[50] * 99)
    return set_percents


@pytest.mark.parametrize(
    ("frame_count", "expected_count"), [(1, 1), (3, 3), (4, 4), (14, 4), (18, 6), (10_000, 8)]
)
def test_select_sample_indices_is_bounded(frame_count, expected_count):
    indices = select_sample_indices(filled_range := range(7, 7 + frame_count))
    assert len(set(indices) & set(filled_range)) == len(indices) == expected_count


def test_find_lesions_scores_names_and_measures_from_all_sampled_frames(set_percents):
    set_percents(10, 49, 51, 90)
    model = StubSuggester({1: 0.9, 4: 0.1, 7: 0.6, 10: 0.6}, segments={1: "1", 7: "2", 10: "2"})
    [lesion] = find_lesions(model, FRAMES)
    assert list(lesion.regions) == model.predicted_indices == SAMPLE_INDICES
    assert (lesion.score, lesion.segment, lesion.frame_count) == (0.55, "2", 4)
    assert lesion.best_frame_index in (4, 7)
    values = {(r.score, r.segment, r.measurement.percent) for r in lesion.regions.values()}
    assert values == {(0.55, "2", 50)}


@pytest.mark.parametrize(
    "scores", [{}, {4: 0.99}, {1: 0.5, 4: 0.1, 7: 0.1}, dict.fromkeys(SAMPLE_INDICES, 0.2)]
)
def test_find_lesions_drops_a_brief_or_weak_track(scores):
    assert find_lesions(StubSuggester(scores), FRAMES) == []


@pytest.mark.parametrize(("shown_count", "expected_count"), [(2, 0), (3, 1)])
def test_find_lesions_takes_an_uncalibrated_models_majority(shown_count, expected_count):
    scores = dict.fromkeys(SAMPLE_INDICES[:shown_count], 0.1)
    assert len(find_lesions(StubSuggester(scores, 0.05, False), FRAMES)) == expected_count


def test_find_lesions_keeps_a_stills_own_score():
    assert [lesion.score for lesion in find_lesions(StubSuggester({0: 0.3}), FRAMES[:1])] == [0.3]


def test_find_lesions_drops_a_single_detection_that_would_pass_by_its_score():
    assert find_lesions(StubSuggester({0: 0.99}), FRAMES[:2]) == []


def test_predict_regions_outlines_frames_where_the_model_finds_nothing_or_a_fragment():
    scores = {1: 0.9, 2: 0.05, 3: 0.9, 4: 0.9, 10: 0.9}
    model = StubSuggester(scores, fragment_indices=(3, 10))
    predictions = SeriesPredictor(model, FRAMES).predict_regions(range(FRAME_COUNT))
    assert sorted(model.predicted_indices) == list(range(FRAME_COUNT))
    assert predictions[2][0].shape == make_candidate(2, 0).shape
    for index, [region] in enumerate(predictions):
        expected = make_candidate(index, 0).shape.geometry()
        assert region.shape.geometry().intersection(expected).area > 0.7 * expected.area
        assert SeriesPredictor(model, FRAMES).predict_regions([index]) == [(region,)]


@pytest.mark.parametrize(
    ("include_unfilled", "expected_indices"), [(False, range(4, 9)), (True, range(2, 12))]
)
def test_predict_regions_leaves_the_filled_range_only_while_detected(
    monkeypatch, include_unfilled, expected_indices
):
    monkeypatch.setattr(series, "find_filled_range", lambda _: range(4, 9))
    model = StubSuggester({index: 0.9 for index in range(FRAME_COUNT) if index != 1})
    predictor = SeriesPredictor(model, FRAMES)
    predictions = predictor.predict_regions(range(FRAME_COUNT), include_unfilled=include_unfilled)
    assert np.flatnonzero(list(map(len, predictions))).tolist() == list(expected_indices)


def test_predict_regions_takes_unrelated_images_one_by_one(monkeypatch):
    monkeypatch.undo()
    model, images = (
        Suggester(STARTER, Task.STENOSIS),
        [get_phantom(seed).image for seed in (1, 2, 3)],
    )
    assert any(predictions := SeriesPredictor(model, images).predict_regions([0, 2]))
    assert predictions == model.suggest(images[::2])
