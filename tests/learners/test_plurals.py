import pytest

from learners.plurals import format_count


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, "frame"), "0 frames"),
        ((1, "frame"), "1 frame"),
        ((1200, "training frame"), "1,200 training frames"),
        ((1, "study has", "studies have"), "1 study has"),
        ((2, "study has", "studies have"), "2 studies have"),
    ],
)
def test_format_count_uses_the_singular_only_for_one(arguments, expected):
    assert format_count(*arguments) == expected
