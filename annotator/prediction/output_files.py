"""Protecting the files that `predict --out` could overwrite."""

import csv
import json
from pathlib import Path

from annotator.formats.coco.schema import EXPORT_DESCRIPTION
from learners.errors import UserError
from learners.regions import Author

_AUTHOR_COLUMNS = ("labelled_by", "grade_by", "segment_by", "measured_by")


def check_output_file(path: Path) -> None:
    """Raise a `UserError` if `path` exists, unless it is empty or holds only predictions."""
    try:
        is_replaceable = not path.exists() or _holds_only_predictions(path)
    except OSError, ValueError, LookupError, TypeError, RecursionError, csv.Error:
        is_replaceable = False
    if not is_replaceable:
        raise UserError(
            f"--out {path} exists and is not an earlier prediction; choose another path"
        )


def _holds_only_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    if not path.stat().st_size:
        return True
    with path.open(newline="", encoding="utf-8-sig") as file:
        if path.suffix.lower() == ".csv":
            rows = list(csv.DictReader(file))
            return bool(rows) and all(map(_is_predicted_row, rows))
        document = json.load(file)
    # A region that a person has added to a prediction has no score.
    return (
        document["info"]["description"] == EXPORT_DESCRIPTION
        and all(image["model_labelled"] is True for image in document["images"])
        and all("score" in annotation for annotation in document["annotations"])
    )


def _is_predicted_row(row: dict[str, str]) -> bool:
    """A lesion report has no `area_px` column."""
    authors = {row[column] for column in _AUTHOR_COLUMNS}
    return "area_px" in row and Author.MODEL in authors and authors <= {Author.MODEL, ""}
