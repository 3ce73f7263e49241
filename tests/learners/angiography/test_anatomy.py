import pytest

from learners.angiography import anatomy
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import SYNTAX_SEGMENTS

SIZE_HW = (512, 512)


def make_segments(**lengths_px):
    """Return a row of 10 pixels' height for each keyword, such as s7 for segment 7."""
    return tuple(
        Region(name[1:], Box(0, 50 * index, length_px, 50 * index + 10), 0.9)
        for index, (name, length_px) in enumerate(lengths_px.items())
    )


def test_every_segment_has_an_artery():
    assert set(anatomy.ARTERY_BY_SEGMENT) == set(SYNTAX_SEGMENTS)


@pytest.mark.parametrize(
    ("lengths_px", "expected"),
    [
        ({}, set()),
        ({"s1": 150, "s2": 150, "s6": 100, "s7": 100}, {"RCA"}),
        ({"s1": 400}, set()),
        ({"s1": 20, "s4": 400}, set()),
        ({"s5": 50, "s6": 150, "s11": 100, "s13": 100}, {"LM", "LCX"}),
    ],
)
def test_find_visible_arteries_needs_more_than_a_stump_of_the_injected_tree(lengths_px, expected):
    segments = anatomy.select_injected_tree(make_segments(**lengths_px))
    assert anatomy.find_visible_arteries(segments, SIZE_HW) == expected


@pytest.mark.parametrize(("top", "expected"), [(5, "2"), (15, "2"), (-20, "1"), (200, None)])
def test_locate_segment_takes_the_largest_overlap_or_a_near_segment(top, expected):
    shape = Box(0, top, 20, top + (55 if top > 0 else 15))
    assert anatomy.locate_segment(shape, make_segments(s1=100, s2=100), SIZE_HW) == expected
