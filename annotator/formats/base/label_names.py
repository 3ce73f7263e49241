"""Maps a dataset's class names to labels and grades, and regions to exported class names."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from learners.regions import Grade, Region
from learners.tasks import LESION, STENOSIS, SYNTAX_SEGMENTS, VESSEL, Task

# The tasks that a dataset of 2D images can label.
IMAGE_TASKS = tuple(task for task in Task if not task.spec.labels_slices)
TASK_BY_LABEL = {label: task for task in IMAGE_TASKS for label in task.labels}
STENT_CLASS_NAME = "patent_stent"
_GRADE_BY_NAME = {grade.value.replace("_", ""): grade for grade in Grade}
_LABEL_BY_NAME = {
    **{label: label for label in TASK_BY_LABEL},
    **{f"segment{segment}": segment for segment in SYNTAX_SEGMENTS},
    **dict.fromkeys(("stenoses", "patentstent", *_GRADE_BY_NAME), STENOSIS),
    **dict.fromkeys(("vessels", "artery", "arteries", "coronaryartery"), VESSEL),
    "lesions": LESION,
}


@cache
def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def find_label(name: str) -> str | None:
    """Return the label that the class `name` denotes, ignoring case and separators, or None."""
    return _LABEL_BY_NAME.get(_normalize_name(name))


def is_negative_name(name: str) -> bool:
    """Whether `name` is an image-level statement that there is no lesion."""
    return _normalize_name(name) in ("normal", "healthy", "negative", "nostenosis", "nolesion")


def find_grade(name: str) -> Grade | None:
    """Return the grade that `name` denotes, ignoring case and separators, or None."""
    return _GRADE_BY_NAME.get(_normalize_name(name))


def parse_grade(name: str) -> Grade:
    """Return the grade that `name` denotes, or raise `ValueError`."""
    if grade := find_grade(name):
        return grade
    raise ValueError(f"grade {name[:40]!r} is not one of {', '.join(Grade)}")


def normalize_label(region: Region) -> Region:
    """Return `region` with its canonical label. A grade as the label means a graded stenosis.

    Raises:
        ValueError: `region.label` is not a known class name.
    """
    label = find_label(region.label)
    if label is None:
        raise ValueError(
            f"label {region.label[:40]!r} is not stenosis, vessel, lesion, a CADICA grade or a "
            "SYNTAX segment; rename or remove it"
        )
    if label == region.label:
        return region
    is_stent = region.is_stent or _normalize_name(region.label) == "patentstent"
    grade = region.grade or find_grade(region.label)
    return replace(region, label=label, grade=grade, is_stent=is_stent)


def are_class_indices(names: Iterable[str]) -> bool:
    """Return whether `names` are class indices, such as 0 and 1, rather than SYNTAX segments."""
    normalized = {_normalize_name(name) for name in names}
    return normalized == {"1"} or ("0" in normalized and all(name.isdigit() for name in normalized))


def get_class_name(region: Region) -> str:
    """Return the class name under which `region` is exported.

    A mild lesion is exported under its grade, and an ungraded stent as a patent one, so that
    neither is trained on as a stenosis.
    """
    return str(region.grade or STENT_CLASS_NAME) if region.is_mild else region.label
