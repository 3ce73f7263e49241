"""The user-defined labels of the `ct-structures` task."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Structure
from learners.ct.slices import UNLABELLED
from learners.errors import UserError
from learners.tasks import Task

MAX_STRUCTURE_COUNT = UNLABELLED - 1


def list_labels(session: Session, task: Task) -> tuple[str, ...]:
    """Return the task's built-in labels or, if it has none, the stored structure names."""
    return task.labels or tuple(session.scalars(select(Structure.name).order_by(Structure.id)))


def add_structures(session: Session, names: Iterable[str]) -> None:
    """Append the new ones of `names`. None is ever removed, so exported mask values are stable.

    Raises:
        UserError: A name is blank or contains `$`, or there would be too many structures.
    """
    existing_names = list_labels(session, Task.CT_STRUCTURES)
    new_names = [name for name in dict.fromkeys(names) if name not in existing_names]
    total_count = len(existing_names) + len(new_names)
    if total_count > MAX_STRUCTURE_COUNT:
        raise UserError(
            f"a workspace holds at most {MAX_STRUCTURE_COUNT} structures, not {total_count}"
        )
    for name in new_names:
        # Label Studio would replace "$name" with the task's data field of that name.
        if "$" in name or not name.strip():
            raise UserError(f"a structure's name cannot be blank or hold a $: {name!r}")
    session.add_all(Structure(name=name) for name in new_names)
    session.flush()
