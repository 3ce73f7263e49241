"""The runs and the readers' results that the lesion report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Consensus, Frame
from learners.regions import Regions
from learners.tasks import Task


@dataclass(frozen=True)
class FrameConsensus:
    """The readers' result for one frame. `regions` is None while it is disputed or withheld."""

    regions: Regions | None
    is_withheld: bool


def list_run_ids(session: Session) -> Sequence[str]:
    """Return the id of each run: a sequence of stills, or any other series but a CT volume."""
    run_id = func.coalesce(Frame.sequence_id, Frame.series_id).label("run_id")
    return session.scalars(select(run_id).where(~Frame.is_slice).distinct().order_by(run_id)).all()


def list_run_frames(session: Session, run_id: str) -> Sequence[Frame]:
    """Return the stored frames of one run, in the order of its sequence or of their ids."""
    query = select(Frame).where(_is_in_run(run_id)).order_by(Frame.sequence_index, Frame.id)
    return session.scalars(query).all()


def get_run_consensus(session: Session, run_id: str) -> dict[tuple[Task, int], FrameConsensus]:
    """Return the stenosis and segment results of a run's frames, by task and frame id."""
    query = (
        select(Consensus.task, Consensus.frame_id, Annotation.regions, Consensus.is_withheld)
        .outerjoin(Annotation, Annotation.id == Consensus.annotation_id)
        .where(Consensus.frame_id.in_(select(Frame.id).where(_is_in_run(run_id))))
        .where(Consensus.task.in_((Task.STENOSIS, Task.SEGMENTS)))
    )
    return {
        (task, frame_id): FrameConsensus(
            None if regions is None else tuple(regions.values()), is_withheld
        )
        for task, frame_id, regions, is_withheld in session.execute(query)
    }


def _is_in_run(run_id: str) -> ColumnElement[bool]:
    is_in_series = (Frame.series_id == run_id) & Frame.sequence_id.is_(None)
    return is_in_series | (Frame.sequence_id == run_id)
