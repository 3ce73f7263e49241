"""Looks up frames for the web app and the supervisor."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from annotator.store.queries.batching import batch_parameters
from annotator.store.tables import Frame

# Built once, because every prediction request runs it.
_FRAMES_BY_KEY = select(Frame).where(Frame.key.in_(bindparam("keys")))


def get_frames_by_key(session: Session, frame_keys: Iterable[str]) -> dict[str, Frame]:
    """Return the frames with `frame_keys`, by key. Unknown keys are omitted."""
    return {
        frame.key: frame
        for batch in batch_parameters(frame_keys)
        for frame in session.scalars(_FRAMES_BY_KEY, {"keys": batch})
    }


def has_only_slices(session: Session) -> bool:
    """Return whether the workspace has frames, and all of them are slices of volumes."""
    return set(session.scalars(select(Frame.is_slice).distinct())) == {True}
