"""Sequences of stills that are the consecutive frames of one run."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Frame


def list_sequence_keys(session: Session, sequence_id: str) -> Sequence[str]:
    """Return the frame keys of the sequence `sequence_id`, in order."""
    query = select(Frame.key).filter_by(sequence_id=sequence_id)
    return session.scalars(query.order_by(Frame.sequence_index)).all()
