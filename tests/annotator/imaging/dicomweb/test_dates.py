from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotator.imaging.dicomweb.dates import DateRange, parse_date_range
from learners.errors import UserError

days = st.dates(date(1950, 1, 1), date(2099, 12, 31))
spellings = st.sampled_from(
    [
        *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%-d.%-m.%Y"),
        *("%-d %B %Y", "%b %-d, %Y", "%d-%b-%Y"),
    ]
)


@given(days, days, spellings, st.sampled_from(["..", " to ", " - ", "-", "\N{EN DASH}"]))
def test_parse_date_range_reads_every_spelling(first, last, spelling, separator):
    first, last = sorted((first, last))
    assert parse_date_range(first.strftime(spelling)) == DateRange(first, first)
    text = first.strftime(spelling) + separator + last.strftime(spelling)
    assert parse_date_range(text) == DateRange(first, last)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024", "20240101-20241231"),
        ("2024-02", "20240201-20240229"),
        ("Feb 2023", "20230201-20230228"),
        ("2023-2024", "20230101-20241231"),
        ("2024-03..", "20240301-"),
        ("..2024-03", "-20240331"),
        ("20240305-", "20240305-"),
        ("MARCH 1st 2024", "20240301-20240301"),
        ("13/01/2024", "20240113-20240113"),
        ("01/13/2024", "20240113-20240113"),
        ("01/03/2024..31/03/2024", "20240301-20240331"),
        ("2024-01-01/2024-03-31", "20240101-20240331"),
    ],
)
def test_parse_date_range_covers_whole_periods(text, expected):
    assert parse_date_range(text).to_dicom() == expected


def test_parse_date_range_counts_back_from_today():
    before = datetime.now().astimezone().date()
    date_range = parse_date_range("yesterday..today")
    assert before <= date_range.last <= datetime.now().astimezone().date()
    assert date_range.first < date_range.last <= date_range.first + timedelta(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("03/04/2024", "could be 2024-03-04..2024-03-04 or 2024-04-03..2024-04-03"),
        ("2024-05..2024-03", "ends before it starts"),
        *(
            (text, "is not a date")
            for text in ("", "..", "2024-02-30", "5.3.24", "2024-", "2024-13", "soon", "1-" * 9999)
        ),
    ],
    ids=lambda value: value[:20],
)
def test_parse_date_range_names_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_date_range(text)
