"""Stores a mask's slices as annotations: new ones, corrections, or those of a second reader."""

from collections.abc import Sequence

import numpy as np

from annotator.imaging.volumes.records import VolumeMask
from annotator.ingestion.annotations import is_imported
from annotator.ingestion.frames import FrameIngester
from annotator.store.queries.annotations import (
    IMPORT_SOURCE_PREFIX,
    IMPORTED_READER,
    copy_annotation,
    get_regions,
    record_annotation,
)
from annotator.store.queries.structures import add_structures
from annotator.store.queries.volumes import list_annotation_history
from annotator.store.tables import Annotation, Frame
from learners.ct.slices import convert_label_map_to_regions, convert_regions_to_label_map
from learners.regions import Regions


def import_mask(
    ingester: FrameIngester, slices: Sequence[Frame], mask: VolumeMask, *, has_image: bool
) -> None:
    """Store each labelled slice of `mask` as an annotation, unless a model made the mask.

    Args:
        slices: The volume's frames, in slice order.
        has_image: Whether the mask was added together with its volume.
    """
    if mask.model_labelled:
        ingester.counts.model_labelled_frames += len(slices)
        return
    if mask.task.spec.has_user_labels:
        add_structures(ingester.session, mask.labels)
    importer = _SliceImporter(ingester, mask, has_image)
    for index, regions in convert_label_map_to_regions(mask.classes, mask.labels).items():
        importer.import_slice(slices[index], regions)


class _SliceImporter:
    """Imports the slices of one mask, and decides whose annotation each one is.

    An annotation's source is its `--reader` or else its file, so adding either again revises it.
    Without `--reader`, a changed slice is a correction and is stored as an adjudication. But two
    masks that differ within one `add` are two readers, unless exactly one came without its image,
    as corrections do.
    """

    def __init__(self, ingester: FrameIngester, mask: VolumeMask, has_image: bool) -> None:
        self._ingester = ingester
        self._task = mask.task
        self._reader = ingester.options.reader
        self._labelled_frame_ids = ingester.labels.get_frame_ids()
        # The kind is stored in the source, and is also the prefix of the author's keyed hash.
        if self._reader:
            self._kind, author = "reader", self._reader.casefold()
        else:
            self._kind = "pair" if has_image else "mask"
            author = ascii(str(mask.file.resolve() if mask.file else mask.name))
        self._source_suffix = f"{self._kind}/{ingester.workspace.pseudonymize(self._kind, author)}"

    def import_slice(self, frame: Frame, regions: Regions) -> None:
        source = f"{IMPORT_SOURCE_PREFIX}{self._task}/{frame.key}/{self._source_suffix}"
        history = list_annotation_history(self._ingester.session, self._task, frame.id)
        active = [annotation for annotation in history if annotation.is_current]
        previous = next((annotation for annotation in active if annotation.source == source), None)
        for candidate in self._list_repeat_candidates(history, previous):
            if _has_same_pixels(get_regions(candidate), regions, frame):
                if candidate.is_current and is_imported(candidate):
                    self._ingester.labels.confirm_annotation(candidate)
                return
        annotation = Annotation(task=self._task, frame_id=frame.id, source=source)
        annotation.regions = {f"i{index}": region for index, region in enumerate(regions)}
        annotation.reader, annotation.is_adjudication = self._assign_reader(frame, active, previous)
        if previous or annotation.is_adjudication:
            self._ingester.counts.replaced_annotations += 1
        self._ingester.labels.add_annotation(annotation)

    def _list_repeat_candidates(
        self, history: Sequence[Annotation], previous: Annotation | None
    ) -> Sequence[Annotation]:
        """Return the annotations that make an identical slice redundant, newest first."""
        if previous:
            return [previous]
        # A new file that repeats any earlier annotation is a stale copy, not a correction.
        return [] if self._reader else history[::-1]

    def _assign_reader(
        self, frame: Frame, active: Sequence[Annotation], previous: Annotation | None
    ) -> tuple[str, bool]:
        """Return the new annotation's reader, and whether it is an adjudication.

        For a second reader's mask, the imported adjudications become ordinary annotations.
        """
        if self._reader:
            return previous.reader if previous else self._reader, False
        imported = list(filter(is_imported, active))
        readers = {annotation.reader for annotation in imported}
        unnamed_count = sum(reader.startswith(IMPORTED_READER) for reader in readers)
        if previous:
            is_correction = len(active) > 1 and unnamed_count == 1
            return previous.reader, previous.is_adjudication or is_correction
        is_second_mask = frame.id in self._labelled_frame_ids and any(
            ("/mask/" in annotation.source) == (self._kind == "mask") for annotation in imported
        )
        if not is_second_mask:
            return IMPORTED_READER, bool(active)
        for annotation in imported:
            if annotation.is_adjudication:
                revision = copy_annotation(annotation, is_adjudication=False)
                record_annotation(self._ingester.session, revision)
        return f"{IMPORTED_READER}-{unnamed_count + 1}", False


def _has_same_pixels(first: Regions, second: Regions, frame: Frame) -> bool:
    labels = sorted({region.label for region in (*first, *second)})
    classes = convert_regions_to_label_map({0: first, 1: second}, labels, (2, *frame.size_hw))
    return np.array_equal(*classes)
