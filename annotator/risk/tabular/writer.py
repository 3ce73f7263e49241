"""Writing rows to CSV, Excel or JSON, without letting text become a formula."""

import csv
import json
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from pathlib import Path

import openpyxl
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from learners.errors import UserError

OutputValue = str | float | None
OutputRows = Sequence[Sequence[OutputValue]]

_FORMULA = re.compile(r"\s*(?![-+]?\d+([.,]\d+)?$)[-+=@]")


def check_output_path(path: Path, source: Path) -> None:
    """Raise `UserError` if `path` has an unsupported suffix or is the `source` table."""
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"--out must end in {' or '.join(_WRITERS)}, not {path.name!r}")
    if path.exists() and source.exists() and path.samefile(source):
        raise UserError(f"--out would overwrite {source.name}; name another file")


def write_rows(rows: OutputRows, path: Path) -> None:
    """Write `rows`, the first of which is the header, in the format of the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _WRITERS[path.suffix.lower()](rows, path)


@contextmanager
def open_csv_writer(path: Path) -> Generator[Callable[[Sequence[OutputValue]], object]]:
    """Yield a function that appends one row to the new CSV file `path`."""
    # Excel decodes a file as UTF-8 only if it starts with a byte-order mark.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(_escape_formula, row))


def _escape_formula(value: OutputValue) -> OutputValue:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _write_csv(rows: OutputRows, path: Path) -> None:
    with open_csv_writer(path) as write_row:
        for row in rows:
            write_row(row)


def _write_workbook(rows: OutputRows, path: Path) -> None:
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate(rows, start=1):
        for column_number, value in enumerate(row, start=1):
            cell = workbook.active.cell(row_number, column_number)
            if isinstance(value, str):
                cell.value = ILLEGAL_CHARACTERS_RE.sub("", value)
                cell.data_type = "s"
            else:
                cell.value = value
    workbook.save(path)


def _write_json(rows: OutputRows, path: Path) -> None:
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    path.write_text(json.dumps(records, indent=2, ensure_ascii=False), encoding="utf-8")


_WRITERS: dict[str, Callable[[OutputRows, Path], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_workbook,
    ".json": _write_json,
}
