"""Queries of `remove` and `resplit` that have no other user."""

from collections.abc import Collection

from sqlalchemy.orm import Session

from annotator.store.queries.identifiers import select_frame_ids


def find_identified_frame_ids(session: Session, values: Collection[str]) -> set[int]:
    """Return the ids of the frames that have an identifier in `values`."""
    return set(session.scalars(select_frame_ids(values)))
