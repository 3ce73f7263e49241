"""The table of queue items, and the stored reasons that identify special ones."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, false
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from annotator.store.tables.base import Base
from annotator.store.tables.frames import Frame
from learners.tasks import Task

# Existing workspaces hold these values in `QueueItem.reason`. Rewording one needs a migration.
DISPUTE_REASON = "its readers disagree, and your reading decides"
DISCOVERED_REASON = "it was already in Label Studio"
AUDIT_REASON_SUFFIX = "; your reading decides"


class QueueItemState(StrEnum):
    WAITING = "waiting"
    ANNOTATED = "read"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


class QueueItem(Base):
    """A frame in a task's annotation queue.

    Attributes:
        rank: The sort order in the queue, lowest first.
        reason: Why the frame was queued, as shown to the reader.
        ls_task_id: The Label Studio task, once pushed. Label Studio reuses ids, so it identifies
            a task only together with `ls_task_created_at`.
        model_version: The version of the last prediction that was pushed.
        ls_task_hash: The result of `compute_task_hash` after the task was last recorded.
        needs_blinding: Set while the task of a held-out frame may still hold predictions.
    """

    __tablename__ = "entries"
    __table_args__ = (
        Index("ix_entries_state", "task", "state"),
        Index("ix_entries_frame", "frame_id", "task"),
        Index("ix_entries_page", "task", "page", "state"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"))
    rank: Mapped[int] = mapped_column(index=True)
    reason: Mapped[str]
    is_adjudication: Mapped[bool] = mapped_column("deciding", default=False)
    required_reader_count: Mapped[int] = mapped_column("readers_wanted", default=1)
    state: Mapped[QueueItemState] = mapped_column(default=QueueItemState.WAITING)
    ls_task_id: Mapped[int | None] = mapped_column("page")
    model_version: Mapped[str | None] = mapped_column("version")
    ls_task_created_at: Mapped[datetime | None]
    ls_image_url_hash: Mapped[str | None]
    ls_task_hash: Mapped[str | None]
    ls_task_deleted: Mapped[bool] = mapped_column(default=False, server_default=false())
    needs_blinding: Mapped[bool] = mapped_column(default=False, server_default=false())

    frame: Mapped[Frame] = relationship(lazy="joined", innerjoin=True)

    @hybrid_property
    def is_waiting(self) -> bool:
        return self.state == QueueItemState.WAITING

    @hybrid_property
    def is_from_dispute(self) -> bool:
        """Whether the item was queued because the frame's readers disagree."""
        return self.reason == DISPUTE_REASON

    @property
    def is_from_audit(self) -> bool:
        """Whether the label audit queued the item."""
        return self.is_adjudication and self.reason.endswith(AUDIT_REASON_SUFFIX)

    @property
    def is_discovered(self) -> bool:
        """Whether the item was created for an existing task, rather than the task for the item."""
        return self.reason == DISCOVERED_REASON
