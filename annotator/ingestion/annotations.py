"""Stores a label file's regions as a new annotation, a revision or a second reader's."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter

from sqlalchemy.orm import Session

from annotator.formats.base.label_names import get_class_name
from annotator.ingestion.result import IngestionCounts
from annotator.prediction.suggester import add_measurement
from annotator.store.queries.annotations import (
    IMPORT_SOURCE_PREFIX,
    IMPORTED_READER,
    get_latest_per_reader,
    get_regions,
    list_active_annotations,
    record_annotation,
)
from annotator.store.queries.imports import ImportLog, find_annotation_by_label_key, list_disputes
from annotator.store.tables import Annotation, Frame
from annotator.workspace import WorkspaceContext
from learners.regions import Regions
from learners.shapes import Image
from learners.tasks import Task

_UNNAMED_READER = re.compile(rf"{IMPORTED_READER}(-\d+)?")


class LabelImporter:
    """Imports labels so that each reader has one active imported annotation per frame and task.

    Without `reader`, a label file revises the annotation that it made before, or else the first
    unnamed reader's. Two label files that disagree within one `add` are two unnamed readers.
    The public counts cover the annotations of this `add`, whether new or already stored.
    """

    def __init__(
        self,
        workspace: WorkspaceContext,
        session: Session,
        log: ImportLog | None,
        reader: str | None,
        counts: IngestionCounts,
    ) -> None:
        self._workspace = workspace
        self._session = session
        self._log = log
        self._reader = reader
        self._counts = counts
        self._confirmed_ids: set[int] = set()
        self._frame_ids: defaultdict[Task, set[int]] = defaultdict(set)
        self.task_counts: Counter[Task] = Counter()
        self.class_counts: Counter[str] = Counter()
        self.negative_count = 0

    def import_regions(
        self, frame: Frame, image: Image, task: Task, regions: Regions, label_path: str
    ) -> None:
        """Store `regions` as an annotation of `frame`, unless they repeat the previous import.

        Args:
            image: The frame's pixels, on which stenoses are measured.
            label_path: A text that identifies the label file and the frame in it.
        """
        label_key = self._workspace.pseudonymize("label file", label_path)
        active = list_active_annotations(self._session, task, frame.id)
        imported = get_latest_per_reader(list(filter(is_imported, active)))
        previous = self._find_previous(imported, regions, label_key)
        if previous and _has_regions(previous, regions):
            self.confirm_annotation(previous, label_key)
            return
        if previous:
            self._counts.replaced_annotations += 1
            reader, source = previous.reader, previous.source
        else:
            reader = self._reader or _generate_reader_name(imported)
            reader_key = self._workspace.pseudonymize("reader", reader)
            source = f"{IMPORT_SOURCE_PREFIX}{task}/{frame.key}/{reader_key}"
        annotation = Annotation(task=task, frame_id=frame.id, source=source, reader=reader)
        annotation.regions = {
            f"i{index}": add_measurement(image, replace(region, score=None))
            for index, region in enumerate(regions)
        }
        self.add_annotation(annotation, label_key)

    def add_annotation(self, annotation: Annotation, label_key: str | None = None) -> None:
        """Store a new annotation or revision as part of this import."""
        record_annotation(self._session, annotation)
        self._counts.new_annotations += 1
        self.confirm_annotation(annotation, label_key)

    def confirm_annotation(self, annotation: Annotation, label_key: str | None = None) -> None:
        """Mark a stored annotation as supplied by this import too."""
        if annotation.id not in self._confirmed_ids:
            self.task_counts[annotation.task] += 1
            self.class_counts.update(map(get_class_name, get_regions(annotation)))
            self.negative_count += not annotation.regions
        self._confirmed_ids.add(annotation.id)
        self._frame_ids[annotation.task].add(annotation.frame_id)
        if self._log:
            self._log.add_annotation(annotation, label_key)

    def get_frame_ids(self) -> set[int]:
        """Return the ids of the frames that this import has labelled so far."""
        return set().union(*self._frame_ids.values())

    def count_disputes(self) -> int:
        """Count the frames labelled by this import on which readers now disagree."""
        disputes = list_disputes(self._session)
        return len({frame_id for task, frame_id in disputes if frame_id in self._frame_ids[task]})

    def _find_previous(
        self, imported: Sequence[Annotation], regions: Regions, label_key: str
    ) -> Annotation | None:
        """Return the annotation that `regions` repeat or revise."""
        if self._reader:
            name = self._reader.casefold()
            return next((item for item in imported if item.reader.casefold() == name), None)
        unconfirmed = [item for item in imported if item.id not in self._confirmed_ids]
        return (
            find_annotation_by_label_key(self._session, unconfirmed, label_key)
            or next((item for item in imported if _has_regions(item, regions)), None)
            or next((item for item in unconfirmed if _UNNAMED_READER.fullmatch(item.reader)), None)
        )


def is_imported(annotation: Annotation) -> bool:
    """Return whether `annotation` came from a label file, and not from Label Studio."""
    return annotation.source.startswith(IMPORT_SOURCE_PREFIX)


def _has_regions(annotation: Annotation, regions: Regions) -> bool:
    """Compare what a reader states, but not scores or measurements."""
    get_content = attrgetter("label", "shape", "grade", "reader_percent", "is_stent", "attributes")
    return list(map(get_content, get_regions(annotation))) == list(map(get_content, regions))


def _generate_reader_name(imported: Sequence[Annotation]) -> str:
    used_names = {annotation.reader for annotation in imported}
    names = (IMPORTED_READER + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(name for name in names if name not in used_names)
