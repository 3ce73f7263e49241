"""Tables of Label Studio projects, their label meanings, and pending task deletions."""

from sqlalchemy import true
from sqlalchemy.orm import Mapped, mapped_column

from annotator.store.tables.base import Base
from learners.tasks import Task


class ProjectLink(Base):
    """A task's Label Studio project.

    Attributes:
        created_at: Its creation timestamp, which distinguishes projects that had the same id.
        needs_repair: Set until the annotations that 0.3.0 stored for it have been checked.
    """

    __tablename__ = "projects"

    task: Mapped[Task] = mapped_column(primary_key=True)
    ls_project_id: Mapped[int] = mapped_column("number")
    created_at: Mapped[str] = mapped_column("birth")
    needs_repair: Mapped[bool] = mapped_column(default=False, server_default=true())


class LabelMeaning(Base):
    """The meaning that `up --label` gave to a label, choice or control name."""

    __tablename__ = "label_meanings"

    name: Mapped[str] = mapped_column(primary_key=True)
    meaning: Mapped[str]


class TaskDeletion(Base):
    """A removed frame. Its task is deleted in a managed project, and ignored in an external one."""

    __tablename__ = "task_deletions"

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    frame_key: Mapped[str]
