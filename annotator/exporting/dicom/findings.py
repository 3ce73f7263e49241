"""Matches an original instance to a workspace's frames, and collects the findings on them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.imaging.records import DecodedSeries, Split
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.ingestion.frames import compute_frame_key
from annotator.prediction.model_lookup import find_model_directory
from annotator.prediction.series import find_lesions
from annotator.prediction.suggester import load_suggester
from annotator.store.queries.frame_consensus import get_consensus_annotations
from annotator.store.queries.frames import list_series_frames
from annotator.store.queries.redaction import find_frame_by_pixel_key
from annotator.store.tables import Annotation, Frame, Outcome
from annotator.workspace import WorkspaceContext
from learners.regions import Author, Region
from learners.shapes import SizeHW, get_size_hw
from learners.tasks import Task


class Omission(StrEnum):
    """Why an original instance has no results."""

    UNKNOWN = "not in this workspace"
    UNRESOLVED = "disputed or withheld"
    UNREAD = "unread"
    HELD_OUT = "unread and held out for blind reading"


@dataclass(frozen=True, eq=False)
class Finding:
    """One region on a frame, or the statement that there is none.

    Attributes:
        frame_index: None for a statement about the whole instance.
        size_hw: The size of the frame that `region` was drawn on, whose pixels are square.
        mm_per_px: That frame's pixel size at the patient, if it is calibrated.
        reader: Who read the frame. None for a model's finding.
        is_from_suggestion: Whether the reader accepted or edited a model's outline.
    """

    region: Region | None
    frame_index: int | None
    size_hw: SizeHW
    mm_per_px: float | None
    reader: str | None = None
    is_from_suggestion: bool = False


@dataclass(frozen=True)
class InstanceFindings:
    """The findings on one instance, which are all by readers or all by the model `model_name`."""

    findings: Sequence[Finding]
    model_name: str | None = None
    unresolved_frame_count: int = field(default=0, repr=False)

    @property
    def author(self) -> Author:
        return Author.MODEL if self.model_name else Author.PERSON


class FindingCollector:
    """Returns the readers' consensus on an instance, or the served model's output if it is unread.

    Args:
        readers_only: Whether to omit unread instances.
    """

    def __init__(self, workspace: WorkspaceContext, task: Task, *, readers_only: bool) -> None:
        self._workspace = workspace
        self._task = task
        self._readers_only = readers_only

    def collect_findings(self, original: DecodedSeries) -> InstanceFindings | Omission:
        """Return the findings on `original`, or why there are none."""
        with self._workspace.sessions() as session:
            matches = match_frames(self._workspace, session, original)
            frame_ids = [frame.id for frame in matches.values()]
            annotations = get_consensus_annotations(session, self._task, frame_ids)
        if not matches:
            return Omission.UNKNOWN
        findings = [
            finding
            for index, frame in matches.items()
            if (annotation := annotations.get(frame.id))
            for finding in _list_reader_findings(annotation, index, frame, original)
        ]
        if findings:
            unresolved_count = sum(annotation is None for annotation in annotations.values())
            return InstanceFindings(findings, unresolved_frame_count=unresolved_count)
        if annotations:
            return Omission.UNRESOLVED
        if self._readers_only:
            return Omission.UNREAD
        # Readers can open the PACS, where a model's opinion would unblind them.
        if any(frame.split is not Split.TRAIN for frame in matches.values()):
            return Omission.HELD_OUT
        return InstanceFindings(self._predict(original, list(matches)), self._model_directory.name)

    @cached_property
    def _model_directory(self) -> Path:
        return find_model_directory(None, self._task, self._workspace.directory)

    def _predict(self, original: DecodedSeries, key_indices: Sequence[int]) -> list[Finding]:
        """Return each stenosis once, on its best frame, or the regions of each key frame."""
        model = load_suggester(self._model_directory, self._task)
        text_mask = find_text(original.frames)
        frames = [blank_text(frame, text_mask) for frame in original.frames]
        if self._task is Task.STENOSIS:
            lesions = find_lesions(model, frames)
            located = [(lesion.best_region, lesion.best_frame_index) for lesion in lesions]
        else:
            predictions = model.suggest([frames[index] for index in key_indices])
            pairs = zip(predictions, key_indices, strict=True)
            located = [(region, index) for regions, index in pairs for region in regions]
        grid = get_size_hw(frames[0]), original.acquisition.mm_per_px
        return [Finding(*each, *grid) for each in located] or [Finding(None, None, *grid)]


def match_frames(
    workspace: WorkspaceContext, session: Session, original: DecodedSeries
) -> Mapping[int, Frame]:
    """Return the workspace's frames by their index in `original`, in order.

    Every frame's pixels are looked up too, because a PACS may have transcoded the file, and a frame
    may have been added first from a still or from another cine.
    """
    frame_count = len(original.frames)
    series_ids = {workspace.pseudonymize("series", original.identity)}
    pixel_matches: dict[int, tuple[int, Frame]] = {}
    for index, image in enumerate(original.frames):
        # A blank frame is the same in every patient.
        if image.min() == image.max():
            continue
        if frame := find_frame_by_pixel_key(session, compute_frame_key(workspace, image)):
            pixel_matches.setdefault(frame.id, (index, frame))
            if frame.is_in_cine and frame.frame_index == index:
                series_ids.add(frame.series_id)
    # This adds the frames that readers chose later, which are keyed by their blanked pixels.
    series_matches = {
        frame.id: (frame.frame_index, frame)
        for series_id in sorted(series_ids)
        for frame in list_series_frames(session, series_id)
        if frame.series.frame_count == frame_count
    }
    return dict(sorted((pixel_matches | series_matches).values(), key=lambda match: match[0]))


def _list_reader_findings(
    annotation: Annotation, frame_index: int, frame: Frame, original: DecodedSeries
) -> Iterator[Finding]:
    # Version 0.3.0 stored frames without making their pixels square.
    has_same_grid = frame.size_hw == get_size_hw(original.frames[frame_index])
    mm_per_px = original.acquisition.mm_per_px if has_same_grid else None
    if not annotation.regions:
        yield Finding(None, frame_index, frame.size_hw, mm_per_px, annotation.reader)
    for region_id, region in annotation.regions.items():
        is_suggested = annotation.outcomes.get(region_id) in (Outcome.ACCEPTED, Outcome.EDITED)
        yield Finding(
            region, frame_index, frame.size_hw, mm_per_px, annotation.reader, is_suggested
        )
