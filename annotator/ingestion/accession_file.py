"""Reads the accession numbers that select studies from a list or a table."""

import re
from pathlib import Path

from annotator.risk.tabular.cells import format_identifier, normalise_key
from annotator.risk.tabular.reader import read_table
from learners.errors import UserError

MAX_LIST_BYTES = 4 * 2**20


def read_accession_numbers(path: Path) -> list[str]:
    """Return the accession column of a CSV file or workbook, or the lines of a plain list."""
    with path.open("rb") as file:
        content = file.read(MAX_LIST_BYTES + 1)
    # A workbook or UTF-16 text has null bytes.
    if len(content) <= MAX_LIST_BYTES and not re.search(
        rb"(?i)accession|\0|\w *[,;\t|] *\w", content
    ):
        return content.decode("utf-8-sig", "replace").replace('"', "").splitlines()
    table = read_table(path)
    columns = [
        column
        for column in table.columns
        if re.match(r"accession|acc\.?(no|nr|num|#|$)", normalise_key(column.name))
    ]
    if len(columns) != 1:
        raise UserError(
            f"{path.name} must have one accession number on each line, or one column whose name "
            f"starts with 'accession'; it has {len(columns)} such columns"
        )
    return list(filter(None, map(format_identifier, columns[0].cells)))
