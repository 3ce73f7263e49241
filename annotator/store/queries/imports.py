"""Recording which import supplied each frame and annotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from annotator.store.queries.annotations import IS_DISPUTED
from annotator.store.tables import (
    Annotation,
    Consensus,
    Import,
    ImportedAnnotation,
    ImportedFrame,
)
from learners.errors import UserError
from learners.tasks import Task


@dataclass(frozen=True)
class ImportStatus:
    """An import as `annotator status` lists it. `frames` is the number of frames it supplied."""

    id: int
    added_at: datetime
    description: str
    frames: int


class ImportLog:
    """Appends to the import with `key`, which is created with its first frame."""

    def __init__(self, session: Session, key: str, description: str) -> None:
        self._session = session
        self._key = key
        self._description = description
        self.import_id = session.scalar(select(Import.id).filter_by(key=key))
        frame_ids = select(ImportedFrame.frame_id).filter_by(import_id=self.import_id)
        self._frame_ids = set(session.scalars(frame_ids))

    def add_frame(self, frame_id: int) -> None:
        """Record that the import supplied this frame. Repeating it has no effect."""
        if self.import_id is None:
            row = Import(key=self._key, description=self._description)
            self._session.add(row)
            self._session.flush()
            self.import_id = row.id
        if frame_id not in self._frame_ids:
            self._frame_ids.add(frame_id)
            self._session.add(ImportedFrame(import_id=self.import_id, frame_id=frame_id))

    def add_annotation(self, annotation: Annotation, label_key: str | None = None) -> None:
        """Record that the import supplied `annotation` and its frame."""
        self.add_frame(annotation.frame_id)
        self._session.merge(
            ImportedAnnotation(
                import_id=self.import_id, annotation_id=annotation.id, label_key=label_key
            )
        )


def find_annotation_by_label_key(
    session: Session, annotations: Sequence[Annotation], label_key: str
) -> Annotation | None:
    """Return the one of `annotations` that came from the label file with `label_key`."""
    if not annotations:
        return None
    by_id = {annotation.id: annotation for annotation in annotations}
    query = select(ImportedAnnotation.annotation_id).where(
        ImportedAnnotation.annotation_id.in_(by_id), ImportedAnnotation.label_key == label_key
    )
    annotation_id = session.scalar(query.limit(1))
    return by_id[annotation_id] if annotation_id else None


def list_frame_ids(session: Session, import_id: int) -> set[int]:
    """Return the ids of the frames that an import supplied.

    Raises:
        UserError: There is no import with `import_id`.
    """
    # Compared in Python, because a user's number may overflow the database's integer type.
    if import_id not in session.scalars(select(Import.id)).all():
        raise UserError(f"there is no import {import_id}; `annotator status` lists them")
    return set(session.scalars(select(ImportedFrame.frame_id).filter_by(import_id=import_id)))


def list_disputes(session: Session) -> list[tuple[Task, int]]:
    """Return the task and frame id of each dispute."""
    query = select(Consensus.task, Consensus.frame_id).where(IS_DISPUTED)
    return [(task, frame_id) for task, frame_id in session.execute(query)]


def list_imports(session: Session) -> list[ImportStatus]:
    """Return every import that has a frame, oldest first."""
    query = select(Import.id, Import.added_at, Import.description, func.count())
    rows = session.execute(query.join(ImportedFrame).group_by(Import.id).order_by(Import.id))
    return [ImportStatus(*row) for row in rows]
