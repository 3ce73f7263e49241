"""The audit: likely label errors, broken outlines, near-duplicates and leaks between splits."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, TypeAdapter
from sqlalchemy.orm import Session

from annotator.evaluation.lineage import read_lineage
from annotator.exporting.frames import build_labelled_frame
from annotator.overlays.files import render_overlay_png
from annotator.prediction.suggester import Suggester, add_measurement
from annotator.store.queries.annotations import (
    WithheldAnnotation,
    list_labelled_frames,
    list_withheld_annotations,
)
from annotator.store.queries.exposure import filter_training_frame_ids
from annotator.store.queries.identifiers import get_frames
from annotator.store.queries.models import get_served_model, list_ancestry
from annotator.store.queries.reports import list_near_duplicate_frames
from annotator.store.queries.splits import count_patients, list_split_patients
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.batches import iterate_batches
from learners.curation.label_errors import find_geometry_errors, score_label_error
from learners.files import write_atomically
from learners.model_input import get_model_input
from learners.plurals import format_count
from learners.protocol import ProgressCallback, ignore_progress
from learners.regions import Regions
from learners.tasks import Task

MAX_IMAGES_PER_SECTION = 24
MIN_LABEL_ERROR_SCORE = 0.3
PAIR_IMAGE_SIZE_WH = (320, 320)
REPORT_FILE_NAME = "audit.json"

type AnnotatedFrame = tuple[Frame, Regions]
type FramePair = tuple[Frame, Frame]


class AuditSection(StrEnum):
    """The kinds of finding. Each value is a field of `AuditReport`."""

    LABEL_ERRORS = "label_errors"
    BROKEN_OUTLINES = "broken_outlines"
    LEAKS = "leaks"
    NEAR_DUPLICATES = "near_duplicates"
    WITHHELD = "withheld"


_SECTION_TITLES = {
    AuditSection.LABEL_ERRORS: "Likely label errors",
    AuditSection.BROKEN_OUTLINES: "Broken outlines",
    AuditSection.LEAKS: "Leaks between splits",
    AuditSection.NEAR_DUPLICATES: "Near-duplicates",
    AuditSection.WITHHELD: "Withheld readings",
}
_REGIONS_ADAPTER: TypeAdapter[Regions] = TypeAdapter(Regions)


class AuditFinding(BaseModel):
    """One finding. The field names are keys of `audit --json`.

    Attributes:
        frames: The names of the frames in `frame_ids`.
        strength: The label-error score of a likely label error.
        picture: An image's file name in the audit directory, for a section's first findings.
    """

    frames: list[str]
    frame_ids: list[int]
    reason: str
    strength: float | None = None
    picture: str | None = None


class AuditReport(BaseModel):
    """One task's findings. `unchecked` counts annotated frames that every model trained on."""

    task: Task
    frames_read: int
    unchecked: int
    label_errors: list[AuditFinding]
    broken_outlines: list[AuditFinding]
    leaks: list[AuditFinding]
    near_duplicates: list[AuditFinding]
    withheld: list[AuditFinding] = []
    frames_without_patient: int = 0

    def get_findings(self, section: AuditSection) -> list[AuditFinding]:
        """Return the findings of `section`."""
        findings: list[AuditFinding] = getattr(self, section)
        return findings

    def format_title(self, section: AuditSection) -> str:
        """Return the heading of `section`."""
        # Where patients are unknown, an empty section must not claim that nothing leaks.
        if section is AuditSection.LEAKS and self.frames_without_patient:
            frames = format_count(self.frames_without_patient, "frame has", "frames have")
            return (
                f"{frames} no patient, so leaks cannot be ruled out. Known overlaps between splits"
            )
        return _SECTION_TITLES[section]


@dataclass(frozen=True)
class _SuspectAnnotation:
    """A finding about one frame's annotation, with the regions that its image shows."""

    finding: AuditFinding
    frame: Frame
    annotated_regions: Regions
    predicted_regions: Regions = ()


def get_audit_directory(workspace: WorkspaceContext, task: Task) -> Path:
    """Return the directory of the report and its images."""
    return workspace.directory / "audit" / task


def read_last_audit(workspace: WorkspaceContext, task: Task) -> AuditReport | None:
    """Return the stored report, or None if there is none."""
    path = get_audit_directory(workspace, task) / REPORT_FILE_NAME
    return AuditReport.model_validate_json(path.read_bytes()) if path.exists() else None


def get_last_audit_time(workspace: WorkspaceContext, task: Task) -> datetime:
    """Return when the stored report, which must exist, was written, as a naive UTC time."""
    timestamp = (get_audit_directory(workspace, task) / REPORT_FILE_NAME).stat().st_mtime
    return datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)


def read_audit_prediction(workspace: WorkspaceContext, task: Task, frame_id: int) -> Regions:
    """Return the regions that made the last audit suspect a frame's label, if it did."""
    path = _get_prediction_path(workspace, task, frame_id)
    return _REGIONS_ADAPTER.validate_json(path.read_bytes()) if path.exists() else ()


def run_audit(
    workspace: WorkspaceContext, task: Task, progress: ProgressCallback = ignore_progress
) -> AuditReport:
    """Audit the annotations of `task`, and replace the stored report and its images."""
    with workspace.sessions() as session:
        annotated_frames = list_labelled_frames(session, task)
        frames_by_model = _assign_frames_to_models(workspace, session, task, annotated_frames)
        pairs = list_near_duplicate_frames(session)
        withheld = [_describe_withheld(each) for each in list_withheld_annotations(session, task)]
        patient_leaks = [
            _describe_patient_leak(get_frames(session, frame_ids))
            for frame_ids in list_split_patients(session)
        ]
        frames_without_patient = count_patients(session).frames_without_patient
    leaking_pairs = [pair for pair in pairs if pair[0].split is not pair[1].split]
    same_split_pairs = [
        (first, second)
        for first, second in pairs
        if first.split is second.split
        and not (first.sequence_id and first.sequence_id == second.sequence_id)
    ]
    writer = _ImageWriter(workspace, task)
    label_errors = list(_find_label_errors(workspace, task, frames_by_model, progress))
    label_errors.sort(key=lambda suspect: suspect.finding.strength or 0, reverse=True)
    report = AuditReport(
        task=task,
        frames_read=len(annotated_frames),
        unchecked=len(annotated_frames) - sum(map(len, frames_by_model.values())),
        label_errors=writer.illustrate_annotations(label_errors),
        broken_outlines=writer.illustrate_annotations(_find_broken_outlines(annotated_frames)),
        leaks=writer.illustrate_pairs(leaking_pairs) + patient_leaks,
        near_duplicates=writer.illustrate_pairs(same_split_pairs),
        withheld=withheld,
        frames_without_patient=frames_without_patient,
    )
    _write_predictions(workspace, task, label_errors)
    with write_atomically(writer.directory / REPORT_FILE_NAME) as partial_path:
        partial_path.write_text(report.model_dump_json())
    return report


def drop_held_out_findings(
    session: Session, findings: Sequence[AuditFinding]
) -> list[AuditFinding]:
    """Return the findings on training frames, in order.

    Even without its reason, a held-out frame that a model selected for a second annotation would
    bias the validation labels towards that model.
    """
    training_ids = filter_training_frame_ids(session, (f.frame_ids[0] for f in findings))
    return [finding for finding in findings if finding.frame_ids[0] in training_ids]


def _get_prediction_path(workspace: WorkspaceContext, task: Task, frame_id: int) -> Path:
    return get_audit_directory(workspace, task) / "predictions" / f"{frame_id}.json"


def _write_predictions(
    workspace: WorkspaceContext, task: Task, suspects: Sequence[_SuspectAnnotation]
) -> None:
    for suspect in suspects:
        path = _get_prediction_path(workspace, task, suspect.frame.id)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(_REGIONS_ADAPTER.dump_json(suspect.predicted_regions, exclude_none=True))


def _assign_frames_to_models(
    workspace: WorkspaceContext,
    session: Session,
    task: Task,
    annotated_frames: Sequence[AnnotatedFrame],
) -> dict[Path, list[AnnotatedFrame]]:
    """Give each frame to the newest model in the served ancestry that did not train on it."""
    served_model = get_served_model(session, task)
    seen_keys_by_model = {}
    for model in list_ancestry(session, served_model) if served_model else ():
        directory = workspace.models_directory / model.directory
        seen_keys_by_model[directory] = read_lineage(workspace, directory).weights.frame_keys
    frames_by_model = defaultdict(list)
    for frame, regions in annotated_frames:
        for directory, seen_keys in seen_keys_by_model.items():
            if frame.key not in seen_keys:
                frames_by_model[directory].append((frame, regions))
                break
    return frames_by_model


def _find_label_errors(
    workspace: WorkspaceContext,
    task: Task,
    frames_by_model: dict[Path, list[AnnotatedFrame]],
    progress: ProgressCallback,
) -> Iterator[_SuspectAnnotation]:
    for model_directory, annotated_frames in frames_by_model.items():
        model = Suggester(model_directory, task)
        for batch in iterate_batches(annotated_frames, progress, "checking labels"):
            inputs = [workspace.read_model_input(frame) for frame, _ in batch]
            predictions = model.predict_unmeasured(inputs)
            for (frame, regions), prediction in zip(batch, predictions, strict=True):
                score = score_label_error(task, prediction, regions, frame.size_hw)
                if score.value > MIN_LABEL_ERROR_SCORE:
                    finding = _build_finding(score.reason, [frame], round(score.value, 3))
                    yield _SuspectAnnotation(finding, frame, regions, prediction.regions)


def _find_broken_outlines(annotated_frames: Sequence[AnnotatedFrame]) -> list[_SuspectAnnotation]:
    return [
        _SuspectAnnotation(_build_finding("; ".join(errors), [frame]), frame, regions)
        for frame, regions in annotated_frames
        if (errors := find_geometry_errors(regions, frame.size_hw))
    ]


def _describe_withheld(annotation: WithheldAnnotation) -> AuditFinding:
    location = f", Label Studio task {annotation.ls_task_id}" if annotation.ls_task_id else ""
    reason = f"{'; '.join(annotation.reasons)} (by {annotation.reader}{location})"
    return AuditFinding(
        frames=[annotation.frame_name], frame_ids=[annotation.frame_id], reason=reason
    )


def _describe_patient_leak(frames: Sequence[Frame]) -> AuditFinding:
    splits = " and ".join(frame.split for frame in frames)
    return _build_finding(f"one patient, in {splits}; `annotator resplit` corrects it", frames)


def _describe_pair(pair: FramePair) -> AuditFinding:
    first, second = pair
    if first.split is second.split:
        return _build_finding(f"both in {first.split}", pair)
    reason = f"in {first.split} and {second.split}"
    if any(frame.split_group.is_excluded_from_training for frame in pair):
        reason += "; the training side is left out"
    return _build_finding(reason, pair)


def _build_finding(
    reason: str, frames: Sequence[Frame], strength: float | None = None
) -> AuditFinding:
    return AuditFinding(
        frames=[frame.name for frame in frames],
        frame_ids=[frame.id for frame in frames],
        reason=reason,
        strength=strength,
    )


class _ImageWriter:
    """Empties the audit directory, then writes numbered images of each section's first findings."""

    def __init__(self, workspace: WorkspaceContext, task: Task) -> None:
        self.directory = get_audit_directory(workspace, task)
        self._workspace = workspace
        self._task = task
        self._image_count = 0
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True)

    def illustrate_annotations(self, suspects: Sequence[_SuspectAnnotation]) -> list[AuditFinding]:
        """Return the findings, the first ones with an overlay of annotation and prediction."""
        for suspect in suspects[:MAX_IMAGES_PER_SECTION]:
            truth = suspect.annotated_regions
            frame = build_labelled_frame(self._workspace, suspect.frame, self._task, truth)
            predicted = tuple(
                add_measurement(get_model_input(frame.load), region)
                for region in suspect.predicted_regions
            )
            suspect.finding.picture = self._write_png(render_overlay_png(frame, predicted, truth))
        return [suspect.finding for suspect in suspects]

    def illustrate_pairs(self, pairs: Sequence[FramePair]) -> list[AuditFinding]:
        """Return a finding for each pair, the first ones with both frames side by side."""
        findings = [_describe_pair(pair) for pair in pairs]
        for finding, pair in zip(findings, pairs[:MAX_IMAGES_PER_SECTION], strict=False):
            images = [self._workspace.read_frame(frame) for frame in pair]
            combined = np.hstack([cv2.resize(image, PAIR_IMAGE_SIZE_WH) for image in images])
            finding.picture = self._write_png(cv2.imencode(".png", combined)[1].tobytes())
        return findings

    def _write_png(self, png: bytes) -> str:
        self._image_count += 1
        file_name = f"{self._image_count}.png"
        (self.directory / file_name).write_bytes(png)
        return file_name
