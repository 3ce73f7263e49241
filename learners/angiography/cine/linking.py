"""Linking the stenosis candidates of a cine's frames into tracks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import shapely

from learners.angiography.cine.motion import CineMotion
from learners.regions import Region, Regions, Suggestion
from learners.shapes import Shape

TOLERANCE_FRACTION = 0.01
"""Of the frame's longer side: the margin that is added to shapes for the error of the motion."""
MIN_OVERLAP = 0.3


@dataclass(eq=False)
class Track:
    """The candidates that show one structure, at most one for each frame.

    Attributes:
        detections: The candidates by frame index.
        shown_count: The number of `detections` that pass the model's single-frame threshold.
    """

    detections: dict[int, Region] = field(default_factory=dict)
    shown_count: int = 0

    @property
    def score_sum(self) -> float:
        return sum(map(get_score, self.detections.values()))


def estimate_shape(detections: Mapping[int, Region], frame_index: int, motion: CineMotion) -> Shape:
    """Return the shape of the nearest of `detections`, moved to the frame `frame_index`."""
    nearest_index = min(detections, key=lambda index: abs(index - frame_index))
    return motion.move_shape(detections[nearest_index].shape, nearest_index, frame_index)


def get_score(region: Region) -> float:
    """Return the score of `region`, or 1 if its learner gives none."""
    return 1.0 if region.score is None else region.score


def link_candidates(suggestions: Mapping[int, Suggestion], motion: CineMotion) -> list[Track]:
    """Return tracks that hold each candidate of `suggestions` once, by descending score sum.

    Args:
        suggestions: The predictions by frame index. Doubtful candidates are linked too.
    """
    tracks: list[Track] = []
    for frame_index, suggestion in sorted(suggestions.items()):
        candidates = suggestion.regions + suggestion.doubtful
        shapes = [estimate_shape(track.detections, frame_index, motion) for track in tracks]
        matches = match_candidates(shapes, candidates, max(motion.size_hw))
        track_by_candidate = dict(zip(matches, tracks, strict=True))
        for index, candidate in enumerate(candidates):
            if (track := track_by_candidate.get(index)) is None:
                tracks.append(track := Track())
            track.detections[frame_index] = candidate
            track.shown_count += index < len(suggestion.regions)
        tracks.sort(key=lambda track: -track.score_sum)
    return tracks


def match_candidates(
    shapes: Sequence[Shape], candidates: Regions, frame_size_px: int
) -> list[int | None]:
    """Return the index of the candidate that continues each of `shapes`, or None.

    Earlier shapes choose first, so a lesion that was split on one frame keeps its stronger track.
    """
    tolerance_px = TOLERANCE_FRACTION * frame_size_px
    unmatched = {
        index: candidate.shape.geometry().buffer(tolerance_px, quad_segs=2)
        for index, candidate in enumerate(candidates)
    }
    matches: list[int | None] = []
    for shape in shapes:
        expected = shape.geometry().buffer(tolerance_px, quad_segs=2)
        affinities = {
            index: overlap * get_score(candidates[index])
            for index, geometry in unmatched.items()
            if (overlap := _compute_overlap(expected, geometry)) >= MIN_OVERLAP
        }
        matches.append(match := max(affinities, key=affinities.__getitem__, default=None))
        if match is not None:
            del unmatched[match]
    return matches


def is_covered(shape: Shape, others: Iterable[Shape]) -> bool:
    """Return whether one of `others` outlines the same structure as `shape`."""
    return any(_compute_overlap(shape.geometry(), other.geometry()) > 0.5 for other in others)


def _compute_overlap(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Return the fraction of the smaller geometry that lies in the other."""
    min_area = min(first.area, second.area)
    return float(first.intersection(second).area / min_area) if min_area else 0.0
