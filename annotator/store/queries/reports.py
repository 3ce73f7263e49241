"""Counts and listings for the status, the reader statistics and the audit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Select, exists, func, or_, select
from sqlalchemy.orm import Session, aliased, selectinload

from annotator.imaging.records import Split
from annotator.store.queries.annotations import IS_ACTIVE, IS_DISPUTED, IS_USABLE
from annotator.store.queries.models import get_starter_name
from annotator.store.tables import (
    Annotation,
    Consensus,
    Frame,
    Model,
    NearDuplicate,
    Outcome,
    ProjectLink,
    QueueItem,
    QueueItemState,
    Round,
    ServedPrediction,
)
from learners.tasks import ModalityName, Task, list_tasks


@dataclass(frozen=True)
class TaskCounts:
    """`annotated_frame_count` includes the disputed and the withheld frames."""

    annotation_count: int
    annotated_frame_count: int
    disputed_frame_count: int
    withheld_frame_count: int
    waiting_item_count: int
    skipped_item_count: int


@dataclass(frozen=True)
class AnnotationTiming:
    """`is_assisted` is true if the reader was shown a model's prediction."""

    reader: str
    duration_s: float | None
    is_assisted: bool


def count_split_frames(session: Session, split: Split, *, is_slice: bool) -> int:
    """Return the number of CT slices, or of other frames, in `split`."""
    return _count_rows(session, select(Frame.id).filter_by(split=split, is_slice=is_slice))


def list_frame_modalities(session: Session) -> list[ModalityName]:
    """Return the modalities of which the workspace has any frame."""
    frames = select(Frame.id).where(Frame.split.in_(Split))  # With `split`, an index applies.
    return [
        modality
        for modality in ModalityName
        if session.scalar(frames.filter_by(is_slice=modality is ModalityName.CT).limit(1))
    ]


def is_task_used(session: Session, task: Task) -> bool:
    """Return whether `task` has a project, a queue item, a label, a round or an added model.

    A modality with frames but no such task is represented by its first task, and a workspace
    without frames by the stenosis task.
    """
    if _has_task_data(session, task):
        return True
    modality_tasks = list_tasks(task.spec.modality)
    if task is not modality_tasks[0]:
        return False
    modalities = list_frame_modalities(session) or [Task.STENOSIS.spec.modality]
    has_modality_data = any(_has_task_data(session, each) for each in modality_tasks)
    return task.spec.modality in modalities and not has_modality_data


def list_used_tasks(session: Session) -> list[Task]:
    """Return the tasks for which `is_task_used` is true. There is always at least one."""
    return [task for task in Task if is_task_used(session, task)]


def select_default_task(session: Session) -> Task:
    """Return the first task that has an annotated frame, or else the first used task."""
    for task in Task:
        if session.scalar(select(exists().where(Consensus.task == task))):
            return task
    return list_used_tasks(session)[0]


def count_task_rows(session: Session, task: Task) -> TaskCounts:
    """Count the active annotations, annotated frames and queue items of `task`."""
    annotations = select(Annotation.id).filter_by(task=task).where(IS_ACTIVE)
    frames = select(Consensus.frame_id).filter_by(task=task)
    items = select(QueueItem.id).filter_by(task=task)
    return TaskCounts(
        annotation_count=_count_rows(session, annotations),
        annotated_frame_count=_count_rows(session, frames),
        disputed_frame_count=_count_rows(session, frames.where(IS_DISPUTED)),
        withheld_frame_count=_count_rows(session, frames.where(Consensus.is_withheld)),
        waiting_item_count=_count_rows(session, items.filter_by(state=QueueItemState.WAITING)),
        skipped_item_count=_count_rows(session, items.filter_by(state=QueueItemState.SKIPPED)),
    )


def list_validation_units(session: Session, task: Task) -> Sequence[tuple[int, bool]]:
    """Return the split group id of each labelled validation frame, and whether it has regions.

    A volume's slices are one unit, which has regions if any of them has.
    """
    unit_id = Frame.series_id if task.spec.labels_slices else Frame.id
    query = (
        select(func.min(Frame.split_group_id), func.count().filter(Consensus.is_positive) > 0)
        .select_from(Consensus)
        .join(Frame)
        .where(Consensus.task == task, Consensus.annotation_id.is_not(None))
        .where(Frame.split == Split.VALIDATION)
        .group_by(unit_id)
    )
    return session.execute(query).all()


def count_recent_outcomes(session: Session, task: Task, limit: int) -> Counter[Outcome]:
    """Count the region outcomes of the latest `limit` annotations that began from a prediction."""
    query = (
        select(Annotation.outcomes)
        .filter_by(task=task, is_adjudication=False)
        .where(IS_ACTIVE, Annotation.prediction_id.is_not(None))
        .order_by(Annotation.id.desc())
        .limit(limit)
    )
    return Counter(outcome for outcomes in session.scalars(query) for outcome in outcomes.values())


def list_latest_rounds(session: Session, limit: int) -> Sequence[Round]:
    """Return the latest `limit` rounds of all tasks, newest first."""
    return session.scalars(select(Round).order_by(Round.id.desc()).limit(limit)).all()


def get_promotion_reasons(session: Session) -> dict[str, str]:
    """Return the promotion gate's reason for each model that a round trained, by model name."""
    return {
        round_.model_name: round_.promotion_decision.reason
        for round_ in session.scalars(select(Round))
        if round_.promotion_decision
    }


def count_reader_annotations(session: Session, task: Task) -> dict[str, int]:
    """Return the number of active annotations of each reader."""
    query = (
        select(Annotation.reader, func.count())
        .where(Annotation.task == task, IS_ACTIVE)
        .group_by(Annotation.reader)
    )
    return dict(session.execute(query).all())


def list_recent_timings(session: Session, task: Task, limit: int) -> list[AnnotationTiming]:
    """Return the timings of the latest `limit` active annotations, without adjudications."""
    query = (
        select(Annotation.reader, Annotation.duration_s, ServedPrediction.model_name)
        .outerjoin(ServedPrediction)
        .where(Annotation.task == task, IS_ACTIVE, ~Annotation.is_adjudication)
        .order_by(Annotation.id.desc())
        .limit(limit)
    )
    return [
        AnnotationTiming(reader, duration_s, is_assisted=bool(model_name))
        for reader, duration_s, model_name in session.execute(query)
    ]


def list_repeated_annotations(
    session: Session, task: Task, frame_limit: int
) -> Sequence[Annotation]:
    """Return the usable annotations of the latest `frame_limit` frames that have several."""
    is_usable = (Annotation.task == task) & IS_USABLE
    frame_ids = session.scalars(
        select(Annotation.frame_id)
        .where(is_usable)
        .group_by(Annotation.frame_id)
        .having(func.count() > 1)
        .order_by(func.max(Annotation.id).desc())
        .limit(frame_limit)
    ).all()
    return session.scalars(
        select(Annotation)
        .where(is_usable, Annotation.frame_id.in_(frame_ids))
        .order_by(Annotation.id)
        .options(selectinload(Annotation.frame))
    ).all()


def list_near_duplicate_frames(session: Session) -> list[tuple[Frame, Frame]]:
    """Return each pair of near-duplicates, with the earlier frame first."""
    earlier, later = aliased(Frame), aliased(Frame)
    query = (
        select(earlier, later)
        .select_from(NearDuplicate)
        .join(earlier, earlier.id == NearDuplicate.earlier_id)
        .join(later, later.id == NearDuplicate.later_id)
    )
    return [(first, second) for first, second in session.execute(query)]


def _has_task_data(session: Session, task: Task) -> bool:
    conditions = (
        exists().where(ProjectLink.task == task),
        exists().where(QueueItem.task == task),
        exists().where(Consensus.task == task),
        exists().where(Round.task == task),
        exists().where(Model.task == task, Model.name != get_starter_name(task)),
    )
    return bool(session.scalar(select(or_(*conditions))))


def _count_rows(session: Session, query: Select[int]) -> int:
    return session.scalar(select(func.count()).select_from(query.subquery())) or 0
