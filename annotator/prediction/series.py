"""Predicting a cine or a sequence of stills as a whole, so that a lesion is one object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from annotator.prediction.suggester import Suggester
from learners.angiography.cine.key_frames import find_filled_range, select_key_frames
from learners.angiography.cine.lesions import Lesion, LesionRule, build_lesion
from learners.angiography.cine.linking import (
    estimate_shape,
    is_covered,
    link_candidates,
    match_candidates,
)
from learners.angiography.cine.motion import CineMotion
from learners.regions import Regions, Suggestion
from learners.shapes import Image, Shape

SAMPLE_STRIDE = 3
MIN_SAMPLE_COUNT = 4
MAX_SAMPLE_COUNT = 8
DEFAULT_RULE = LesionRule()

type ShapesByLesion = dict[int, Shape]
"""One frame's outlines, by the index of their lesion."""


@dataclass(frozen=True)
class LinkedSeries:
    """The lesions of a series. It holds no pixels, so it is cheap to cache.

    Attributes:
        lesions: By descending score.
        samples: The single-frame predictions that they were linked from, by frame index.
        is_continuous: False for a stack of unrelated images, in which nothing can be linked.
            `lesions` are then those of its best frame.
    """

    lesions: list[Lesion]
    filled_range: range
    samples: Mapping[int, Suggestion]
    is_continuous: bool
    rule: LesionRule


def find_lesions(model: Suggester, frames: Sequence[Image]) -> list[Lesion]:
    """Return the lesions of a cine or a still, by descending score.

    Args:
        model: A model of the stenosis task.
        frames: The 8-bit grey frames in order, with burned-in text already blanked.
    """
    return link_series(model, frames).lesions


def predict_sequence(model: Suggester, stills: Sequence[Image]) -> list[Regions]:
    """Return the lesions' regions on each of the consecutive `stills`, the unfilled ones too."""
    return SeriesPredictor(model, stills).predict_regions(range(len(stills)), include_unfilled=True)


def link_series(
    model: Suggester, frames: Sequence[Image], rule: LesionRule = DEFAULT_RULE
) -> LinkedSeries:
    """Predict a sample of the filled `frames`, and link their candidates into lesions."""
    filled_range = find_filled_range(frames)
    indices = select_sample_indices(filled_range)
    motion = CineMotion(frames)
    if not (is_continuous := motion.is_continuous(indices)):
        indices = select_key_frames(frames, max_count=1)
    suggestions = model.predict_unmeasured([frames[index] for index in indices])
    samples = dict(zip(indices, suggestions, strict=True))
    lesions = [
        build_lesion(track, frames, len(samples), rule)
        for track in link_candidates(samples, motion)
        if rule.accepts(track, len(samples), is_calibrated=model.is_calibrated)
    ]
    return LinkedSeries(lesions, filled_range, samples, is_continuous, rule)


def select_sample_indices(filled_range: range) -> list[int]:
    """Return the evenly spaced frames of `filled_range` that lesions are found on."""
    count = min(max(len(filled_range) // SAMPLE_STRIDE, MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)
    offsets = ((np.arange(count) + 0.5) * len(filled_range) / count).astype(int)
    return sorted({filled_range[offset] for offset in offsets.tolist()})


class SeriesPredictor:
    """Outlines the lesions of one series on any of its frames.

    The sample that the lesions come from depends only on the pixels. A frame's regions are
    therefore the same whichever other frames are requested.

    Args:
        linked: The result of `link_series` for `model` and `frames`, if it is cached.
    """

    def __init__(
        self, model: Suggester, frames: Sequence[Image], linked: LinkedSeries | None = None
    ) -> None:
        linked = linked or link_series(model, frames)
        self.lesions = linked.lesions
        self.filled_range = linked.filled_range
        self.sample_indices = list(linked.samples)
        self._is_continuous = linked.is_continuous
        self._rule = linked.rule
        self._model = model
        self._frames = frames
        self._motion = CineMotion(frames)
        self._suggestions = dict(linked.samples)
        self._shapes: dict[int, ShapesByLesion] = {}

    def predict_regions(
        self, frame_indices: Sequence[int], *, include_unfilled: bool = False
    ) -> list[Regions]:
        """Return the lesions' regions on each of the frames `frame_indices`.

        Args:
            include_unfilled: Follow each lesion outside the filled range, for as long as it is
                detected. Otherwise those frames get no region.
        """
        if not self._is_continuous:
            return self._model.suggest([self._frames[index] for index in frame_indices])
        if not self.lesions:
            return [() for _ in frame_indices]
        self._predict_frames([index for index in frame_indices if index in self.filled_range])
        return [
            tuple(
                replace(self.lesions[lesion_index].best_region, shape=shape)
                for lesion_index, shape in self._locate_lesions(frame_index).items()
            )
            if include_unfilled or frame_index in self.filled_range
            else ()
            for frame_index in frame_indices
        ]

    def _locate_lesions(self, frame_index: int) -> ShapesByLesion:
        start_index = min(max(frame_index, self.filled_range[0]), self.filled_range[-1])
        if start_index not in self._shapes:
            self._shapes[start_index] = self._locate_in_filled_frame(start_index)
        step = 1 if frame_index > start_index else -1
        for index in range(start_index + step, frame_index + step, step):
            if index not in self._shapes:
                expected = {
                    lesion_index: self._motion.move_shape(shape, index - step, index)
                    for lesion_index, shape in self._shapes[index - step].items()
                }
                self._shapes[index] = self._match_shapes(expected, index) if expected else {}
        return self._shapes[frame_index]

    def _locate_in_filled_frame(self, frame_index: int) -> ShapesByLesion:
        """Where the model misses a lesion or finds a fragment, the nearest outline is moved."""
        expected = {
            lesion_index: estimate_shape(lesion.regions, frame_index, self._motion)
            for lesion_index, lesion in enumerate(self.lesions)
        }
        if frame_index in self.sample_indices:
            detected = {
                lesion_index: lesion.regions[frame_index].shape
                for lesion_index, lesion in enumerate(self.lesions)
                if frame_index in lesion.regions
            }
        else:
            detected = {
                lesion_index: shape
                for lesion_index, shape in self._match_shapes(expected, frame_index).items()
                if not self._rule.is_fragment(shape, expected[lesion_index].geometry().area)
            }
        return {
            lesion_index: detected.get(lesion_index, shape)
            for lesion_index, shape in expected.items()
            if lesion_index in detected
            or (self._motion.is_in_view(shape) and not is_covered(shape, detected.values()))
        }

    def _match_shapes(self, expected: ShapesByLesion, frame_index: int) -> ShapesByLesion:
        """Return the outlines of the frame's own candidates that lie at `expected`."""
        self._predict_frames([frame_index])
        suggestion = self._suggestions[frame_index]
        candidates = suggestion.regions + suggestion.doubtful
        matches = match_candidates(list(expected.values()), candidates, max(self._motion.size_hw))
        return {
            lesion_index: candidates[match].shape
            for lesion_index, match in zip(expected, matches, strict=True)
            if match is not None
        }

    def _predict_frames(self, frame_indices: Sequence[int]) -> None:
        new_indices = [index for index in frame_indices if index not in self._suggestions]
        suggestions = self._model.predict_unmeasured([self._frames[index] for index in new_indices])
        self._suggestions.update(zip(new_indices, suggestions, strict=True))
