"""Tables of models, deployments, training rounds and acquisition scores."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from annotator.store.tables.base import Base, TypedJson, get_utc_now
from learners.metrics.gate import PromotionDecision
from learners.tasks import Task


class RoundState(StrEnum):
    RUNNING = "running"
    PROMOTED = "promoted"
    NOT_PROMOTED = "not promoted"
    FAILED = "failed"


class Model(Base):
    """A trained model. `directory` is relative to the workspace's models directory."""

    __tablename__ = "models"

    name: Mapped[str] = mapped_column(primary_key=True)
    task: Mapped[Task]
    learner: Mapped[str]
    directory: Mapped[str] = mapped_column("folder")
    parent: Mapped[str | None] = mapped_column(ForeignKey("models.name"))
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class Deployment(Base):
    """A change of the served model. A task's newest row is in force.

    `previous_id` is the deployment that a rollback returns to.
    """

    __tablename__ = "servings"

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    model_name: Mapped[str] = mapped_column(ForeignKey("models.name"))
    previous_id: Mapped[int | None] = mapped_column(ForeignKey("servings.id"))
    reason: Mapped[str]
    deployed_at: Mapped[datetime] = mapped_column("since", default=get_utc_now)

    model: Mapped[Model] = relationship(lazy="joined")


class Round(Base):
    """A training round. Annotations with an id above `last_annotation_id` are newer than it."""

    __tablename__ = "rounds"

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[Task]
    learner: Mapped[str]
    minutes: Mapped[float]
    options: Mapped[dict[str, str | bool | int]] = mapped_column(JSON, default=dict)
    parent: Mapped[str | None] = mapped_column(ForeignKey("models.name"))
    last_annotation_id: Mapped[int] = mapped_column("last_reading_id")
    state: Mapped[RoundState] = mapped_column(default=RoundState.RUNNING)
    promotion_decision: Mapped[PromotionDecision | None] = mapped_column(
        "verdict", TypedJson(PromotionDecision)
    )
    started_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    finished_at: Mapped[datetime | None]

    @property
    def model_name(self) -> str:
        """The name of the model that this round trains."""
        return f"{self.task}-{self.id}"


class AcquisitionScore(Base):
    """A model's uncertainty and embedding for an unlabelled frame, cached for ranking the queue."""

    __tablename__ = "appraisals"

    model_name: Mapped[str] = mapped_column(ForeignKey("models.name"), primary_key=True)
    frame_id: Mapped[int] = mapped_column(ForeignKey("frames.id"), primary_key=True, index=True)
    uncertainty: Mapped[float]
    embedding: Mapped[bytes]
