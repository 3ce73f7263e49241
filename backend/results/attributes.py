"""Parses what a reader entered for one region: its grade, percentage, segment and attributes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from backend.label_mapping import GRADES, IGNORE, STENOSIS_MEANINGS, LabelMapping, get_meaning
from backend.results.items import ResultItem
from learners.regions import Author, Grade, Region
from learners.tasks import SYNTAX_SEGMENTS

# The names of the per-region controls, which stored results refer to.
GRADE_CONTROL = "grade"
PERCENT_CONTROL = "reader_percent"
SEGMENT_CONTROL = "reader_segment"
STENT_CONTROL = "is_stent"
ATTRIBUTE_CONTROL_PREFIX = "attribute_"
STENT = "stent"

_TYPED_PERCENT = re.compile(r"\s*(\d{1,3}(?:[.,]\d+)?)\s*%\s*")


def add_reader_values(
    region: Region,
    items: Sequence[ResultItem],
    extra_label_names: Sequence[str],
    label_mapping: LabelMapping,
) -> Region:
    """Return `region` with the values of the per-region controls among `items`.

    Args:
        items: All the items that have the region's id.
        extra_label_names: The region's labels after its first, which must be grades.

    Raises:
        ValueError: A value has no known meaning, or contradicts another.
    """
    grade_names = list(extra_label_names)
    for item in items:
        choices = item.value.choice_names
        if not choices:
            continue
        if item.from_name == SEGMENT_CONTROL:
            region = replace(region, segment=_parse_segment(choices), segment_author=Author.PERSON)
        elif item.from_name == STENT_CONTROL:
            region = replace(region, is_stent=True)
        elif item.from_name.startswith(ATTRIBUTE_CONTROL_PREFIX):
            name = item.from_name.removeprefix(ATTRIBUTE_CONTROL_PREFIX)
            region = replace(region, attributes={**region.attributes, name: ", ".join(choices)})
        else:
            grade_names += [name for name in choices if label_mapping.get(name) != IGNORE]
    grade, percent = _parse_grade(grade_names, label_mapping), _find_percent(items)
    if percent is not None:
        grade = grade or Grade.from_percent(percent)
    return replace(region, grade=grade, reader_percent=percent)


def _parse_segment(choices: Sequence[str]) -> str:
    if len(choices) > 1 or choices[0] not in SYNTAX_SEGMENTS:
        raise ValueError(f"segment {', '.join(choices)!r} is not one SYNTAX segment")
    return choices[0]


def _parse_grade(names: Sequence[str], label_mapping: LabelMapping) -> Grade | None:
    """An unknown attribute may say that the lesion is mild or absent, so it is a fault."""
    meanings = {name: get_meaning(name, label_mapping) for name in names}
    for name, meaning in meanings.items():
        if meaning not in STENOSIS_MEANINGS:
            raise ValueError(f"attribute {name!r} is not a grade")
    grades = {GRADES[meaning] for meaning in meanings.values() if meaning in GRADES}
    if len(grades) > 1:
        raise ValueError(f"several grades are selected: {', '.join(sorted(grades))}")
    return next(iter(grades), None)


def _find_percent(items: Sequence[ResultItem]) -> float | None:
    """Return the percentage control's value, else a percentage that was typed alone under Info."""
    for item in items:
        if item.from_name == PERCENT_CONTROL and item.value.number is not None:
            return item.value.number
    for text in (text for item in items if item.meta for text in item.meta.text):
        if match := _TYPED_PERCENT.fullmatch(text):
            return float(match[1].replace(",", "."))
    return None
