"""The rows that a snapshot copies, and the frames that it refers to."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.store.queries.batching import select_where_in
from annotator.store.tables import (
    Annotation,
    Consensus,
    Frame,
    QueueItem,
    QueueItemState,
    RegionsById,
    Series,
    SplitGroup,
)
from learners.tasks import Task


class FrameRow(NamedTuple):
    """A frame's identity and split. Loading these is far quicker than loading `Frame`s."""

    id: int
    key: str
    blanked_key: str | None
    is_slice: bool
    series_id: str
    patient_id: str | None
    split: Split
    split_group_id: int
    is_excluded_from_training: bool


class ConsensusRow(NamedTuple):
    """A frame's label for a task. `annotation_id` and `regions` are None without a consensus."""

    frame_id: int
    task: Task
    is_withheld: bool
    annotation_id: int | None
    regions: RegionsById | None


def list_frame_rows(session: Session) -> list[FrameRow]:
    """Return every frame, in order of key."""
    query = (
        select(
            *(Frame.id, Frame.key, Frame.blanked_key, Frame.is_slice),
            *(Frame.series_id, Series.patient_id),
            *(Frame.split, Frame.split_group_id, SplitGroup.is_excluded_from_training),
        )
        .select_from(Frame)
        .join(Series)
        .join(SplitGroup)
    )
    # The database's collation may order keys differently.
    return sorted(map(FrameRow._make, session.execute(query)), key=lambda row: row.key)


def list_consensus_rows(session: Session) -> list[ConsensusRow]:
    """Return the consensus of every annotated frame and task."""
    columns = Consensus.frame_id, Consensus.task, Consensus.is_withheld
    query = select(*columns, Annotation.id, Annotation.regions).outerjoin(
        Annotation, Annotation.id == Consensus.annotation_id
    )
    return list(map(ConsensusRow._make, session.execute(query)))


def list_skipped_frames(session: Session) -> list[tuple[int, Task]]:
    """Return the id of each frame that a reader skipped, with the task."""
    query = select(QueueItem.frame_id, QueueItem.task).filter_by(state=QueueItemState.SKIPPED)
    return [(frame_id, task) for frame_id, task in session.execute(query)]


def get_blanked_keys(session: Session) -> dict[str, str | None]:
    """Return the `blanked_key` of every frame, by key."""
    return dict(session.execute(select(Frame.key, Frame.blanked_key)).all())


def list_frames_by_key(session: Session, keys: Iterable[str]) -> set[Frame]:
    """Return the frames that have one of `keys`."""
    return select_where_in(session, select(Frame), Frame.key, keys)


def get_frame_names(session: Session) -> dict[str, str]:
    """Return the name of every frame, by key."""
    return dict(session.execute(select(Frame.key, Frame.name)).all())


def list_untrainable_frame_keys(session: Session) -> set[str]:
    """Return the keys of the frames that are held out or excluded from training."""
    is_untrainable = (Frame.split != Split.TRAIN) | SplitGroup.is_excluded_from_training
    return set(session.scalars(select(Frame.key).join(SplitGroup).where(is_untrainable)))
