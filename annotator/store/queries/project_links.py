"""The Label Studio project that each task is linked to."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.store.tables import ProjectLink
from learners.tasks import Task


def list_project_links(session: Session) -> Sequence[ProjectLink]:
    return session.scalars(select(ProjectLink)).all()


def find_project_link(session: Session, task: Task) -> ProjectLink | None:
    return session.get(ProjectLink, task)


def find_project_task(session: Session, ls_project_id: int) -> Task | None:
    """Return the task that is linked to the project with `ls_project_id`."""
    return session.scalar(select(ProjectLink.task).filter_by(ls_project_id=ls_project_id))


def link_project(session: Session, task: Task, ls_project_id: int, created_at: str) -> None:
    """Link `task` to a project, replacing any earlier link."""
    session.merge(ProjectLink(task=task, ls_project_id=ls_project_id, created_at=created_at))


def needs_repair(session: Session, task: Task) -> bool:
    """Return whether annotations that 0.3.0 stored for the task's project are still unchecked."""
    return session.get_one(ProjectLink, task).needs_repair


def mark_repaired(session: Session, task: Task) -> None:
    session.get_one(ProjectLink, task).needs_repair = False
