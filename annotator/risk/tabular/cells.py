"""Parsing table cells as categories and numbers, in the notations that people type."""

import math
import re
import unicodedata
from collections.abc import Iterable

Cell = str | float
"""A float is a number that a workbook stored as one, so its notation is unambiguous."""

YES, NO = "yes", "no"
_MISSING_VALUES = {
    *("", "?", "??", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "n.a", "nan"),
    *("nd", "n.d", "n/d", "null", "missing", "unknown", "unk", "not done", "not known"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "<na>", "inf", "-inf"),
}
_SYNONYMS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "1,0"), YES),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "0,0", "none", "nil"), NO),
    **dict.fromkeys(("m", "man"), "male"),
    # The Z-Alizadeh Sani table spells it "Fmale"; new patients will not.
    **dict.fromkeys(("f", "woman", "fmale"), "female"),
}
# A number may have a comparison sign, a percent sign, or the apostrophe that marks a text cell.
_NUMBER = re.compile(r"'?[<>≤≥]?=? ?([-+]?[\d.,][\d., '\u2019]*(?:e[-+]?\d+)?) ?%?")
_QUANTITY = re.compile(r"([-+<>]?[\d.,]+) ([^\W\d][\w/]{0,7})")
_NOTATIONS = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([, '\u2019]\d{3})+)(\.\d*)?(e[-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([. '\u2019]\d{3})+)(,\d*)?(e[-+]?\d+)?"),
}


def format_cell(cell: Cell) -> str:
    """Return the cell as text, without a trailing `.0`."""
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def format_identifier(cell: Cell) -> str | None:
    """Return the cell as the text of an id or a name, or None if it is missing."""
    text = unicodedata.normalize("NFKC", format_cell(cell)).strip()
    if parse_level(text) is None or normalise_text(text) == "none":
        return None
    # pandas writes integers as 7.0 in a column that has an empty cell.
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def normalise_text(text: str) -> str:
    """Normalise case, whitespace, Unicode forms and the minus sign."""
    normalised = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return " ".join(normalised.replace("\N{ZERO WIDTH SPACE}", "").casefold().split())


def normalise_key(text: str) -> str:
    """Return one key for `ST-segment`, `st segment` and `ST_Segment`, or `> 70%` and `>70%`."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", normalise_text(text))


def parse_level(cell: Cell) -> str | None:
    """Return the cell as a category, or None if it is missing."""
    text = normalise_text(format_cell(cell)).rstrip(".")
    return None if text in _MISSING_VALUES else _SYNONYMS.get(text, normalise_key(text))


def is_band(level: str | None) -> bool:
    """Return whether `level` starts with a comparison sign, as in `>70%`."""
    return level is not None and level.startswith(("<", ">", "≤", "≥"))


def parse_number(cell: Cell, decimal_mark: str) -> float:
    """Return the cell's number, or NaN if it is not a number with `decimal_mark`."""
    if not isinstance(cell, str):
        return cell
    match = _NUMBER.fullmatch(normalise_text(cell))
    digits = match[1].strip() if match else ""
    if not (re.match(r"[-+]?[.,]?\d", digits) and _NOTATIONS[decimal_mark].fullmatch(digits)):
        return math.nan
    value = float(re.sub(rf"[^-+e\d{decimal_mark}]", "", digits).replace(",", "."))
    return value if math.isfinite(value) else math.nan


def is_number(cell: Cell) -> bool:
    """Return whether the cell is a number with either decimal mark."""
    return not all(math.isnan(parse_number(cell, mark)) for mark in _NOTATIONS)


def strip_common_unit(cells: Iterable[Cell]) -> dict[Cell, Cell]:
    """Map each cell to its text without the unit (`72 kg` to `72`), if all units are equal."""
    matches = {cell: _QUANTITY.fullmatch(normalise_text(format_cell(cell))) for cell in cells}
    has_one_unit = len({match[2] for match in matches.values() if match}) == 1
    return {cell: match[1] if match and has_one_unit else cell for cell, match in matches.items()}


def infer_decimal_marks(cells: Iterable[Cell]) -> set[str]:
    """Return the marks that `cells` imply: `1,5` implies a comma, and `1,500` is ambiguous."""
    implied = set()
    for cell in cells:
        valid_marks = [mark for mark in _NOTATIONS if not math.isnan(parse_number(cell, mark))]
        if len(valid_marks) == 1:
            implied.add(valid_marks[0])
    return implied
