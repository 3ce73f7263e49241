"""The coronary arteries, and which of them the SYNTAX segments of a frame show."""

from collections import defaultdict
from enum import StrEnum

from learners.regions import Region, Regions
from learners.shapes import Shape, SizeHW


class Artery(StrEnum):
    """A major coronary artery, with its branches."""

    LM = "LM"
    LAD = "LAD"
    LCX = "LCX"
    RCA = "RCA"


# The segments of each artery's trunk, then those of its branches.
_SEGMENTS = {
    Artery.LM: (("5",), ()),
    Artery.LAD: (("6", "7", "8"), ("9", "9a", "10", "10a")),
    Artery.LCX: (("11", "13"), ("12", "12a", "12b", "14", "14a", "14b", "15")),
    Artery.RCA: (("1", "2", "3"), ("4", "16", "16a", "16b", "16c")),
}
ARTERY_BY_SEGMENT = {
    segment: artery
    for artery, (trunk, branches) in _SEGMENTS.items()
    for segment in (*trunk, *branches)
}
# Fractions of the frame's area, chosen on ARCADE's training frames.
MIN_TRUNK_FRACTION = 0.003
MIN_LEFT_MAIN_FRACTION = 0.001
MAX_SEGMENT_DISTANCE_FRACTION = 0.03


def is_right_segment(segment: str) -> bool:
    """Return whether `segment` belongs to the right coronary tree."""
    return ARTERY_BY_SEGMENT.get(segment) is Artery.RCA


def select_injected_tree(segments: Regions) -> Regions:
    """Return the right or the left tree's `segments`, whichever cover more area.

    One injection fills one tree, so the other tree's segments are misnamed.
    """
    right = tuple(segment for segment in segments if is_right_segment(segment.label))
    left = tuple(segment for segment in segments if not is_right_segment(segment.label))
    return max(right, left, key=lambda tree: sum(map(_compute_weighted_area, tree)))


def find_visible_arteries(segments: Regions, size_hw: SizeHW) -> frozenset[Artery]:
    """Return the arteries of which one frame's `segments` show enough to look for lesions.

    Except for the left main, that takes two segments: a stump or a contrast front shows one.
    """
    fractions: defaultdict[str, float] = defaultdict(float)
    for segment in segments:
        fractions[segment.label] += _compute_weighted_area(segment) / (size_hw[0] * size_hw[1])

    def is_visible(artery: Artery) -> bool:
        trunk, branches = _SEGMENTS[artery]
        trunk_fraction = sum(fractions.get(label, 0) for label in trunk)
        if artery is Artery.LM:
            return trunk_fraction >= MIN_LEFT_MAIN_FRACTION
        segment_count = len(fractions.keys() & {*trunk, *branches})
        return trunk_fraction >= MIN_TRUNK_FRACTION and segment_count >= 2

    return frozenset(filter(is_visible, Artery))


def locate_segment(shape: Shape, segments: Regions, size_hw: SizeHW) -> str | None:
    """Return the label of the segment that overlaps `shape` most, else of one close to it."""
    geometry = shape.geometry()
    max_distance_px = MAX_SEGMENT_DISTANCE_FRACTION * max(size_hw)
    candidates = [
        (-geometry.intersection(outline).area, distance_px, segment.label)
        for segment in segments
        if (distance_px := geometry.distance(outline := segment.shape.geometry())) < max_distance_px
    ]
    return min(candidates)[2] if candidates else None


def _compute_weighted_area(segment: Region) -> float:
    return float(segment.shape.geometry().area) * (1 if segment.score is None else segment.score)
