"""The annotation that labels each of some frames, for results that must name their reader."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Consensus
from learners.tasks import Task


def get_consensus_annotations(
    session: Session, task: Task, frame_ids: Collection[int]
) -> dict[int, Annotation | None]:
    """Return each read frame's annotation by frame id, or None if it is disputed or withheld."""
    query = (
        select(Consensus.frame_id, Annotation)
        .outerjoin(Annotation, Annotation.id == Consensus.annotation_id)
        .where(Consensus.task == task, Consensus.frame_id.in_(frame_ids))
    )
    return dict(session.execute(query).all())
