"""Parses a date, month, year or range of them, in the spellings that people type."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from learners.errors import UserError

_MAX_TEXT_LENGTH = 100
_MIN_YEAR = 1900
_RANGE_SEPARATOR = re.compile(r"\.\.|\bto\b|[-/:\N{EN DASH}\N{EM DASH}]")
_DATE_SYNTAX = re.compile(r"[^\W_]+(?:(?:[-/]|[.,]? |[.,])[^\W_]+)*")
_DAYS_AGO = {"today": 0, "yesterday": 1}
# These apply after each separator has been replaced with a space.
_FORMATS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%Y %m", "%m %Y", "%b %Y", "%Y")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"


@dataclass(frozen=True)
class DateRange:
    """The days from `first` to `last`, both included. None is an open end."""

    first: date | None = None
    last: date | None = None

    def __str__(self) -> str:
        return f"{self.first or ''}..{self.last or ''}"

    def __contains__(self, day: date) -> bool:
        return (self.first or date.min) <= day <= (self.last or date.max)

    def split_at(self, day: date) -> list[DateRange]:
        """Return the ranges before `day`, of `day` and after it, without the empty ones."""
        before = [DateRange(self.first, day - timedelta(1))] if day != self.first else []
        after = [DateRange(day + timedelta(1), self.last)] if day != (self.last or date.max) else []
        return [*before, DateRange(day, day), *after]

    def to_dicom(self) -> str:
        """Return the range as the matching key of a query, such as `20240101-20240331`."""
        return "-".join(f"{day:%Y%m%d}" if day else "" for day in (self.first, self.last))


def parse_date_range(text: str) -> DateRange:
    """Return the days that `text` covers, such as `2024-03`, `5.3.2024` or `2023..1 May 2024`.

    Raises:
        UserError: `text` is no date, its day and month could be swapped, or it ends before it
            starts.
    """
    normalized = " ".join(text.casefold().split())
    candidates = {
        date_range
        for numeric_format in (_DAY_FIRST, _MONTH_FIRST)
        if len(normalized) <= _MAX_TEXT_LENGTH
        for date_range in _list_ranges(normalized, numeric_format)
    }
    if not candidates:
        raise UserError(
            f"--dates {text[:_MAX_TEXT_LENGTH]!r} is not a date or a range of dates with a "
            "four-digit year; write 2024-03-05, 2024-03 or 2024-01-01..2024-03-31"
        )
    ordered = [each for each in candidates if (each.first or date.min) in each]
    if not ordered:
        raise UserError(f"--dates {text!r} ends before it starts")
    if len(ordered) > 1:
        choices = " or ".join(sorted(map(str, ordered)))
        raise UserError(f"--dates {text!r} could be {choices}; write the year first")
    return ordered[0]


def _list_ranges(text: str, numeric_format: str) -> list[DateRange]:
    """Return `text` as one period, or else as a range at each separator where that parses."""
    if period := _parse_period(text, numeric_format):
        return [period]
    ranges = []
    for separator in _RANGE_SEPARATOR.finditer(text):
        sides = text[: separator.start()].strip(), text[separator.end() :].strip()
        start, end = (
            _parse_period(side, numeric_format) if side else DateRange() for side in sides
        )
        if start and end and any(sides) and (all(sides) or _can_be_open(separator[0], text)):
            ranges.append(DateRange(start.first, end.last))
    return ranges


def _can_be_open(separator: str, text: str) -> bool:
    """A trailing hyphen is an open end in DICOM's spelling, and otherwise an unfinished date."""
    return separator in ("..", "to") or re.fullmatch(r"\d{8}-|-\d{8}", text) is not None


def _parse_period(text: str, numeric_format: str) -> DateRange | None:
    """Return the one day, month or year that `text` names, or None."""
    if text in _DAYS_AGO:
        day = datetime.now().astimezone().date() - timedelta(_DAYS_AGO[text])
        return DateRange(day, day)
    if not _DATE_SYNTAX.fullmatch(text):
        return None
    if re.fullmatch(r"\d+\. ?\d+\. ?\d+", text):
        numeric_format = _DAY_FIRST
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    for date_format in (numeric_format, *_FORMATS, *(f.replace("%b", "%B") for f in _FORMATS)):
        with suppress(ValueError):
            first = date.strptime(words, date_format)
            if first.year >= _MIN_YEAR:
                return DateRange(first, _get_last_day(first, date_format))
    return None


def _get_last_day(first: date, date_format: str) -> date:
    if "%d" in date_format:
        return first
    month = 12 if date_format == "%Y" else first.month
    return date(first.year, month, calendar.monthrange(first.year, month)[1])
