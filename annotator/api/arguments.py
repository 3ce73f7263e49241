"""Conversion of the API's arguments to the types that the rest of the package uses."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from annotator.imaging.records import Split
from learners.errors import UserError
from learners.tasks import Task

type StrPath = str | PathLike[str]


def parse_task(task: Task | str) -> Task:
    """Return the task named `task`, in any case."""
    try:
        return Task(str(task).lower())
    except ValueError:
        raise UserError(f"task {task!r} is not one of {', '.join(Task)}") from None


def parse_split(name: str | None) -> Split | None:
    """Return the split that `name` spells, such as `val` or `validation`, or None for None."""
    from annotator.formats.base import file_index

    if name is None:
        return None
    if (split := file_index.parse_split(name)) is None:
        raise UserError(f"--split {name!r} is not one of {', '.join(Split)}")
    return split


def parse_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return one path, or each of several, in a list."""
    if isinstance(paths, str | PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths]
