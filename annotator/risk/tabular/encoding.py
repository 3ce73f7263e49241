"""Encoding columns as numeric features, without reference to the target."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from annotator.risk.tabular.cells import is_band
from annotator.risk.tabular.ranges import ValueRange, fit_valid_range, is_outside
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable
from learners.errors import UserError
from learners.shapes import Float64Array

MAX_LEVELS, MAX_CODES = 30, 6
MIN_ROWS_PER_LEVEL = 3
"""A rarer level is uninformative, and could identify someone if the model stored it."""


class ColumnEncoding(BaseModel, frozen=True):
    """A column's features: whether it is missing, its number, and a flag for each code or level.

    A number outside `valid_range` is encoded like an empty cell.
    """

    column: str
    is_numeric: bool
    codes: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    valid_range: ValueRange | None = None

    @property
    def feature_count(self) -> int:
        return 1 + self.is_numeric + len(self.codes) + len(self.levels)

    def encode(self, column: ClinicalColumn) -> Float64Array:
        """Return an array of rows x `feature_count`, with NaN for what is unknown."""
        is_blank = np.array([level is None for level in column.levels])
        if not self.is_numeric:
            flags = np.array([[cell == level for level in self.levels] for cell in column.levels])
            has_level = flags.any(axis=1, keepdims=True)
            return np.column_stack([is_blank, np.where(has_level, flags, np.nan)])
        if text_rows := np.flatnonzero(np.isnan(column.numbers) & ~is_blank).tolist():
            raise UserError(
                f"{column.describe_cell(text_rows[0])} is not a number; "
                "correct it or leave the cell empty"
            )
        is_out_of_range = is_outside(column.numbers, self.valid_range)
        numbers = np.where(is_out_of_range, np.nan, column.numbers)[:, None]
        flags = np.where(np.isnan(numbers), np.nan, numbers == self.codes)
        return np.column_stack([is_blank | is_out_of_range, numbers, flags])

    def find_unknown_rows(self, column: ClinicalColumn) -> list[int]:
        """Return the rows whose number is out of range, or whose level is not in `levels`."""
        if self.is_numeric:
            return np.flatnonzero(is_outside(column.numbers, self.valid_range)).tolist()
        known_levels = {None, *self.levels}
        return [row for row, level in enumerate(column.levels) if level not in known_levels]


def choose_encoding(column: ClinicalColumn) -> ColumnEncoding | None:
    """Return a numeric or categorical encoding for `column`, or None if it is free text."""
    counts = Counter(level for level in column.levels if level is not None)
    numbers = column.numbers[~np.isnan(column.numbers)]
    distinct = np.unique(numbers)
    # "<35%", "45-55%" and ">55%" are bands, while one "<0.01" among numbers is a number.
    is_banded = len(counts) <= 2 * MAX_CODES and any(map(is_band, counts))
    is_mostly_numbers = len(numbers) >= 0.8 * counts.total() and len(distinct) > 2
    if not is_banded and (len(numbers) == counts.total() or is_mostly_numbers):
        # A few integers may be unordered codes, as for the type of chest pain.
        are_codes = 2 < len(distinct) <= MAX_CODES and (distinct % 1 == 0).all()
        return ColumnEncoding(
            column=column.name,
            is_numeric=True,
            codes=tuple(distinct.tolist()) if are_codes else (),
            valid_range=fit_valid_range(numbers),
        )
    levels = sorted(
        level for level, count in counts.most_common(MAX_LEVELS) if count >= MIN_ROWS_PER_LEVEL
    )
    if sum(counts[level] for level in levels) < counts.total() / 2:
        return None
    return ColumnEncoding(column=column.name, is_numeric=False, levels=tuple(levels))


def encode_table(table: ClinicalTable, encodings: Sequence[ColumnEncoding]) -> Float64Array:
    """Return an array of rows x features, with NaN for the columns that `table` lacks."""
    parts: list[Float64Array] = [np.zeros((len(table.row_numbers), 0))]
    for encoding in encodings:
        column = table.find_column(encoding.column)
        missing = np.full((len(table.row_numbers), encoding.feature_count), np.nan)
        parts.append(encoding.encode(column) if column else missing)
    return np.hstack(parts)


def list_feature_columns(encodings: Sequence[ColumnEncoding]) -> list[str]:
    """Return the name of the column that each feature comes from."""
    return [encoding.column for encoding in encodings for _ in range(encoding.feature_count)]
