"""Detecting id and date columns, and grouping the rows that belong to one patient."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from annotator.risk.tabular.cells import format_cell, normalise_text, parse_level
from annotator.risk.tabular.reader import ClinicalColumn
from learners.risk.cohort import IntpArray
from learners.shapes import Float64Array

MIN_DISTINCT_IDS = 20
"""With fewer distinct values, an id column names sites or doctors rather than patients."""

_PATIENT = re.compile(r"patient|pat|subject|subj|participant|person|mrn|pid")
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|identifier|mrn|ssn|accession)( .*)?"
    rf"|{_PATIENT.pattern}|case|record"
    rf"|({_PATIENT.pattern}|pt|case|record|chart|hospital|study|visit) ?"
    r"(id|no|nr|nbr|num|number|code|key|name|#)"
    r"|(first|last|full|sur|family|given)? ?name|no|nr|#|row|index|s ?no|serial|unnamed \d+"
)
_DATE_WORDS = {"date", "dob", "birthdate", "birthday"}
_DATE = re.compile(r"\d{1,4}[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4}")


def is_date(column: ClinicalColumn) -> bool:
    """Detect dates by value, or by name, since a spreadsheet may store them as day counts."""
    if _DATE_WORDS & set(_split_name_words(column).split()) and not (column.numbers < 1000).any():
        return True
    cells = {cell for cell in column.cells if parse_level(cell)}
    texts = [normalise_text(format_cell(cell)) for cell in cells]
    date_count = sum(_DATE.match(text) is not None for text in texts)
    return date_count > len(texts) / 2 and bool(np.isnan(column.numbers).mean() > 0.5)


def is_id(column: ClinicalColumn) -> bool:
    """Detect an id column by its name, or by values that can only be serials or codes."""
    present_levels = [level for level in column.levels if level]
    if _ID_NAME.fullmatch(_split_name_words(column)) and len(set(present_levels)) > 2:
        return True
    counts = Counter(present_levels)
    if (
        len(counts) < MIN_DISTINCT_IDS
        or max(counts.values()) > len(present_levels) / 10
        or is_date(column)
    ):
        return False
    is_varied = len(counts) >= len(present_levels) / 5
    numbers = column.numbers[~np.isnan(column.numbers)]
    if len(numbers) >= len(present_levels) / 2:
        return is_varied and bool((numbers % 1 == 0).all()) and _is_serial(numbers)
    # Text that starts with a short number is a measurement, such as a pressure of 120/80.
    if all(re.match(r"\d{1,3}(/\d{1,3}$|[.,]\d|[a-z/]+$)", level) for level in counts):
        return False
    return is_varied or all(re.search(r"\d", level) for level in counts)


def choose_patient_column(ids: Sequence[ClinicalColumn]) -> ClinicalColumn | None:
    """Return the id column that most likely identifies the patient, not the row or site."""

    def rank_column(column: ClinicalColumn) -> tuple[bool, bool, bool, int]:
        present_levels = [level for level in column.levels if level]
        distinct = len(set(present_levels))
        is_person = _PATIENT.match(_split_name_words(column)) is not None
        return (
            is_person or distinct >= MIN_DISTINCT_IDS,
            is_person,
            distinct < len(present_levels),
            distinct,
        )

    best = max(ids, key=rank_column, default=None)
    return best if best and rank_column(best)[0] else None


def _split_name_words(column: ClinicalColumn) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _is_serial(numbers: Float64Array) -> bool:
    distinct = np.unique(numbers)
    density = len(distinct) / (np.ptp(distinct) + 1)
    is_counter = density == 1 and distinct[0] % 100 <= 1
    is_unique = len(distinct) == len(numbers) and (density > 0.8 or (np.diff(numbers) > 0).all())
    # Cell counts are as large as record numbers, but vary in size and end in zeros.
    is_long = distinct[0] >= 10_000 and np.mean(distinct % 10 == 0) < 0.3
    return bool(is_counter or is_unique or (is_long and numbers.std() < 0.05 * numbers.mean()))


def build_patient_keys(column: ClinicalColumn) -> list[str | None]:
    """Return each row's id without leading zeros, which a spreadsheet drops from some rows."""
    texts = [normalise_text(format_cell(cell)) for cell in column.cells]
    return [
        re.sub(r"^0*(\d+?)([.,]0)?$", r"\1", text) if level else None
        for text, level in zip(texts, column.levels, strict=True)
    ]


def build_duplicate_keys(columns: Sequence[ClinicalColumn], row_count: int) -> Sequence[Hashable]:
    """Return keys that are equal for rows that agree in `columns`."""
    values = [column.values for column in columns]
    # With so few possible rows, different patients must have equal values.
    if math.prod(len(set(column)) for column in values) <= row_count:
        return [None] * row_count
    return list(zip(*values, strict=True))


def group_linked_rows(keys: Sequence[Sequence[Hashable]]) -> IntpArray:
    """Return each row's group, joining rows that share a key other than None in any list."""
    pairs = []
    for column in keys:
        first_rows: dict[Hashable, int] = {}
        for row, key in enumerate(column):
            pairs.append((row, row if key is None else first_rows.setdefault(key, row)))
    graph = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(len(keys[0]),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)
