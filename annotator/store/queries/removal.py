"""Deleting frames and imported annotations, with every row that refers to them."""

from collections.abc import Collection, Sequence

from sqlalchemy import Engine, delete, exists, func, select, update
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import IMPORT_SOURCE_PREFIX, IS_ACTIVE, update_consensus
from annotator.store.queries.batching import batch_parameters
from annotator.store.queries.ls_tasks import schedule_task_deletion
from annotator.store.tables import (
    AcquisitionScore,
    Annotation,
    Consensus,
    Frame,
    FrameIdentifier,
    Import,
    ImportedAnnotation,
    ImportedFrame,
    NearDuplicate,
    Patient,
    QueueItem,
    Round,
    Series,
    ServedPrediction,
)

# In deletion order: a table comes before those that its foreign keys refer to.
_FRAME_ID_COLUMNS = (
    Consensus.frame_id,
    Annotation.frame_id,
    QueueItem.frame_id,
    ServedPrediction.frame_id,
    AcquisitionScore.frame_id,
    NearDuplicate.earlier_id,
    NearDuplicate.later_id,
    FrameIdentifier.frame_id,
    ImportedFrame.frame_id,
    Frame.id,
)


def list_exclusive_frame_ids(session: Session, import_ids: Collection[int]) -> set[int]:
    """Return the ids of the frames that these imports supplied and no other import did."""
    supplied = select(ImportedFrame.frame_id)
    is_selected = ImportedFrame.import_id.in_(import_ids)
    return set(session.scalars(supplied.where(is_selected).except_(supplied.where(~is_selected))))


def list_exclusive_annotations(
    session: Session, import_ids: Collection[int]
) -> Sequence[Annotation]:
    """Return the annotations that these imports supplied and no other import did."""
    supplied = select(ImportedAnnotation.annotation_id)
    is_selected = ImportedAnnotation.import_id.in_(import_ids)
    annotation_ids = supplied.where(is_selected).except_(supplied.where(~is_selected))
    return session.scalars(select(Annotation).where(Annotation.id.in_(annotation_ids))).all()


def count_active_annotations(session: Session, frame_ids: Collection[int]) -> tuple[int, int]:
    """Return the number of these frames' annotations, and how many came from Label Studio."""
    query = select(Annotation.source).where(IS_ACTIVE)
    sources = [
        source
        for batch in batch_parameters(frame_ids)
        for source in session.scalars(query.where(Annotation.frame_id.in_(batch)))
    ]
    return len(sources), sum(not source.startswith(IMPORT_SOURCE_PREFIX) for source in sources)


def delete_annotations(session: Session, annotations: Sequence[Annotation]) -> None:
    """Delete imported annotations. The revision that each had replaced becomes current again."""
    for annotation in annotations:
        task, source, frame = annotation.task, annotation.source, annotation.frame
        session.execute(delete(Consensus).filter_by(task=task, frame_id=frame.id))
        session.execute(delete(ImportedAnnotation).filter_by(annotation_id=annotation.id))
        session.execute(delete(Annotation).filter_by(id=annotation.id))
        revisions = select(Annotation).filter_by(source=source).order_by(Annotation.revision.desc())
        if latest := session.scalar(revisions.limit(1)):
            latest.is_current = True
        update_consensus(session, task, frame)


def delete_frames(session: Session, frames: Sequence[Frame]) -> None:
    """Delete `frames` and schedule the deletion of their Label Studio tasks."""
    schedule_task_deletion(session, frames)
    for frame_ids in batch_parameters(frame.id for frame in frames):
        annotation_ids = select(Annotation.id).where(Annotation.frame_id.in_(frame_ids))
        session.execute(
            delete(ImportedAnnotation).where(ImportedAnnotation.annotation_id.in_(annotation_ids))
        )
        for column in _FRAME_ID_COLUMNS:
            session.execute(delete(column.class_).where(column.in_(frame_ids)))


def delete_imports(session: Session, import_ids: Collection[int]) -> None:
    """Delete the records of which frames and annotations these imports supplied."""
    for table in (ImportedAnnotation, ImportedFrame):
        session.execute(delete(table).where(table.import_id.in_(import_ids)))


def delete_unreferenced_rows(session: Session) -> None:
    """Delete the series, patients and imports that have no frame left."""
    session.execute(delete(Series).where(~exists().where(Frame.series_id == Series.id)))
    session.execute(delete(Patient).where(~exists().where(Series.patient_id == Patient.id)))
    session.execute(delete(Import).where(~exists().where(ImportedFrame.import_id == Import.id)))
    # SQLite reuses the highest ids, and annotations that get them must still count as new.
    last_id = session.scalar(select(func.max(Annotation.id))) or 0
    session.execute(
        update(Round).where(Round.last_annotation_id > last_id).values(last_annotation_id=last_id)
    )


def erase_deleted_rows(engine: Engine) -> None:
    """Rewrite a SQLite file, whose free pages and write-ahead log still hold deleted values."""
    if engine.name == "sqlite":
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
