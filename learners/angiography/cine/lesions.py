"""`Lesion`, one stenosis through the frames of a series, and the rule that accepts a track."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from learners.angiography.cine.linking import Track, get_score
from learners.angiography.measurement import CombinedMeasurement, combine_measurements, measure
from learners.regions import Region
from learners.shapes import Image, Shape


@dataclass(frozen=True)
class Lesion:
    """A model-labelled stenosis in a cine, a sequence of stills or a single still.

    Attributes:
        regions: Its outline by frame index, on each sampled frame where it was detected whole. Each
            has the lesion's `score`, `segment` and combined measurement.
        score: The probability that it is a stenosis.
        best_frame_index: The key of `regions` whose own measurement is nearest to the combined one,
            or whose own score is highest if it is not measurable.
        segment: The SYNTAX segment, by a vote of the frames that is weighted by score.
        measurement: None if it is measurable on no frame.
    """

    regions: Mapping[int, Region]
    score: float
    best_frame_index: int
    segment: str | None
    measurement: CombinedMeasurement | None

    @property
    def frame_count(self) -> int:
        """The number of sampled frames on which it was detected whole."""
        return len(self.regions)

    @property
    def best_region(self) -> Region:
        """Its region on the frame `best_frame_index`."""
        return self.regions[self.best_frame_index]


@dataclass(frozen=True)
class LesionRule:
    """The thresholds that turn tracks into lesions.

    Attributes:
        min_score: The lowest calibrated score of a lesion that is shown.
        min_area_fraction: A detection with less than this of the lesion's area is a fragment. It
            counts towards the score, but is neither measured nor used as the outline.
    """

    min_score: float = 0.35
    min_area_fraction: float = 0.7

    def is_fragment(self, shape: Shape, lesion_area_px: float) -> bool:
        """Return whether `shape` is too small to outline a lesion of `lesion_area_px`."""
        return bool(shape.geometry().area < self.min_area_fraction * lesion_area_px)

    def accepts(self, track: Track, sample_count: int, *, is_calibrated: bool) -> bool:
        """Return whether `track`, which was linked over `sample_count` frames, is a lesion.

        Scores that are not calibrated have no common scale, so the model's own threshold must
        then be passed on most frames. On a single frame it decides too.
        """
        if not is_calibrated or sample_count == 1:
            return track.shown_count > sample_count / 2
        is_repeated = track.shown_count > 0 and len(track.detections) > 1
        return is_repeated and _compute_score(track, sample_count) >= self.min_score


def build_lesion(
    track: Track, frames: Sequence[Image], sample_count: int, rule: LesionRule
) -> Lesion:
    """Score, name and measure `track` from all of its frames."""
    median_area_px = median(region.shape.geometry().area for region in track.detections.values())
    detections = {
        index: region
        for index, region in track.detections.items()
        if not rule.is_fragment(region.shape, median_area_px)
    }
    combined = combine_measurements(
        [measure(frames[index], region.shape) for index, region in detections.items()]
    )
    if combined:
        best_index = list(detections)[combined.representative_index]
    else:
        best_index = max(detections, key=lambda index: get_score(detections[index]))
    score, segment = _compute_score(track, sample_count), _vote_for_segment(track)
    measurement = combined.measurement if combined else None
    regions = {
        index: replace(region, score=score, segment=segment, measurement=measurement)
        for index, region in detections.items()
    }
    return Lesion(regions, score, best_index, segment, combined)


def _compute_score(track: Track, sample_count: int) -> float:
    """Return the mean over the sample, in which a frame without a detection counts as 0."""
    return round(track.score_sum / sample_count, 3)


def _vote_for_segment(track: Track) -> str | None:
    weights: defaultdict[str, float] = defaultdict(float)
    for region in track.detections.values():
        if region.segment:
            weights[region.segment] += get_score(region)
    return max(weights, key=weights.__getitem__, default=None)
