"""Reading a clinical table from CSV or Excel, skipping titles, units, totals and notes."""

import csv
import difflib
import io
import math
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import openpyxl

from annotator.risk.tabular.cells import (
    NO,
    YES,
    Cell,
    format_cell,
    infer_decimal_marks,
    is_band,
    is_number,
    normalise_key,
    normalise_text,
    parse_level,
    parse_number,
    strip_common_unit,
)
from learners.errors import UserError
from learners.shapes import Float64Array

MAX_ROWS, MAX_COLUMNS, MAX_MEGABYTES = 50_000, 1_000, 50
_HEADER_SEARCH_ROWS = 50
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|median)\s*:?")

NumberedRow = tuple[int, Sequence[Cell]]
"""The row's number in the file, and its cells."""


@dataclass(frozen=True)
class ClinicalColumn:
    """A column's raw cells. `decimal_marks` are those that the whole table uses."""

    name: str
    cells: Sequence[Cell]
    row_numbers: Sequence[int]
    decimal_marks: frozenset[str]

    @cached_property
    def levels(self) -> list[str | None]:
        """Each cell as a category, or None if it is missing."""
        levels_by_cell = {cell: parse_level(cell) for cell in set(self.cells)}
        if "+" in levels_by_cell and set(levels_by_cell.values()) <= {"+", None}:
            levels_by_cell |= {"+": YES, "-": NO}
        return [levels_by_cell[cell] for cell in self.cells]

    @cached_property
    def numbers(self) -> Float64Array:
        """Each cell as a number, with yes as 1 and no as 0. NaN for missing cells and for text."""
        unitless = strip_common_unit(dict.fromkeys(self.cells))
        marks = infer_decimal_marks(unitless.values()) or self.decimal_marks
        numbers_by_cell = {
            cell: self._parse_number(cell, digits, marks) for cell, digits in unitless.items()
        }
        boolean_values: Mapping[str | None, float] = {YES: 1.0, NO: 0.0}
        pairs = zip(self.levels, self.cells, strict=True)
        return np.array([boolean_values.get(level, numbers_by_cell[cell]) for level, cell in pairs])

    @cached_property
    def values(self) -> list[float | str | None]:
        """Each cell as a number where it is unambiguously one, else as a category."""
        pairs = zip(self.levels, self.numbers.tolist(), strict=True)
        return [level if math.isnan(n) or is_band(level) else n for level, n in pairs]

    def _parse_number(self, cell: Cell, digits: Cell, marks: Iterable[str]) -> float:
        candidates = {mark: parse_number(digits, mark) for mark in marks or ".,"}
        values = {value for value in candidates.values() if not math.isnan(value)}
        if len(values) < 2:
            return values.pop() if values else math.nan
        if not marks and "," not in format_cell(cell):
            return candidates["."]
        raise UserError(
            f"{self.describe_cell(self.cells.index(cell))} could be {candidates['.']:g} or "
            f"{candidates[',']:g}; save the table with one decimal mark and no thousands separator"
        )

    def describe_cell(self, index: int) -> str:
        """Return the row number, column name and text of a cell, for a message."""
        text = format_cell(self.cells[index])[:40]
        return f"row {self.row_numbers[index]}, column {self.name!r}: {text!r}"


@dataclass(frozen=True)
class ClinicalTable:
    """A table's columns. `row_numbers` are the numbers that a spreadsheet shows."""

    name: str
    row_numbers: Sequence[int]
    columns: Sequence[ClinicalColumn]

    def find_column(self, name: str) -> ClinicalColumn | None:
        """Return the column `name`, ignoring case and separators, or None."""
        return next(
            (
                column
                for column in self.columns
                if normalise_key(column.name) == normalise_key(name)
            ),
            None,
        )

    def get_column(self, name: str) -> ClinicalColumn:
        """Return the column `name`, or raise `UserError` with the most similar names."""
        if column := self.find_column(name):
            return column
        names = {normalise_text(column.name): column.name for column in self.columns}
        nearest = difflib.get_close_matches(normalise_text(name), names, n=3, cutoff=0)
        nearest = list(dict.fromkeys([*(n for n in names if normalise_text(name) in n), *nearest]))[
            :3
        ]
        listed = ", ".join(repr(names[similar_name]) for similar_name in nearest)
        raise UserError(f"{self.name} has no column {name!r}; the nearest are {listed}")

    def get_columns(self, name_lists: Iterable[str]) -> list[ClinicalColumn]:
        """Return the columns in comma-separated lists. A column's name may contain a comma."""
        parts = [[text] if self.find_column(text) else text.split(",") for text in name_lists]
        return [self.get_column(name.strip()) for part in parts for name in part if name.strip()]


def read_table(path: Path, sheet: str | None = None) -> ClinicalTable:
    """Read a CSV file or a workbook, whose `sheet` is needed only if several have tables."""
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise UserError(f"{path.name} is over the limit of {MAX_MEGABYTES} MB")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(
            f"{path.name}: the {path.suffix} format is not supported; save it as .xlsx or CSV"
        )
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    return _build_table(
        path.name, _read_workbook_rows(path, sheet) if is_workbook else _read_csv_rows(path)
    )


def _read_csv_rows(path: Path) -> list[NumberedRow]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
        raise UserError(f"{path.name} is not UTF-8 text; save it as CSV UTF-8 or .xlsx")

    def parse_records(delimiter: str, text: str) -> Iterable[list[str]]:
        return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)

    def score_delimiter(delimiter: str) -> tuple[int, int]:
        widths = Counter(
            len(row) for row in islice(parse_records(delimiter, text), 200) if len(row) > 1
        )
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    # An unclosed quote silently consumes all later rows, which the sentinel last line detects.
    try:
        *rows, last = _collect_nonempty_rows(
            path.name, parse_records(max(";\t|,", key=score_delimiter), f"{text}\nend")
        )
    except csv.Error as error:
        raise UserError(f"{path.name} is not a CSV table: {error}") from error
    if last[1] != ["end"]:
        raise UserError(f"{path.name}, row {last[0]}: a quotation mark is not closed")
    return rows


def _read_workbook_rows(path: Path, sheet: str | None) -> list[NumberedRow]:
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {}
            for worksheet in workbook.worksheets:
                if (
                    normalise_key(worksheet.title) == normalise_key(sheet)
                    if sheet
                    else worksheet.sheet_state == "visible"
                ):
                    worksheet.reset_dimensions()
                    sheets[worksheet.title] = _collect_nonempty_rows(path.name, worksheet.values)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path.name} is damaged, locked or not an Excel workbook") from error
    if not sheets:
        raise UserError(f"{path.name} has no sheet {sheet!r}; it has {workbook.sheetnames}")
    sizes = {
        title: sum(_count_nonempty(cells) for _, cells in rows) for title, rows in sheets.items()
    }
    # A code book or a page of notes is small beside the data.
    large_sheets = [title for title, size in sizes.items() if size >= max(sizes.values()) / 4]
    if len(large_sheets) > 1 and any(sizes.values()):
        raise UserError(
            f"{path.name} has tables on the sheets {large_sheets}; choose one with --sheet"
        )
    return sheets[large_sheets[0]]


def _collect_nonempty_rows(name: str, records: Iterable[Sequence[object]]) -> list[NumberedRow]:
    rows: list[NumberedRow] = []
    for row_number, record in enumerate(records, start=1):
        cells = [_convert_cell(value) for value in record]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            rows.append((row_number, cells))
        if len(rows) > MAX_ROWS + _HEADER_SEARCH_ROWS or len(cells) > MAX_COLUMNS:
            raise UserError(f"{name} is over the limit of {MAX_ROWS} rows or {MAX_COLUMNS} columns")
    return rows


def _convert_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value).strip()


def _count_nonempty(cells: Sequence[Cell]) -> int:
    return sum(cell != "" for cell in cells)


def _build_table(name: str, rows: Sequence[NumberedRow]) -> ClinicalTable:
    header_index = _find_header_index(name, rows)
    header = rows[header_index][1]
    body = [
        row
        for row in rows[header_index + 1 :]
        if row[1] != header and not _is_note_row(row[1], header)
    ]
    if len(body) > 1 and _is_unit_row(body[0][1], body[1][1]):
        body = body[1:]
    if not body:
        raise UserError(f"{name} has a header but no rows")
    for row_number, cells in body:
        if len(cells) > len(header):
            raise UserError(
                f"{name}, row {row_number}: {len(cells)} cells under a header of {len(header)}; "
                "name every column, and quote cells that hold the separator"
            )
    row_numbers = [row_number for row_number, _ in body]
    marks = frozenset(infer_decimal_marks({cell for _, cells in body for cell in cells}))
    columns: dict[str, ClinicalColumn] = {}
    for column_index, title in enumerate(header):
        cells = [row[column_index] if column_index < len(row) else "" for _, row in body]
        if title != "" or _count_nonempty(cells):
            title = " ".join(format_cell(title).split()) or f"Unnamed: {column_index}"
            if normalise_key(title) in columns:
                raise UserError(f"{name} has two columns named {title!r}; rename one")
            columns[normalise_key(title)] = ClinicalColumn(title, cells, row_numbers, marks)
    return ClinicalTable(name, row_numbers, list(columns.values()))


def _find_header_index(name: str, rows: Sequence[NumberedRow]) -> int:
    """Return the first row that is about as full as the data. Titles are sparser."""
    counts = [_count_nonempty(cells) for _, cells in rows[:_HEADER_SEARCH_ROWS]]
    if not counts:
        raise UserError(f"{name} is empty")
    header_index = next(
        header_index for header_index, count in enumerate(counts) if count >= 0.75 * max(counts)
    )
    if sum(map(is_number, rows[header_index][1])) > counts[header_index] / 3:
        raise UserError(
            f"{name}, row {rows[header_index][0]}: expected the column names, but found numbers"
        )
    return header_index


def _is_unit_row(cells: Sequence[Cell], below: Sequence[Cell]) -> bool:
    """Detect a second header row: no numbers, and words such as `years` above numbers."""
    above = [cell for cell, under in zip(cells, below, strict=False) if is_number(under)]
    words = [
        cell
        for cell in above
        if parse_level(cell) not in (None, YES, NO) and not format_cell(cell)[0].isdigit()
    ]
    return len(words) > 1 and not any(map(is_number, cells))


def _is_note_row(cells: Sequence[Cell], header: Sequence[Cell]) -> bool:
    """Detect a row of totals, or a note in a row of its own."""
    first = normalise_text(format_cell(next(cell for cell in cells if cell != "")))
    is_note = _count_nonempty(cells) == 1 < len(header) and (" " in first or first.startswith("#"))
    return is_note or _SUMMARY.fullmatch(first) is not None
