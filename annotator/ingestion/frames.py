"""Stores 2D frames in a workspace: only pixels, acquisition values and keyed hashes."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from sqlalchemy.orm import Session

from annotator.formats.base.attributions import find_attribution
from annotator.imaging.cine_storage import write_cine
from annotator.imaging.discovery.scan import UNDETECTED_TEXT_MESSAGE
from annotator.imaging.display_names import replace_unprintable
from annotator.imaging.records import Acquisition, DecodedSeries, LabelledFrame
from annotator.imaging.text.blanking import TextMask, blank_text, find_text
from annotator.ingestion.annotations import LabelImporter
from annotator.ingestion.options import AddOptions, FileOrigin
from annotator.ingestion.origins.file_names import get_stem, is_safe_stem
from annotator.ingestion.result import IngestionCounts
from annotator.ingestion.study_time import shift_study_time
from annotator.store.queries.frames import (
    find_frames_by_source,
    find_series,
    insert_frames,
    insert_series,
    link_near_duplicates,
    list_perceptual_hashes,
    list_series_frames,
)
from annotator.store.queries.identifiers import (
    Identifiers,
    add_identifiers,
    has_identifier,
    set_patient,
)
from annotator.store.queries.imports import ImportLog
from annotator.store.queries.redaction import find_frame_by_pixel_key
from annotator.store.queries.splits import SplitAssigner
from annotator.store.tables import Frame, IdentifierKind, Series
from annotator.workspace import Pseudonymizer, WorkspaceContext
from learners.angiography.cine.key_frames import select_key_frames
from learners.curation.perceptual_hash import PerceptualHashIndex, compute_perceptual_hash
from learners.errors import UserError
from learners.regions import Regions, derive_vessel_labels
from learners.shapes import Image, get_size_hw
from learners.tasks import Task

# A few links are enough to group many copies, and keep the table linear.
MAX_NEAR_DUPLICATE_LINKS = 8


class FrameIngester:
    """Adds frames to a workspace, with their series, identifiers, split and annotations.

    An `add_` method without `origin` uses only what the record itself states. The caller commits.

    Attributes:
        frame_ids: The frames that were added, or that were supplied again.
    """

    def __init__(
        self,
        workspace: WorkspaceContext,
        session: Session,
        options: AddOptions = AddOptions(),  # noqa: B008 (frozen)
        log: ImportLog | None = None,
    ) -> None:
        self.workspace = workspace
        self.session = session
        self.options = options
        self._log = log
        self.counts = IngestionCounts()
        self.frame_ids: set[int] = set()
        self.splits = SplitAssigner(session)
        self.labels = LabelImporter(workspace, session, log, options.reader, self.counts)
        self._hash_index = PerceptualHashIndex()
        for frame_id, perceptual_hash in list_perceptual_hashes(session):
            self._hash_index.add(frame_id, perceptual_hash)

    def add_series(
        self,
        decoded: DecodedSeries,
        attribution: str | None = None,
        origin: FileOrigin | None = None,
    ) -> None:
        """Add a still, or a cine's key frames."""
        origin = origin or FileOrigin.from_series(decoded)
        series_id = self.workspace.pseudonymize("series", decoded.identity)
        if existing_frames := list_series_frames(self.session, series_id):
            self.update_frames(existing_frames, series_id, origin)
            _update_acquisition(existing_frames[0], decoded)
            self.counts.existing += 1
            return
        is_cine = len(decoded.frames) > 1
        images = {index: decoded.frames[index] for index in select_key_frames(decoded.frames)}
        keys = {index: compute_frame_key(self.workspace, image) for index, image in images.items()}
        is_new = not all(map(self.find_frame, keys.values()))
        text_mask = self._store_blanked_cine(decoded, series_id) if is_new else None
        stem = origin.file_stem or get_stem(decoded.name)
        attribution = attribution or find_attribution(stem)
        if not (decoded.is_still_image_file or self.options.keep_names):
            stem = ""
        name = self._select_name(stem, get_short_name(series_id))
        for index, image in images.items():
            if self._update_duplicate(keys[index], series_id, origin):
                continue
            series = self.get_or_create_series(series_id, origin, decoded.acquisition, attribution)
            series.frame_count = len(decoded.frames)
            frame_name = f"{name}-{index:03}" if is_cine else name
            frame = self._add_frame(
                image, keys[index], frame_name, series, index, origin, text_mask
            )
            # Text that the header declares and the detector missed is still in the pixels.
            frame.is_deidentified = frame.blanked_key is not None or not decoded.declares_text

    def add_still(self, image: Image, name: str) -> Frame:
        """Add `image` under `name` with no known origin, and return its new or existing frame."""
        key = compute_frame_key(self.workspace, image)
        series_id = self.workspace.pseudonymize("series", key)
        if existing_frame := self._update_duplicate(key, series_id, FileOrigin()):
            return existing_frame
        series = self.get_or_create_series(series_id, FileOrigin(), Acquisition(), None)
        return self._add_frame(image, key, name, series, 0, FileOrigin())

    def add_labelled_frame(
        self, labelled: LabelledFrame, origin: FileOrigin | None = None, label_path: str = ""
    ) -> None:
        """Add a frame of a data set, and import its labels unless a model made them.

        Args:
            label_path: A text that identifies the file that the labels were read from.
        """
        labelled = self._select_stored_orientation(labelled)
        image = labelled.load()
        if get_size_hw(image) != labelled.size_hw:
            raise UserError(
                f"the image's height and width are {get_size_hw(image)}, "
                f"but the labels are for {labelled.size_hw}"
            )
        labels: Mapping[Task, Regions] = {}
        if not labelled.model_labelled:
            labels = derive_vessel_labels(labelled.labels, labelled.size_hw)
        origin = origin or get_stated_origin(labelled, has_split=bool(labels))
        key = compute_frame_key(self.workspace, image)
        series_id = self.workspace.pseudonymize("series", origin.series or key)
        frame = self._update_duplicate(key, series_id, origin)
        if frame is None:
            series = self.get_or_create_series(
                series_id, origin, labelled.acquisition, labelled.attribution
            )
            name = self._select_name(get_stem(labelled.name), get_short_name(key))
            frame = self._add_frame(image, key, name, series, 0, origin)
        attribution = labelled.attribution or find_attribution(get_stem(labelled.name))
        frame.series.attribution = frame.series.attribution or attribution
        self.counts.model_labelled_frames += labelled.model_labelled
        for task, regions in labels.items():
            self.labels.import_regions(frame, image, task, regions, f"{label_path}/{labelled.name}")

    def find_frame(self, key: str) -> Frame | None:
        """Return the frame whose original or blanked pixels have `key`, or None."""
        return find_frame_by_pixel_key(self.session, key)

    def get_or_create_series(
        self, series_id: str, origin: FileOrigin, acquisition: Acquisition, attribution: str | None
    ) -> Series:
        """Return the series `series_id`, updated by `origin`. A new one gets the other values."""
        series = find_series(self.session, series_id)
        if series is None:
            series = Series(id=series_id, attribution=attribution, **asdict(acquisition))
            insert_series(self.session, series)
        update_series_origin(self.workspace, self.session, series, origin)
        return series

    def update_frames(self, frames: Sequence[Frame], series_id: str, origin: FileOrigin) -> None:
        """Apply what a repeated file says about its existing `frames`, all of one series."""
        identifiers = hash_identifiers(self.workspace, origin, series_id)
        update_series_origin(self.workspace, self.session, frames[0].series, origin)
        # Applying a declaration a second time would undo `resplit`.
        is_repeat = origin.split and has_identifier(self.session, frames[0].id, origin.split.value)
        self.splits.update_split_group(frames, identifiers, None if is_repeat else origin.split)
        patient_id = identifiers.get(IdentifierKind.PATIENT)
        if origin.overrides_patient and frames[0].series.patient_id != patient_id:
            self.counts.kept_patient_frames += len(frames)
        if origin.split not in (None, frames[0].split):
            self.counts.kept_split_frames += len(frames)
        self.register_frames(frames, identifiers, is_new=False)

    def register_frames(
        self, frames: Sequence[Frame], identifiers: Identifiers, *, is_new: bool
    ) -> None:
        """Record the identifiers and the import of `frames`, which must have been flushed."""
        for frame in frames:
            add_identifiers(self.session, frame.id, identifiers, is_new_frame=is_new)
            self.frame_ids.add(frame.id)
            if self._log:
                self._log.add_frame(frame.id)
        if is_new:
            self.counts.new_frames += len(frames)

    def _select_stored_orientation(self, labelled: LabelledFrame) -> LabelledFrame:
        """Undo the EXIF orientation if the workspace holds the frame without it, as 0.3.0 did."""
        stored = labelled.as_stored
        if stored and self.find_frame(compute_frame_key(self.workspace, stored.load())):
            return replace(labelled, load=stored.load, size_hw=stored.size_hw, labels=stored.labels)
        return labelled

    def _update_duplicate(self, key: str, series_id: str, origin: FileOrigin) -> Frame | None:
        """Return the existing frame with `key`, updated by `origin`, if there is one."""
        if frame := self.find_frame(key):
            self.update_frames([frame], series_id, origin)
            self.counts.existing += 1
        return frame

    def _store_blanked_cine(self, decoded: DecodedSeries, series_id: str) -> TextMask:
        """Return the text on all frames of `decoded`, and store them blanked if it is a cine."""
        text_mask = find_text(decoded.frames)
        if decoded.must_contain_text and not text_mask.any():
            raise UserError(UNDETECTED_TEXT_MESSAGE)
        if len(decoded.frames) > 1 and not self.options.is_dry_run:
            blanked = [blank_text(image, text_mask) for image in decoded.frames]
            write_cine(blanked, self.workspace.get_cine_path(series_id))
        return text_mask

    def _store_blanked_image(self, frame: Frame, image: Image, text_mask: TextMask) -> None:
        """Write `image` without text. `frame.key` stays the original's, to recognise its file."""
        blanked = blank_text(image, text_mask)
        frame.is_deidentified = True
        if text_mask.any():
            frame.blanked_key = compute_frame_key(self.workspace, blanked)
            self.counts.blanked_frames += 1
        if not self.options.is_dry_run:
            self.workspace.write_image(frame.key, blanked)

    def _add_frame(
        self,
        image: Image,
        key: str,
        name: str,
        series: Series,
        frame_index: int,
        origin: FileOrigin,
        text_mask: TextMask | None = None,
    ) -> Frame:
        """Store a new frame. Without the series' `text_mask`, `image` is scanned for text."""
        perceptual_hash = compute_perceptual_hash(image)
        identifiers = hash_identifiers(self.workspace, origin, series.id)
        frame = Frame(key=key, name=name, frame_index=frame_index, series=series)
        frame.perceptual_hash = perceptual_hash
        frame.height, frame.width = get_size_hw(image)
        frame.sort_key = random.Random(key).random()
        if text_mask is None:
            text_mask = find_text([image])
        self._store_blanked_image(frame, image, text_mask)
        similar_ids = self._hash_index.find_similar(perceptual_hash)
        # Seeded by the pixels alone, so that a dry run without a workspace samples the same split.
        random_value = random.Random(perceptual_hash).random()
        group = self.splits.assign_split_group(identifiers, similar_ids, origin.split, random_value)
        frame.split_group, frame.split = group, group.split
        insert_frames(self.session, [frame])
        link_near_duplicates(self.session, frame.id, similar_ids[:MAX_NEAR_DUPLICATE_LINKS])
        self._hash_index.add(frame.id, perceptual_hash)
        self.register_frames([frame], identifiers, is_new=True)
        return frame

    def _select_name(self, stem: str, pseudonym: str) -> str:
        if self.options.keep_names or is_safe_stem(stem):
            return replace_unprintable(stem)
        self.counts.renamed_files += bool(stem)
        return pseudonym


def _update_acquisition(frame: Frame, decoded: DecodedSeries) -> None:
    """Correct the millimetres and angles that 0.3.0 stored, unless it stored another pixel grid."""
    fields = asdict(decoded.acquisition)
    is_outdated = any(getattr(frame.series, name) != value for name, value in fields.items())
    if is_outdated and get_size_hw(decoded.frames[0]) == frame.size_hw:
        for name, value in fields.items():
            setattr(frame.series, name, value)


def get_stated_origin(frame: LabelledFrame, *, has_split: bool) -> FileOrigin:
    """Return what a data set says about `frame`, without its split unless `has_split`."""
    split = frame.split if has_split else None
    return FileOrigin(
        frame.patient, frame.study, frame.series, site=frame.site, view=frame.view, split=split
    )


def hash_identifiers(workspace: Pseudonymizer, origin: FileOrigin, series_id: str) -> Identifiers:
    """Return the keyed hashes of the identifiers in `origin`, its split and `series_id`.

    A study id is hashed with its patient, since it need only be unique within that patient.
    """
    raw_values = {
        IdentifierKind.PATIENT: origin.patient,
        IdentifierKind.STUDY: origin.study and f"{origin.patient or ''}/{origin.study}",
        IdentifierKind.NAME_GROUP: origin.name_group,
        IdentifierKind.FILE: origin.file_stem and origin.file_stem.casefold(),
    }
    hashed = {kind: workspace.pseudonymize(kind, raw) for kind, raw in raw_values.items() if raw}
    if origin.split:
        hashed[IdentifierKind.DECLARED_SPLIT] = origin.split.value
    return hashed | {IdentifierKind.SERIES: series_id}


def update_series_origin(
    workspace: WorkspaceContext,
    session: Session,
    series: Series,
    origin: FileOrigin,
    *,
    overwrite: bool = False,
) -> None:
    """Store the site and view, and the patient and study if they are unknown or `overwrite`."""
    identifiers = hash_identifiers(workspace, origin, series.id)
    if origin.patient and (overwrite or series.patient_id is None):
        set_patient(session, series, identifiers[IdentifierKind.PATIENT])
    if origin.study and (overwrite or series.study_id is None):
        series.study_id = identifiers[IdentifierKind.STUDY]
    if origin.study_time and series.study_id == identifiers.get(IdentifierKind.STUDY, ""):
        series.shifted_study_day = shift_study_time(origin, workspace.pseudonymize)
    series.site, series.view = origin.site or series.site, origin.view or series.view


def has_pseudonym(frame: Frame) -> bool:
    """Return whether the name of `frame` comes from a keyed hash, not from its file's name."""
    return frame.name.startswith((get_short_name(frame.series_id), get_short_name(frame.key)))


def get_short_name(series_id: str) -> str:
    """Return the prefix of a series id or frame key that is used as a frame's pseudonym."""
    return series_id[:10]


def compute_frame_key(workspace: WorkspaceContext, image: Image) -> str:
    """Return the keyed hash of the shape and pixels of `image`, which is stored as `Frame.key`."""
    return workspace.pseudonymize("pixels", repr(image.shape).encode() + image.tobytes())


def find_source_frames(
    workspace: WorkspaceContext, identity: str, first_image: Image | None
) -> list[Frame]:
    """Return the frames that came from an original file, which needs the workspace's key.

    Args:
        identity: The `identity` of the file's series.
        first_image: The file's first frame, to find the same pixels from another file too.
    """
    series_id = workspace.pseudonymize("series", identity)
    pixel_key = None if first_image is None else compute_frame_key(workspace, first_image)
    with workspace.sessions() as session:
        return find_frames_by_source(session, series_id, pixel_key)
