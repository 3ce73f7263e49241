"""Inserts series, frames and near-duplicate links, and finds the frames of an input file."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from annotator.store.queries.identifiers import select_frame_ids
from annotator.store.tables import Frame, NearDuplicate, Series


def find_series(session: Session, series_id: str) -> Series | None:
    """Return the series with `series_id`, or None."""
    return session.get(Series, series_id)


def insert_series(session: Session, series: Series) -> None:
    """Add `series` to the session."""
    session.add(series)


def insert_frames(session: Session, frames: Iterable[Frame]) -> None:
    """Add and flush `frames`, which gives them their ids."""
    session.add_all(frames)
    session.flush()


def link_near_duplicates(session: Session, frame_id: int, earlier_ids: Iterable[int]) -> None:
    """Record that the frame `frame_id` is a near-duplicate of each of `earlier_ids`."""
    session.add_all(
        NearDuplicate(later_id=frame_id, earlier_id=earlier_id) for earlier_id in earlier_ids
    )


def list_series_frames(session: Session, series_id: str) -> Sequence[Frame]:
    """Return the frames of one series, in no particular order."""
    return session.scalars(select(Frame).filter_by(series_id=series_id)).all()


def list_perceptual_hashes(session: Session) -> list[tuple[int, bytes]]:
    """Return the id and perceptual hash of every frame that has one."""
    rows = session.execute(select(Frame.id, Frame.perceptual_hash))
    return [(frame_id, perceptual_hash) for frame_id, perceptual_hash in rows if perceptual_hash]


def find_frames_by_source(session: Session, series_id: str, pixel_key: str | None) -> list[Frame]:
    """Return the frames that occur in a series, or whose original or blanked key is `pixel_key`."""
    condition: ColumnElement[bool] = Frame.id.in_(select_frame_ids([series_id]))
    if pixel_key is not None:
        condition |= (Frame.key == pixel_key) | (Frame.blanked_key == pixel_key)
    return list(session.scalars(select(Frame).where(condition).order_by(Frame.id)))
