"""Parsing the target column into diseased and healthy rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from annotator.risk.tabular.cells import (
    NO,
    YES,
    format_cell,
    normalise_key,
    normalise_text,
    parse_level,
)
from annotator.risk.tabular.reader import ClinicalColumn
from learners.errors import UserError
from learners.shapes import BoolArray

MAX_TARGET_VALUES = 12
_HEALTHY_LEVELS = {
    *(NO, "normal", "healthy", "absent", "absence", "negative", "neg", "control", "nocad"),
    *("noncad", "nodisease", "nostenosis"),
}
_DISEASE_LEVELS = {
    *(YES, "cad", "chd", "disease", "diseased", "sick", "present", "presence", "positive", "pos"),
    *("abnormal", "case", "stenotic", "stenosis", "heartdisease"),
}
# Under such a heading, "yes" or 1 may mean that the patient is healthy.
_INVERTED_NAME = re.compile(
    r"healthy|normal(?<!abnormal)|surviv|alive|free|negative|absen|^no[n _-]"
)


@dataclass(frozen=True)
class RiskTarget:
    """Each row's outcome. `disease_values` and `healthy_values` are as the table spells them."""

    name: str
    disease_values: Sequence[str]
    healthy_values: Sequence[str]
    is_known: BoolArray
    diseased: BoolArray


def parse_target(column: ClinicalColumn, disease_values: Sequence[str] = ()) -> RiskTarget:
    """Parse `column`. Without `disease_values`, only unambiguous conventions are accepted."""
    levels = [parse_level(value) if isinstance(value, float) else value for value in column.values]
    cells = zip(levels[::-1], column.cells[::-1], strict=True)
    spellings = {level: format_cell(cell) for level, cell in cells if level is not None}
    spellings = dict(sorted(spellings.items(), key=lambda pair: pair[1]))
    listed = ", ".join(map(repr, list(spellings.values())[:MAX_TARGET_VALUES]))
    if len(spellings) < 2:
        problem = f"only one class, {listed}" if spellings else "no values"
        raise UserError(f"column {column.name!r} has {problem}; it needs sick and healthy patients")
    if len(spellings) > MAX_TARGET_VALUES:
        raise UserError(
            f"column {column.name!r} has {len(spellings)} values, too many for a diagnosis"
        )
    parts = [
        [text] if parse_level(text) in spellings else text.split(",") for text in disease_values
    ]
    requested = [value for part in parts for value in part]
    if unknown_values := [value for value in requested if parse_level(value) not in spellings]:
        raise UserError(
            f"column {column.name!r} has no value {unknown_values[0]!r}; it has {listed}"
        )
    disease_levels = set(map(parse_level, requested)) or _infer_disease_levels(
        column.name, set(spellings)
    )
    if not disease_levels or disease_levels == set(spellings):
        raise UserError(
            f"which values of {column.name!r} mean disease? Pass one or more of {listed} "
            "with --disease, and leave out the healthy ones"
        )
    return RiskTarget(
        column.name,
        disease_values=[text for level, text in spellings.items() if level in disease_levels],
        healthy_values=[text for level, text in spellings.items() if level not in disease_levels],
        is_known=np.array([level is not None for level in levels]),
        diseased=np.array([level in disease_levels for level in levels]),
    )


def _infer_disease_levels(name: str, levels: set[str]) -> set[str | None]:
    """Return the levels that conventionally mean disease, or none if that is ambiguous."""
    is_grade = levels == {NO, YES, *map(str, range(2, len(levels)))} and len(levels) <= 5
    if levels & {NO, YES} and _INVERTED_NAME.search(normalise_text(name)):
        return set()
    if is_grade:
        return set(levels - {NO})
    disease_levels = levels & {*_DISEASE_LEVELS, normalise_key(name)} - _HEALTHY_LEVELS
    healthy_levels = levels & {*_HEALTHY_LEVELS, "-1"}
    return (
        set(disease_levels)
        if disease_levels and healthy_levels and disease_levels | healthy_levels == levels
        else set()
    )
