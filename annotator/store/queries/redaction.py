"""Which frames have been scanned for burned-in text."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Frame


def list_unscanned_frames(session: Session) -> Sequence[Frame]:
    """Return the frames that 0.3.0 stored and `redact` has not scanned, ordered by series."""
    unscanned = select(Frame).where(Frame.is_deidentified.is_(None))
    return session.scalars(unscanned.order_by(Frame.series_id, Frame.id)).all()


def find_frame_by_pixel_key(session: Session, key: str) -> Frame | None:
    """Return the frame whose source pixels, or else whose blanked pixels, have `key`."""
    matches = select(Frame).where((Frame.key == key) | (Frame.blanked_key == key))
    return session.scalar(matches.order_by(Frame.key != key, Frame.id).limit(1))
