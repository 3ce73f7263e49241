"""The history of annotations and served predictions, for the repair of 0.3.0 workspaces."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Frame, QueueItem, ServedPrediction
from learners.tasks import Task


def list_queue_items(session: Session, task: Task) -> Sequence[QueueItem]:
    """Return the task's queue items in every state, oldest first."""
    return session.scalars(select(QueueItem).filter_by(task=task).order_by(QueueItem.id)).all()


def get_publication_time(session: Session, queue_item: QueueItem) -> datetime | None:
    """Return when the item's first prediction was stored, which directly precedes its task."""
    if queue_item.is_adjudication:
        return None
    query = select(func.min(ServedPrediction.served_at))
    return session.scalar(query.filter_by(task=queue_item.task, frame_id=queue_item.frame_id))


def list_served_region_ids(session: Session, queue_item: QueueItem) -> set[str]:
    """Return the ids of all regions that were served for the item's frame and task."""
    query = select(ServedPrediction.regions).filter_by(
        task=queue_item.task, frame_id=queue_item.frame_id
    )
    return {region_id for regions in session.scalars(query) for region_id in regions}


def list_frames_with_several_annotations(session: Session, task: Task) -> Sequence[Frame]:
    """Return the frames with more than one annotation row, counting every revision."""
    frame_ids = (
        select(Annotation.frame_id)
        .filter_by(task=task)
        .group_by(Annotation.frame_id)
        .having(func.count() > 1)
    )
    return session.scalars(select(Frame).where(Frame.id.in_(frame_ids))).all()
