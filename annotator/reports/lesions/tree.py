"""The geometry of a schematic coronary tree, for the SVG diagram on a study's page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from learners.angiography.anatomy import ARTERY_BY_SEGMENT, Artery

# For each SYNTAX segment: the x and y of a quadratic Bezier curve's three points, and its width.
_CURVES = {
    "1": (150, 52, 78, 44, 56, 104, 9),
    "2": (56, 104, 38, 152, 50, 204, 8),
    "3": (50, 204, 64, 256, 128, 252, 7),
    "4": (128, 252, 160, 280, 204, 296, 4),
    "16": (128, 252, 160, 244, 206, 214, 4),
    "16a": (150, 245, 172, 256, 198, 268, 3),
    "16b": (170, 236, 192, 242, 216, 250, 3),
    "16c": (190, 224, 208, 226, 230, 230, 3),
    "5": (204, 52, 234, 46, 264, 56, 11),
    "6": (264, 56, 310, 44, 356, 62, 8),
    "7": (356, 62, 414, 88, 438, 156, 7),
    "8": (438, 156, 462, 236, 428, 296, 5),
    "9": (356, 62, 408, 46, 470, 62, 4),
    "9a": (376, 72, 424, 70, 478, 88, 3),
    "10": (419, 117, 462, 112, 496, 140, 4),
    "10a": (432, 141, 468, 144, 492, 172, 3),
    "11": (264, 56, 256, 96, 262, 136, 8),
    "12": (264, 56, 312, 84, 366, 122, 4),
    "12a": (262, 136, 316, 138, 368, 176, 4),
    "12b": (268, 170, 320, 176, 364, 212, 3),
    "13": (262, 136, 268, 188, 290, 228, 6),
    "14": (290, 228, 330, 228, 372, 250, 4),
    "14a": (290, 228, 322, 246, 358, 276, 3),
    "14b": (290, 228, 306, 260, 330, 294, 3),
    "15": (290, 228, 290, 268, 268, 298, 3),
}
# These variants are drawn only if they have a lesion.
_OPTIONAL_SEGMENTS = {"16a", "16b", "16c", "9a", "10a", "12", "12b", "14a", "14b", "15"}
LABEL_XY = {
    Artery.RCA: (92, 158),
    Artery.LM: (226, 22),
    Artery.LAD: (318, 22),
    Artery.LCX: (216, 122),
}


@dataclass(frozen=True)
class SegmentPath:
    """One segment's SVG path data and stroke width."""

    artery: Artery
    data: str
    width: int


def list_segment_paths(lesion_segments: Sequence[str | None]) -> list[SegmentPath]:
    """Return the paths of the usual segments, and of any variant in `lesion_segments`."""
    return [
        SegmentPath(ARTERY_BY_SEGMENT[segment], "M{} {}Q{} {} {} {}".format(*points), width)
        for segment, (*points, width) in _CURVES.items()
        if segment in lesion_segments or segment not in _OPTIONAL_SEGMENTS
    ]


def compute_marker_positions(lesion_segments: Sequence[str | None]) -> list[complex | None]:
    """Return each lesion's position as x + iy, spread evenly along its segment, or None."""
    totals, counts = Counter(lesion_segments), Counter[str]()
    positions: list[complex | None] = []
    for segment in lesion_segments:
        if segment is None or segment not in _CURVES:
            positions.append(None)
            continue
        counts[segment] += 1
        fraction = counts[segment] / (totals[segment] + 1)
        start, control, end = (complex(*_CURVES[segment][index : index + 2]) for index in (0, 2, 4))
        positions.append(
            (1 - fraction) ** 2 * start
            + 2 * fraction * (1 - fraction) * control
            + fraction**2 * end
        )
    return positions
