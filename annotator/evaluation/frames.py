"""Reading labelled frames, scoring a model on them, and reporting the metrics."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from annotator.evaluation.origins import resolve_origins
from annotator.formats.registry import find_data_sets
from annotator.formats.zip_datasets import UnpackedFiles
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.records import FileError, LabelledFrame
from annotator.ingestion.options import GroupingOptions
from annotator.prediction.labelled_frames import predict_labelled_frames
from annotator.prediction.suggester import Suggester
from learners.errors import UserError
from learners.metrics.frame_scores import FrameScore, score_frame
from learners.metrics.gate import (
    Estimate,
    MetricTerms,
    compute_gate_ratios,
    compute_mean_ratios,
    compute_metric,
    estimate_mean_score,
    estimate_metric,
    resample_gains,
)
from learners.protocol import ProgressCallback, ignore_progress
from learners.regions import Regions, Suggestion, derive_vessel_labels
from learners.tasks import Task

DETECTION_TASKS = (Task.STENOSIS, Task.SEGMENTS, Task.LESION)
"""The tasks whose regions are counted, so that they have a precision and a recall."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoredFrame:
    """A frame with its prediction and score, or a volume's score with its worst slice.

    Attributes:
        doubtful: The candidates under the threshold, which `score` does not count.
    """

    frame: LabelledFrame
    predicted: Regions
    score: FrameScore
    doubtful: Regions = ()

    @cached_property
    def centreline_dice(self) -> float:
        """The centreline Dice of a frame of the vessels task."""
        from learners.metrics.centreline_dice import compute_centreline_dice

        true = self.frame.labels[Task.VESSELS]
        return compute_centreline_dice(self.predicted, true, self.frame.size_hw)


def read_labelled_frames(
    path: Path,
    task: Task,
    *,
    empty_is_negative: bool = False,
    unpacked: UnpackedFiles | None = None,
) -> tuple[list[LabelledFrame], list[FileError]]:
    """Read the frames under `path` that people have labelled for `task`.

    Args:
        empty_is_negative: As for `find_data_sets`.
        unpacked: The files under `path` with its archives extracted. It must outlive the frames.

    Returns:
        The frames, and the files that could not be read.

    Raises:
        UserError: No frame has labels for `task`.
    """
    unpacked = unpacked or UnpackedFiles(find_files([path]))
    datasets = find_data_sets(unpacked.files, empty_is_negative=empty_is_negative)
    errors = unpacked.errors + [error for dataset in datasets for error in dataset.errors]
    frames = [frame for dataset in datasets for frame in dataset.frames if not frame.model_labelled]
    if empty_count := sum(task in frame.empty_tasks for frame in frames):
        message = "Left out %d frames without regions; `--empty-is-negative` says they were read"
        log.warning(message, empty_count)
    if task is Task.VESSELS:
        frames = [
            replace(frame, labels=derive_vessel_labels(frame.labels, frame.size_hw))
            for frame in frames
        ]
    if task_frames := [frame for frame in frames if task in frame.labels]:
        return resolve_origins(task_frames, GroupingOptions()), errors
    if errors:
        raise UserError(str(errors[0]))
    other_tasks = ", ".join(sorted({other for frame in frames for other in frame.labels}))
    hint = f"; it has labels for --task {other_tasks}" if other_tasks else ""
    raise UserError(f"{path} holds no {task} labels{hint}")


def score_frames(
    model: Suggester | None,
    frames: Sequence[LabelledFrame],
    task: Task,
    progress: ProgressCallback = ignore_progress,
) -> list[ScoredFrame]:
    """Return one score for each frame. A `model` of None predicts nothing.

    `Modality.score_frames` also merges the scores of a volume's slices.
    """
    suggestions = [Suggestion(())] * len(frames)
    if model:
        suggestions = predict_labelled_frames(model, frames, progress)
    scored_frames = []
    for frame, suggestion in zip(frames, suggestions, strict=True):
        score = score_frame(task, suggestion.regions, frame.labels[task], frame.size_hw)
        scored_frames.append(ScoredFrame(frame, suggestion.regions, score, suggestion.doubtful))
    return scored_frames


def list_patient_keys(frames: Iterable[LabelledFrame]) -> list[str | int]:
    """Return each frame's patient, or else its series, or else its index."""
    return [frame.patient or frame.series or index for index, frame in enumerate(frames)]


def build_metrics_report(scored_frames: Sequence[ScoredFrame], task: Task) -> dict[str, object]:
    """Return one model's metrics under the keys of `evaluate --json`.

    The 95% intervals come from a bootstrap over patients.
    """
    scores = [scored.score for scored in scored_frames]
    patient_keys = list_patient_keys(scored.frame for scored in scored_frames)
    estimate = estimate_mean_score(task, scores, patient_keys)
    metrics = {task.spec.metric: estimate.value}
    if task in DETECTION_TASKS:
        metrics |= compute_detection_metrics(scores, task)
    if task is Task.VESSELS:
        metrics["centreline_dice"] = fmean(scored.centreline_dice for scored in scored_frames)
    report: dict[str, object] = {
        "task": task.value,
        task.spec.unit: len(scores),
        **{name: round(float(value), 4) for name, value in metrics.items()},
        f"{task.spec.metric}_interval": _get_interval(estimate, patient_keys),
    }
    if task is Task.STENOSIS:
        report |= _build_lesion_report(scores, patient_keys)
    return report


def build_comparison_report(
    new: Sequence[ScoredFrame], old: Sequence[ScoredFrame], task: Task
) -> dict[str, object]:
    """Return the gain of `new` over `old` under the keys of `models compare --json`.

    Both must score the same frames. The bootstrap is paired, so it detects smaller differences
    than the two models' own intervals do.
    """
    new_scores = [scored.score for scored in new]
    old_scores = [scored.score for scored in old]
    patient_keys = list_patient_keys(scored.frame for scored in new)
    mean_gain = _build_gain_report(
        compute_mean_ratios(task, new_scores), compute_mean_ratios(task, old_scores), patient_keys
    )
    if task is not Task.STENOSIS:
        return mean_gain
    gate_gain = _build_gain_report(
        compute_gate_ratios(task, new_scores), compute_gate_ratios(task, old_scores), patient_keys
    )
    return {f"{task.spec.gate_metric}_{key}": value for key, value in gate_gain.items()} | mean_gain


def compute_detection_metrics(scores: Sequence[FrameScore], task: Task) -> dict[str, float]:
    """Return precision, recall and false predictions per frame, pooled over the frames."""
    predicted_count = sum(score.predicted for score in scores)
    true_count = sum(score.true for score in scores)
    matched_count = sum(score.matched for score in scores)
    metrics = {
        "precision": matched_count / max(predicted_count, 1),
        "recall": matched_count / max(true_count, 1),
        "false_per_frame": (predicted_count - matched_count) / len(scores),
    }
    if task is Task.LESION:
        metrics["accuracy"] = float(np.mean([score.value for score in scores]))
        metrics["f_measure"] = 2 * matched_count / max(predicted_count + true_count, 1)
    return metrics


def _build_lesion_report(
    scores: Sequence[FrameScore], patient_keys: Sequence[str | int]
) -> dict[str, object]:
    """Return the gate's metric, and separate metrics for frames with and without lesions."""
    metric = Task.STENOSIS.spec.gate_metric
    estimate = estimate_metric(compute_gate_ratios(Task.STENOSIS, scores), patient_keys)
    positives = [score for score in scores if score.true]
    negatives = [score for score in scores if not score.true]
    return {
        metric: round(estimate.value, 4),
        f"{metric}_interval": _get_interval(estimate, patient_keys),
        "frames_with_lesions": len(positives),
        "f1_with_lesions": _compute_mean([score.value for score in positives]),
        "false_per_frame_with_lesions": _compute_mean(
            [score.predicted - score.matched for score in positives]
        ),
        "frames_without_lesions": len(negatives),
        "specificity_without_lesions": _compute_mean([score.predicted == 0 for score in negatives]),
        "false_per_frame_without_lesions": _compute_mean([score.predicted for score in negatives]),
    }


def _get_interval(estimate: Estimate, patient_keys: Sequence[str | int]) -> list[float]:
    """A bootstrap over one patient has no spread, although it shows nothing about others."""
    if len(set(patient_keys)) < 2:
        return [0.0, 1.0]
    return [round(estimate.low, 4), round(estimate.high, 4)]


def _compute_mean(values: Sequence[float]) -> float | None:
    return round(sum(values) / len(values), 4) if values else None


def _build_gain_report(
    new: MetricTerms, old: MetricTerms, patient_keys: Sequence[str | int]
) -> dict[str, object]:
    gain = round(compute_metric(new) - compute_metric(old), 4)
    if len(set(patient_keys)) < 2:
        return {"gain": gain, "gain_interval": [-1.0, 1.0], "better_in_resamples": None}
    gains = resample_gains(new, old, patient_keys)
    return {
        "gain": gain,
        "gain_interval": np.percentile(gains, [2.5, 97.5]).round(4).tolist(),
        "better_in_resamples": round(float(np.mean(gains > 0)), 4),
    }
