import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotator.reports.lesions.merging import merge_series
from annotator.reports.lesions.studies import StudyLabel
from annotator.reports.lesions.tables import build_lesion_rows, build_study_row
from learners.angiography.anatomy import Artery
from learners.regions import Author
from learners.tasks import SYNTAX_SEGMENTS
from tests.support.report_factories import LEFT_TREE, RIGHT_TREE, STUDY, make_series

LABEL = StudyLabel(STUDY, "S1", 1, 0)
NORMAL_LEFT, NORMAL_RIGHT = make_series("left", LEFT_TREE), make_series("right", RIGHT_TREE)


def list_lesion_cells(columns, *series):
    rows = build_lesion_rows(LABEL, merge_series(series))
    return [tuple(row[column] for column in columns.split()) for row in rows]


def get_study_cells(columns, *series):
    row = build_study_row(LABEL, merge_series(series))
    return tuple(row.get(column) for column in columns.split())


def test_merge_series_reports_a_segment_once_from_its_worst_view():
    columns = "artery segment view percent_stenosis percent_min percent_max frame_count view_count"
    assert list_lesion_cells(
        columns,
        make_series("RAO", LEFT_TREE, ("7", 55), ("11", 30)),
        make_series("LAO", LEFT_TREE, ("7", 80)),
    ) == [("LAD", "7", "LAO", 80, 53, 82, 8, 2), ("LCX", "11", "RAO", 30, 28, 32, 4, 1)]


def test_merge_series_keeps_two_lesions_of_one_segment_apart():
    assert list_lesion_cells(
        "percent_stenosis view_count",
        make_series("RAO", RIGHT_TREE, ("2", 55), ("2", 90)),
        make_series("LAO", RIGHT_TREE, ("2", 80)),
    ) == [(90, 2), (55, 1)]


def test_merge_series_prefers_a_readers_lesion_to_a_worse_one_of_the_model():
    series = (
        make_series("read", RIGHT_TREE, ("2", 40), labelled_by=Author.PERSON),
        make_series("unread", RIGHT_TREE, ("2", 90), ("3", 60)),
    )
    assert list_lesion_cells("segment percent_stenosis percent_max labelled_by", *series) == [
        ("2", 40, 42, "person"),
        ("3", 60, 62, "model"),
    ]
    assert get_study_cells("rca_percent rca_labelled_by labelled_by", *series) == (
        *(60, "model"),
        "person and model",
    )


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ([NORMAL_LEFT, NORMAL_RIGHT], ("no lesion found", 0, "", "no lesion found")),
        ([NORMAL_LEFT], ("incomplete", None, "RCA", "not seen")),
        ([make_series("a", frozenset())], ("incomplete", None, "LM; LAD; LCX; RCA", "not seen")),
        ([make_series("a", LEFT_TREE, ("5", 60))], ("obstructive", 2, "RCA", "not seen")),
        (
            [make_series("a", LEFT_TREE, ("5", 60), ("6", 70), ("9", 70)), NORMAL_RIGHT],
            ("obstructive", 2, "", "no lesion found"),
        ),
        (
            [NORMAL_LEFT, make_series("a", RIGHT_TREE, ("1", 49))],
            ("incomplete", None, "", "unresolved"),
        ),
        (
            [NORMAL_LEFT, make_series("a", RIGHT_TREE, ("1", 49), labelled_by=Author.PERSON)],
            ("non-obstructive", 0, "", "non-obstructive"),
        ),
        (
            [NORMAL_LEFT, make_series("stump", frozenset(), ("1", 30))],
            ("incomplete", None, "", "partly seen"),
        ),
        (
            [NORMAL_LEFT, NORMAL_RIGHT, make_series("a", RIGHT_TREE, (None, 70))],
            ("obstructive", 1, "", "unresolved"),
        ),
        (
            [NORMAL_LEFT, NORMAL_RIGHT, make_series("a", RIGHT_TREE, is_disputed=True)],
            ("incomplete", None, "", "unresolved"),
        ),
        (
            [NORMAL_LEFT, make_series("a", RIGHT_TREE, labelled_by=None, is_withheld=True)],
            ("incomplete", None, "", "unresolved"),
        ),
    ],
)
def test_study_row_is_normal_only_if_every_artery_was_assessed(series, expected):
    columns = "conclusion diseased_vessel_count arteries_not_seen rca_status"
    assert get_study_cells(columns, *series) == expected


LESIONS = st.tuples(st.sampled_from([None, *SYNTAX_SEGMENTS[:7]]), st.integers(5, 95))
VIEWS = st.tuples(st.frozensets(st.sampled_from(Artery)), st.lists(LESIONS, max_size=3))


@given(st.lists(VIEWS, min_size=1, max_size=4))
def test_merge_series_loses_no_lesion_and_ignores_order(views):
    series = [
        make_series(str(i), arteries, *lesions) for i, (arteries, lesions) in enumerate(views)
    ]
    study = merge_series(series)
    assert study == merge_series(series[::-1])
    assert sum(len(each.observations) for each in study.lesions) == sum(len(v[1]) for v in views)
    for artery in set(Artery).difference(*(arteries for arteries, _ in views)):
        assert study.arteries[artery].status in ("not seen", "partly seen", "obstructive")
