"""Maps the label and choice names of a Label Studio project to their meanings.

A meaning is one of our labels, a grade, `NORMAL`, `UNREADABLE` or `IGNORE`. Only exact names have
a default meaning, because "no stenosis" and "stenosis <50%" both contain "stenosis".
"""

import re
from collections.abc import Iterable, Mapping

from learners.errors import UserError
from learners.regions import Grade
from learners.tasks import STENOSIS, SYNTAX_SEGMENTS, VESSEL

LabelMapping = Mapping[str, str]
"""The meanings that the user gave, by name."""

NORMAL = "normal"
UNREADABLE = "unreadable"
IGNORE = "ignore"
GRADES = {grade.value: grade for grade in Grade}
STENOSIS_MEANINGS = (STENOSIS, *GRADES)
MEANINGS_HELP = "stenosis, mild, a grade such as p70_90, normal, unreadable, vessel or ignore"

_DEFAULT_MEANINGS = {
    **{meaning: meaning for meaning in SYNTAX_SEGMENTS},
    **{name.replace("_", " "): name for name in GRADES},
    **dict.fromkeys(("stenosis", "stenoses", "lesion", "narrowing"), STENOSIS),
    **dict.fromkeys(("normal", "no stenosis", "no lesion", "normal no stenosis"), NORMAL),
    **dict.fromkeys(("unreadable", "unusable", "non diagnostic", "nondiagnostic"), UNREADABLE),
    **dict.fromkeys(("vessel", "vessels", "artery", "arteries", "lumen"), VESSEL),
    **dict.fromkeys(("coronary artery", "coronary arteries"), VESSEL),
}
_OPTION_MEANINGS = {
    **{meaning: meaning for meaning in (*STENOSIS_MEANINGS, *SYNTAX_SEGMENTS)},
    **{meaning: meaning for meaning in (NORMAL, UNREADABLE, VESSEL, IGNORE)},
    "mild": Grade.P20_50.value,
}


def get_meaning(name: str, label_mapping: LabelMapping) -> str | None:
    """Return the user's meaning for `name`, else its default meaning, else None."""
    normalized_name = re.sub(r"[\s_-]+", " ", name).strip().casefold()
    return label_mapping.get(name) or _DEFAULT_MEANINGS.get(normalized_name)


def is_positive_meaning(meaning: str | None) -> bool:
    """Return whether `meaning` is a stenosis of 50% or more."""
    return meaning == STENOSIS or (meaning in GRADES and not GRADES[meaning].is_mild)


def parse_label_options(options: Iterable[str]) -> dict[str, str]:
    """Parse `--label` values, each `NAME=MEANING` or a `NAME` that means a stenosis."""
    label_mapping = {}
    for option in options:
        # In "stenosis >=50%", the equals sign belongs to the name.
        match = re.fullmatch(r"(.*[^<>\s])\s*=\s*(\w+)", option, re.DOTALL)
        name, meaning = match.groups() if match else (option, STENOSIS)
        if meaning.lower() not in _OPTION_MEANINGS:
            raise UserError(f"--label {option!r}: {meaning!r} is not one of {MEANINGS_HELP}")
        label_mapping[name] = _OPTION_MEANINGS[meaning.lower()]
    return label_mapping
