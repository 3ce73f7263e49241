"""Detection metrics over all score thresholds: FROC, precision-recall and calibration."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learners.metrics.frame_scores import compute_dice_matrix, filter_positives, match_greedily
from learners.regions import Regions
from learners.shapes import Float64Array

CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class CalibrationBin:
    """The candidates whose scores lie in one interval, and the fraction that found a lesion."""

    mean_score: float
    hit_fraction: float
    candidate_count: int


@dataclass(frozen=True)
class DetectionCurve:
    """Every candidate of a set of frames, in order of falling score.

    Attributes:
        hits: 1 for each candidate that adds a match to those of the better ones, otherwise 0.
    """

    scores: Float64Array
    hits: Float64Array
    lesion_count: int
    frame_count: int

    @classmethod
    def from_frames(cls, frames: Iterable[tuple[Regions, Regions]]) -> DetectionCurve:
        """Match each frame's scored candidates with its true regions, as `score_frame` does."""
        scores: list[float] = []
        hits: list[int] = []
        lesion_count = frame_count = 0
        for candidates, true in frames:
            ranked = tuple(sorted(candidates, key=lambda region: -(region.score or 0)))
            dice = compute_dice_matrix(ranked, filter_positives(true))
            match_counts = [len(match_greedily(dice[:count])) for count in range(len(ranked) + 1)]
            scores += [region.score or 0 for region in ranked]
            hits += np.diff(match_counts).tolist()
            lesion_count += dice.shape[1]
            frame_count += 1
        order = np.argsort(np.negative(scores), kind="stable")
        return cls(np.array(scores)[order], np.array(hits, float)[order], lesion_count, frame_count)

    @property
    def recall(self) -> Float64Array:
        """The fraction of lesions that are found, at each distinct threshold."""
        return self._accumulate(self.hits) / max(self.lesion_count, 1)

    @property
    def precision(self) -> Float64Array:
        """The fraction of candidates that find a lesion, at each distinct threshold."""
        return self._accumulate(self.hits) / self._accumulate(np.ones_like(self.hits))

    @property
    def false_per_frame(self) -> Float64Array:
        """The mean number of false candidates in a frame, at each distinct threshold."""
        return self._accumulate(1 - self.hits) / self.frame_count

    def compute_average_precision(self) -> float:
        """Return the area under the precision-recall curve, without interpolation."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def compute_recall_at(self, max_false_per_frame: float) -> float:
        """Return the highest recall with at most `max_false_per_frame`."""
        return float(self.recall[self.false_per_frame <= max_false_per_frame].max(initial=0))

    def list_calibration_bins(self) -> list[CalibrationBin]:
        """Return the non-empty ones of `CALIBRATION_BIN_COUNT` equal intervals of score."""
        indices = (
            (self.scores * CALIBRATION_BIN_COUNT).astype(int).clip(0, CALIBRATION_BIN_COUNT - 1)
        )
        masks = [indices == index for index in np.unique(indices)]
        return [
            CalibrationBin(self.scores[mask].mean(), self.hits[mask].mean(), int(mask.sum()))
            for mask in masks
        ]

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error: the mean gap between score and hit fraction."""
        return sum(
            abs(each.mean_score - each.hit_fraction) * each.candidate_count / len(self.scores)
            for each in self.list_calibration_bins()
        )

    def _accumulate(self, values: Float64Array) -> Float64Array:
        """Return the running sum at the last candidate of each score: no threshold splits a tie."""
        return np.asarray(np.cumsum(values)[np.diff(self.scores, append=-np.inf) != 0])
