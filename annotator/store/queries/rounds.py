"""Queries on training rounds and on the annotations that they train on."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Round, RoundState
from learners.tasks import Task


def add_round(session: Session, round_: Round) -> None:
    """Store a new round, which gets its `id` and the id of the latest annotation."""
    round_.last_annotation_id = session.scalar(select(func.max(Annotation.id))) or 0
    session.add(round_)
    session.flush()


def get_round(session: Session, round_id: int) -> Round:
    """Return the round with this id, which must exist."""
    return session.get_one(Round, round_id)


def find_running_round(session: Session, task: Task) -> Round | None:
    """Return the round of `task` that is running or was interrupted, if there is one."""
    return session.scalar(select(Round).filter_by(task=task, state=RoundState.RUNNING))


def list_recent_rounds(session: Session, task: Task, limit: int) -> Sequence[Round]:
    """Return the latest rounds of `task`, newest first."""
    query = select(Round).filter_by(task=task).order_by(Round.id.desc())
    return session.scalars(query.limit(limit)).all()


def list_completed_rounds(session: Session) -> Sequence[Round]:
    """Return the rounds whose model reached the promotion gate, oldest first."""
    is_completed = Round.state.in_((RoundState.PROMOTED, RoundState.NOT_PROMOTED))
    return session.scalars(select(Round).where(is_completed).order_by(Round.id)).all()


def summarize_new_annotations(
    session: Session, task: Task, after_id: int = 0
) -> tuple[int, datetime | None]:
    """Return the count and the earliest time of the current annotations after the id `after_id`."""
    query = select(func.count(), func.min(Annotation.annotated_at)).where(
        Annotation.task == task, Annotation.is_current, Annotation.id > after_id
    )
    count, earliest_time = session.execute(query).one()
    return count, earliest_time
