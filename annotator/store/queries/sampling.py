"""Random samples of the frames that a task has not labelled yet.

Each frame has a random `sort_key` in [0, 1). A sample is the frames that follow an `offset` in
that order, wrapping around at 1, so the same offset gives the same sample.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Select, exists, select
from sqlalchemy.orm import Session, aliased

from annotator.imaging.records import Split
from annotator.store.tables import (
    AcquisitionScore,
    Consensus,
    Frame,
    QueueItem,
    Series,
)
from learners.tasks import Task

MAX_RELATED_FRAME_COUNT = 20_000
_SAMPLED_SLICES_PER_VOLUME = 20


def sample_unqueued_frames(
    session: Session, task: Task, count: int, offset: float, volume_count: int | None = None
) -> list[Frame]:
    """Return up to `count` training frames that are neither queued nor annotated.

    With `volume_count`, they are slices of at most that many volumes.
    """
    query = _select_unqueued_frames(task, Split.TRAIN)
    if volume_count is not None:
        query = _restrict_to_volumes(session, query, volume_count, offset)
    query = query.order_by(Frame.sort_key)
    frames = list(session.scalars(query.where(Frame.sort_key >= offset).limit(count)))
    frames += session.scalars(query.where(Frame.sort_key < offset).limit(count - len(frames)))
    return frames


def list_unqueued_validation_frames(session: Session, task: Task, limit: int) -> Sequence[Frame]:
    """Return validation frames that are neither queued nor annotated, in their random order."""
    query = _select_unqueued_frames(task, Split.VALIDATION)
    return session.scalars(query.order_by(Frame.sort_key).limit(limit)).all()


def list_unqueued_key_frames(session: Session, task: Task, frame: Frame) -> Sequence[Frame]:
    """Return the frames of the cine of `frame` that could be queued in its place, in order."""
    query = _select_task_frames(task).where(
        Frame.series_id == frame.series_id, ~_is_queued_or_annotated(task)
    )
    frames = session.scalars(query.order_by(Frame.frame_index))
    return [key_frame for key_frame in frames if key_frame.split is frame.split]


def list_most_uncertain_frames(
    session: Session, task: Task, model_name: str, limit: int
) -> Sequence[Frame]:
    """Return the unqueued training frames that the model has scored, most uncertain first."""
    query = (
        _select_unqueued_frames(task, Split.TRAIN)
        .join(AcquisitionScore)
        .where(AcquisitionScore.model_name == model_name)
        .order_by(AcquisitionScore.uncertainty.desc())
    )
    return session.scalars(query.limit(limit)).all()


def list_queued_or_annotated_frames(
    session: Session, task: Task, split_group_ids: Collection[int]
) -> Sequence[Frame]:
    """Return the frames of these split groups that are already queued or annotated."""
    query = select(Frame).where(
        Frame.split_group_id.in_(split_group_ids), _is_queued_or_annotated(task)
    )
    return session.scalars(query.limit(MAX_RELATED_FRAME_COUNT)).all()


def _select_task_frames(task: Task) -> Select[Frame]:
    # The lesion classifiers take both angiograms and CT slices.
    if task is Task.LESION:
        return select(Frame)
    return select(Frame).where(Frame.is_slice == task.spec.labels_slices)


def _select_unqueued_frames(task: Task, split: Split) -> Select[Frame]:
    query = _select_task_frames(task).where(Frame.split == split, ~_is_queued_or_annotated(task))
    if not task.spec.reads_whole_cines:
        return query
    sibling = aliased(Frame)
    queued_cine_ids = (
        select(Series.id)
        .join(sibling, sibling.series_id == Series.id)
        .join(QueueItem, QueueItem.frame_id == sibling.id)
        .where(QueueItem.task == task, Series.frame_count > 1)
    )
    return query.where(Frame.series_id.not_in(queued_cine_ids))


def _restrict_to_volumes(
    session: Session, query: Select[Frame], volume_count: int, offset: float
) -> Select[Frame]:
    sampled_series_ids = session.scalars(
        query.with_only_columns(Frame.series_id)
        .order_by(Frame.sort_key < offset, Frame.sort_key)
        .limit(_SAMPLED_SLICES_PER_VOLUME * volume_count)
    )
    series_ids = list(dict.fromkeys(sampled_series_ids))[:volume_count]
    return query.where(Frame.series_id.in_(series_ids))


def _is_queued_or_annotated(task: Task) -> ColumnElement[bool]:
    is_queued = exists().where(QueueItem.frame_id == Frame.id, QueueItem.task == task)
    is_annotated = exists().where(Consensus.task == task, Consensus.frame_id == Frame.id)
    return is_queued | is_annotated
