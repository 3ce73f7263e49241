"""Annotations and their revisions, and the consensus that follows from them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from sqlalchemy import delete, inspect, select
from sqlalchemy.orm import Session

from annotator.store.tables import Annotation, Consensus, Frame, QueueItem
from annotator.store.tables.annotations import MARKED_ELSEWHERE_REASON
from learners.metrics.agreement import is_in_agreement
from learners.metrics.frame_scores import filter_positives
from learners.regions import Regions
from learners.tasks import Task

# Stored values: the default reader of an imported annotation, and the start of its `source`.
IMPORTED_READER = "imported"
IMPORT_SOURCE_PREFIX = "import/"

IS_ACTIVE = Annotation.is_current & ~Annotation.is_withdrawn
IS_USABLE = IS_ACTIVE & Annotation.withheld_reasons.is_(None)
IS_DISPUTED = Consensus.annotation_id.is_(None) & ~Consensus.is_withheld


@dataclass(frozen=True)
class WithheldAnnotation:
    """An annotation that keeps its frame out of exports and training.

    `ls_task_id` is the Label Studio task in which to correct it, if that task still exists.
    """

    frame_id: int
    frame_name: str
    reader: str
    reasons: list[str]
    ls_task_id: int | None


def get_current_revision(session: Session, source: str) -> Annotation | None:
    """Return the latest revision of `source`, which may be a withdrawal."""
    query = select(Annotation).where(Annotation.source == source, Annotation.is_current)
    return session.scalar(query)


def record_annotation(session: Session, annotation: Annotation) -> None:
    """Store `annotation` as the next revision of its source, and update the frame's consensus."""
    if previous := get_current_revision(session, annotation.source):
        previous.is_current = False
        annotation.revision = previous.revision + 1
    session.add(annotation)
    session.flush()
    update_consensus(session, annotation.task, session.get_one(Frame, annotation.frame_id))


def withdraw_annotation(session: Session, annotation: Annotation) -> None:
    """Add a revision that withdraws `annotation`."""
    withdrawal = Annotation(
        task=annotation.task,
        frame_id=annotation.frame_id,
        source=annotation.source,
        queue_item_id=annotation.queue_item_id,
        reader=annotation.reader,
        prediction_id=annotation.prediction_id,
        regions={},
        is_withdrawn=True,
    )
    record_annotation(session, withdrawal)


def copy_annotation(annotation: Annotation, **changes: object) -> Annotation:
    """Return an unsaved copy for `record_annotation`, with the attributes in `changes` replaced."""
    names = set(inspect(Annotation).column_attrs.keys()) - {"id", "revision", "is_current"}
    values = {name: getattr(annotation, name) for name in names}
    return Annotation(**values | changes)


def get_regions(annotation: Annotation) -> Regions:
    """Return the annotation's regions without their ids."""
    return tuple(annotation.regions.values())


def list_active_annotations(session: Session, task: Task, frame_id: int) -> Sequence[Annotation]:
    """Return the frame's current annotations that are not withdrawn, in order of id."""
    query = select(Annotation).where(Annotation.frame_id == frame_id, IS_ACTIVE)
    # A condition on `task` could make SQLite choose the far less selective index on that column.
    annotations = session.scalars(query.order_by(Annotation.id))
    return [annotation for annotation in annotations if annotation.task is task]


def list_labelled_frames(
    session: Session, task: Task, series_id: str | None = None
) -> list[tuple[Frame, Regions]]:
    """Return each frame that has a consensus, with its regions. Training and exports use these.

    Args:
        series_id: If given, only frames of this series are returned.
    """
    query = (
        select(Frame, Annotation.regions)
        .join(Consensus, Consensus.frame_id == Frame.id)
        .join(Annotation, Annotation.id == Consensus.annotation_id)
        .where(Consensus.task == task)
        .order_by(Consensus.frame_id)
    )
    if series_id:
        query = query.where(Frame.series_id == series_id)
    return [(frame, tuple(regions.values())) for frame, regions in session.execute(query)]


def list_withheld_annotations(session: Session, task: Task) -> list[WithheldAnnotation]:
    """Return the annotations because of which frames of `task` are withheld, by frame id."""
    columns = Annotation.reader, Annotation.withheld_reasons, QueueItem.ls_task_id
    query = (
        select(Frame.id, Frame.name, *columns)
        .select_from(Annotation)
        .join(Frame, Frame.id == Annotation.frame_id)
        .join(Consensus, (Consensus.frame_id == Frame.id) & (Consensus.task == task))
        .outerjoin(QueueItem, QueueItem.id == Annotation.queue_item_id)
        .where(Annotation.task == task, IS_ACTIVE, ~IS_USABLE, Consensus.is_withheld)
        .order_by(Frame.id, Annotation.id)
    )
    return [
        WithheldAnnotation(frame_id, frame_name, reader, reasons or [], ls_task_id)
        for frame_id, frame_name, reader, reasons, ls_task_id in session.execute(query)
    ]


def get_latest_per_reader(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Return each reader's latest annotation, ignoring adjudications."""
    latest_by_reader = {
        annotation.reader: annotation
        for annotation in _sort_by_time(annotations)
        if not annotation.is_adjudication
    }
    return list(latest_by_reader.values())


def get_decisive_annotations(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Return the annotations that must agree for a frame to be labelled.

    After an adjudication, that is only the last adjudicator's latest one. Otherwise it is each
    reader's latest one.
    """
    by_time = _sort_by_time(annotations)
    if adjudicators := [annotation.reader for annotation in by_time if annotation.is_adjudication]:
        return [annotation for annotation in by_time if annotation.reader == adjudicators[-1]][-1:]
    return get_latest_per_reader(annotations)


def select_consensus(
    task: Task, frame: Frame, annotations: Sequence[Annotation]
) -> Annotation | None:
    """Return the annotation that labels `frame`, or None if the decisive annotations disagree.

    Among annotations that agree, it is the latest correction, or else the first one submitted.
    """
    decisive = _sort_by_time(get_decisive_annotations(annotations))
    pairs = combinations(map(get_regions, decisive), 2)
    if not all(is_in_agreement(task, first, second, frame.size_hw) for first, second in pairs):
        return None
    count_by_reader = Counter(annotation.reader for annotation in annotations)
    corrections = [
        annotation
        for annotation in decisive
        if annotation.was_edited
        or annotation.revision > 1
        or count_by_reader[annotation.reader] > 1
    ]
    return corrections[-1] if corrections else decisive[0]


def update_consensus(session: Session, task: Task, frame: Frame) -> None:
    """Recompute the frame's `Consensus` row. A frame without active annotations has none.

    A reader who marked only other frames of the cine abstains, unless another reader calls this
    frame a negative. That is a disagreement, which withholds it.
    """
    session.execute(delete(Consensus).filter_by(task=task, frame_id=frame.id))
    annotations = list_active_annotations(session, task, frame.id)
    decisive = get_decisive_annotations(annotations)
    abstainers = {
        annotation.reader
        for annotation in decisive
        if annotation.withheld_reasons == [MARKED_ELSEWHERE_REASON]
    }
    if len(abstainers) == len(decisive):
        return
    if abstainers and any(filter_positives(get_regions(annotation)) for annotation in decisive):
        annotations = [each for each in annotations if each.reader not in abstainers]
        decisive = get_decisive_annotations(annotations)
    is_withheld = any(annotation.withheld_reasons for annotation in decisive)
    selected = None if is_withheld else select_consensus(task, frame, annotations)
    session.add(
        Consensus(
            task=task,
            frame_id=frame.id,
            annotation_id=selected.id if selected else None,
            is_positive=bool(selected and filter_positives(get_regions(selected))),
            is_withheld=is_withheld,
        )
    )


def _sort_by_time(annotations: Iterable[Annotation]) -> list[Annotation]:
    return sorted(annotations, key=lambda annotation: (annotation.annotated_at, annotation.id))
