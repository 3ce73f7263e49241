"""The report's rows: by frame, patient, site, view and lesion severity."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from annotator.evaluation.frames import DETECTION_TASKS, ScoredFrame, list_patient_keys
from annotator.imaging.records import LabelledFrame
from annotator.ingestion.origins.file_names import get_stem, is_safe_stem
from annotator.workspace import PSEUDONYM_LENGTH
from learners.angiography.measurement import measure
from learners.metrics.frame_scores import compute_dice_matrix, filter_positives, match_greedily
from learners.metrics.gate import compute_mean_score, estimate_mean_score
from learners.regions import Grade, Region
from learners.tasks import Task

type Row = Mapping[str, str | int | float | None]

UNKNOWN = "unknown"
MIN_OBLIQUE_ANGLE_DEG = 10
# A workspace's keyed hash, or the number of a patient of CADICA or of Danilov et al.
_SAFE_PATIENT = re.compile(rf"[0-9a-f]{{{PSEUDONYM_LENGTH}}}|p\d{{1,3}}|14_\d{{3}}")


@dataclass(frozen=True)
class ReportFrame:
    """A scored frame with its groups. `name` and `patient` are labels that identify nobody."""

    scored: ScoredFrame
    name: str
    patient: str
    site: str
    view: str


def group_frames(scored_frames: Sequence[ScoredFrame]) -> list[ReportFrame]:
    """Name each frame's groups. Without a patient id, a series or a frame counts as a patient."""
    keys = list_patient_keys(scored.frame for scored in scored_frames)
    labels = {
        key: str(key) if _SAFE_PATIENT.fullmatch(str(key)) else f"patient-{number}"
        for number, key in enumerate(dict.fromkeys(keys), 1)
    }
    return [
        ReportFrame(
            scored,
            _select_frame_name(scored.frame, number),
            labels[key],
            scored.frame.site or UNKNOWN,
            _name_view(scored.frame),
        )
        for number, (scored, key) in enumerate(zip(scored_frames, keys, strict=True), 1)
    ]


def _select_frame_name(frame: LabelledFrame, row_number: int) -> str:
    """A workspace has already replaced the names that may identify a patient."""
    is_safe = frame.locate_in_run is not None or is_safe_stem(get_stem(frame.name))
    return frame.name if is_safe else f"frame {row_number} of frames.csv"


def build_frame_rows(frames: Sequence[ReportFrame], task: Task) -> list[Row]:
    """Return a row for each frame, or for CT each volume."""
    return [
        {
            "frame": frame.scored.frame.name,
            "patient": frame.patient,
            "site": frame.site,
            "view": frame.view,
            **_summarize_frames([frame], task),
        }
        for frame in frames
    ]


def build_group_rows(frames: Sequence[ReportFrame], task: Task, column: str) -> list[Row]:
    """Return a row for each value of `column`, which is `patient`, `site` or `view`."""
    frames_by_group = defaultdict(list)
    for frame in frames:
        frames_by_group[getattr(frame, column)].append(frame)
    return [
        {
            column: name,
            **({} if column == "patient" else _summarize_patients(members, task)),
            task.spec.unit: len(members),
            **_summarize_frames(members, task),
        }
        for name, members in sorted(frames_by_group.items())
    ]


def build_severity_rows(frames: Sequence[ReportFrame]) -> list[Row]:
    """Return the recall of the stenoses of each grade. An ungraded one is measured."""
    matches_by_severity: defaultdict[tuple[int, str], list[float | None]] = defaultdict(list)
    for frame in frames:
        lesions = filter_positives(frame.scored.frame.labels[Task.STENOSIS])
        dice = compute_dice_matrix(frame.scored.predicted, lesions)
        dice_by_lesion = {column: float(dice[row, column]) for row, column in match_greedily(dice)}
        loaded = frame.scored.frame
        if not all(lesion.grade for lesion in lesions):
            loaded = replace(loaded, load=loaded.load().copy)
        for index, lesion in enumerate(lesions):
            matches_by_severity[_rank_severity(lesion, loaded)].append(dice_by_lesion.get(index))
    rows: list[Row] = []
    for (_, severity), matches in sorted(matches_by_severity.items()):
        matched_dice = [match for match in matches if match is not None]
        rows.append(
            {
                "severity": severity,
                "lesions": len(matches),
                "found": len(matched_dice),
                "recall": len(matched_dice) / len(matches),
                "dice_of_found": sum(matched_dice) / len(matched_dice) if matched_dice else None,
            }
        )
    return rows


def select_worst_frames(frames: Sequence[ReportFrame], max_count: int) -> list[ReportFrame]:
    """Return the worst frame of each of the worst patients. More errors break a tie."""
    worst_by_patient: dict[str, ReportFrame] = {}
    for frame in sorted(frames, key=_get_rank_key):
        if frame.scored.score.value < 1:
            worst_by_patient.setdefault(frame.patient, frame)
    return list(worst_by_patient.values())[:max_count]


def _get_rank_key(frame: ReportFrame) -> tuple[float, int]:
    score = frame.scored.score
    return score.value, -score.correction_count


def _summarize_frames(frames: Sequence[ReportFrame], task: Task) -> Row:
    scores = [frame.scored.score for frame in frames]
    row: dict[str, int | float | None] = {task.spec.metric: compute_mean_score(task, scores)}
    if task is Task.VESSELS:
        values = [frame.scored.centreline_dice for frame in frames]
        row["centreline_dice"] = sum(values) / len(values)
    if task in DETECTION_TASKS:
        true_count = sum(score.true for score in scores)
        predicted_count = sum(score.predicted for score in scores)
        matched_count = sum(score.matched for score in scores)
        row |= {
            "true": true_count,
            "predicted": predicted_count,
            "matched": matched_count,
            "precision": matched_count / predicted_count if predicted_count else None,
            "recall": matched_count / true_count if true_count else None,
            "false_per_frame": (predicted_count - matched_count) / len(scores),
        }
    return row


def _summarize_patients(frames: Sequence[ReportFrame], task: Task) -> Row:
    patients = [frame.patient for frame in frames]
    estimate = estimate_mean_score(task, [frame.scored.score for frame in frames], patients)
    # Resampling one patient would give an interval of no width.
    interval = f"{estimate.low:.2f} to {estimate.high:.2f}" if len(set(patients)) > 1 else None
    return {"patients": len(set(patients)), "interval": interval}


def _name_view(frame: LabelledFrame) -> str:
    """Return the frame's stated view, or else the projection that its angles belong to."""
    primary_deg = frame.acquisition.primary_angle_deg
    if frame.view or primary_deg is None:
        return frame.view or UNKNOWN
    secondary_deg = frame.acquisition.secondary_angle_deg or 0
    name = "LAO" if primary_deg > 0 else "RAO"
    name = name if abs(primary_deg) >= MIN_OBLIQUE_ANGLE_DEG else "AP"
    if abs(secondary_deg) < MIN_OBLIQUE_ANGLE_DEG:
        return name
    return f"{name} {'cranial' if secondary_deg > 0 else 'caudal'}"


def _rank_severity(lesion: Region, frame: LabelledFrame) -> tuple[int, str]:
    """Return a sort index and a caption: readers' grades, then measured ones, then the rest."""
    grades = list(Grade)
    if lesion.grade:
        return grades.index(lesion.grade), lesion.grade.caption
    if measurement := lesion.measurement or measure(frame.load(), lesion.shape):
        grade = measurement.grade
        return len(grades) + grades.index(grade), f"ungraded, measured as {grade.caption}"
    return 2 * len(grades), "ungraded, not measurable"
