"""Repairing annotations that version 0.3.0 stored under another task than their project's.

It inferred the task from label names, so a label "Lesion" turned a vessels project's annotations
into empty stenosis annotations, stored as later revisions of the vessel annotations.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import update_consensus, withdraw_annotation
from annotator.store.queries.project_links import list_project_links
from annotator.store.tables import Annotation, QueueItem, QueueItemState
from learners.tasks import Task


def withdraw_misrouted_annotations(session: Session) -> int:
    """Withdraw misrouted annotations, reinstate those they superseded, and return their count."""
    withdrawn_count = 0
    for link in list_project_links(session):
        is_from_project = Annotation.source.startswith(f"{link.ls_project_id}.{link.created_at}/")
        sources = select(Annotation.source).where(is_from_project, Annotation.task != link.task)
        for source in session.scalars(sources.distinct()).all():
            _repair_source(session, source, link.task)
            withdrawn_count += 1
    return withdrawn_count


def _repair_source(session: Session, source: str, task: Task) -> None:
    query = select(Annotation).filter_by(source=source).order_by(Annotation.revision)
    revisions = session.scalars(query).all()
    _withdraw_revisions(session, [revision for revision in revisions if revision.task is not task])
    if valid_revisions := [revision for revision in revisions if revision.task is task]:
        valid_revisions[-1].is_current = True
        update_consensus(session, task, valid_revisions[-1].frame)


def _withdraw_revisions(session: Session, revisions: list[Annotation]) -> None:
    """Move `revisions` to a source of their own, withdraw it, and requeue the frame."""
    latest = revisions[-1]
    for revision in revisions:
        revision.source = f"misrouted/{revision.source}"
        revision.is_current = revision is latest
    withdraw_annotation(session, latest)
    if latest.queue_item_id:
        queue_item = session.get_one(QueueItem, latest.queue_item_id)
        queue_item.state = QueueItemState.WAITING
        queue_item.ls_task_id = None
        queue_item.model_version = None
