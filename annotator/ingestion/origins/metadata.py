"""The `--metadata` table: one row for each file or directory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath

from annotator.formats.base.file_index import parse_split
from annotator.imaging.records import Split
from annotator.ingestion.origins.file_names import get_stem
from annotator.risk.tabular.cells import format_identifier, normalise_text
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable, read_table
from learners.errors import UserError

_COLUMN_NAMES = {
    "file": r"(file|image|img|frame)(name|path)?|path",
    "patient": r"(patient|subject|case)(id|no|number)?|mrn",
    "study": r"study(id|uid|instanceuid)?",
    "site": r"(site|hospital|cent(er|re))(id|name)?",
    "view": r"view|projection",
    "split": r"split|subset",
}
_FILE_SUFFIX = re.compile(r"\.(png|jpe?g|bmp|tiff?|pgm|webp|dcm|avi|mp4|mov|nii(\.gz)?)$")
PathKey = tuple[str, ...]


@dataclass(frozen=True)
class MetadataRow:
    """The values in one row. An empty or absent cell is None."""

    patient: str | None = None
    study: str | None = None
    site: str | None = None
    view: str | None = None
    split: Split | None = None


class MetadataTable:
    """The table's rows, keyed by path suffix. Case, separator and file extension are ignored."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.rows: dict[PathKey, MetadataRow] = {}
        self.row_numbers: dict[PathKey, int] = {}
        self._matches: dict[PathKey, PathKey] = {}
        table = read_table(path)
        columns = _find_columns(table)
        for index, row_number in enumerate(table.row_numbers):
            cells = {name: column.cells[index] for name, column in columns.items()}
            self._add_row({name: format_identifier(cells[name]) for name in cells}, row_number)

    @property
    def unmatched_row_numbers(self) -> list[int]:
        return [number for key, number in self.row_numbers.items() if key not in self._matches]

    def find_row(self, path: PurePath) -> MetadataRow | None:
        """Return the most specific row for `path` or for a directory above it.

        Raises:
            UserError: The row has already matched a path in another directory.
        """
        for key, matched_path in _list_keys(path):
            if key in self.rows:
                if self._matches.setdefault(key, matched_path) != matched_path:
                    raise UserError(
                        f"{self.name}, row {self.row_numbers[key]}: the name occurs in several "
                        "directories; put its directory in the file column too"
                    )
                return self.rows[key]
        return None

    def _add_row(self, cells: dict[str, str | None], row_number: int) -> None:
        location = f"{self.name}, row {row_number}"
        key = _build_key(cells.pop("file") or "")
        if not key:
            raise UserError(f"{location}: the file column is empty")
        split_text = cells.pop("split", None)
        split = parse_split(split_text) if split_text else None
        if split_text and not split:
            raise UserError(f"{location}: split {split_text!r} is not one of {', '.join(Split)}")
        row = MetadataRow(**cells, split=split)
        if self.rows.setdefault(key, row) != row:
            raise UserError(
                f"{location}: row {self.row_numbers[key]} gives other values for the same file"
            )
        self.row_numbers.setdefault(key, row_number)


def _find_columns(table: ClinicalTable) -> dict[str, ClinicalColumn]:
    columns: dict[str, ClinicalColumn] = {}
    for column in table.columns:
        title = re.sub(r"[\W_]+", "", normalise_text(column.name))
        for name, pattern in _COLUMN_NAMES.items():
            if re.fullmatch(pattern, title) and (name not in columns or title.startswith(name)):
                columns[name] = column
    if "file" not in columns or len(columns) == 1:
        raise UserError(
            f"{table.name} needs the column file and one of {', '.join([*_COLUMN_NAMES][1:])}; "
            f"it has {', '.join(repr(column.name) for column in table.columns[:12])}"
        )
    return columns


def _build_key(path_text: str) -> PathKey:
    path = PurePosixPath(_FILE_SUFFIX.sub("", normalise_text(path_text).replace("\\", "/")))
    # A spreadsheet drops the leading zeros of a name that is only a number.
    parts = (part.lstrip("0") or "0" if part.isdigit() else part for part in path.parts)
    return tuple(part for part in parts if part not in ("/", ".."))


def _list_keys(path: PurePath) -> Iterator[tuple[PathKey, PathKey]]:
    """Yield each key that could name `path`, most specific first, with the path that it names."""
    parts = _build_key(path.as_posix())
    original_parts = (*parts[:-1], *_build_key(get_stem(path.name)))
    for named_path in (parts, original_parts, *(parts[:-depth] for depth in range(1, len(parts)))):
        for start in range(len(named_path)):
            yield named_path[start:], named_path
