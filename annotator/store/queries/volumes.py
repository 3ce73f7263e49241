"""Queries for CT volumes, whose slices are frames."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Frame
from learners.tasks import Task


def list_slices(session: Session, series_id: str) -> Sequence[Frame]:
    """Return the slices of a volume, in order of index."""
    query = select(Frame).filter_by(series_id=series_id).order_by(Frame.frame_index)
    return session.scalars(query).all()


def list_last_slices(session: Session, shape: tuple[int, ...]) -> Sequence[Frame]:
    """Return a slice of each volume that may have `shape`, which is depth, height and width."""
    depth, height, width = shape
    query = select(Frame).filter_by(
        is_slice=True, frame_index=depth - 1, height=height, width=width
    )
    return session.scalars(query).all()


def find_series_id_by_blanked_key(session: Session, blanked_key: str) -> str | None:
    return session.scalar(select(Frame.series_id).filter_by(blanked_key=blanked_key).limit(1))


def list_annotation_history(session: Session, task: Task, frame_id: int) -> list[Annotation]:
    """Return every revision of the frame's annotations that is not a withdrawal, oldest first."""
    query = select(Annotation).filter_by(frame_id=frame_id).order_by(Annotation.id)
    return [
        revision
        for revision in session.scalars(query)
        if revision.task is task and not revision.is_withdrawn
    ]
