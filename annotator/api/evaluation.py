"""Evaluating one model or file of predictions, and comparing two models."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from annotator.api.model_names import get_model_name, open_owning_workspace
from annotator.api.scoring import DatasetSource, FrameSource
from annotator.evaluation.datasets import DatasetScores
from annotator.evaluation.frames import ScoredFrame, build_comparison_report, build_metrics_report
from annotator.evaluation.lineage import LINEAGE_FILE_NAME
from annotator.evaluation.public_frames import (
    PUBLIC_FRAMES_FILE_NAME,
    find_public_training_frames,
    list_unseen_indices,
)
from annotator.exporting.models import ADDED_MODEL_PREFIX, hash_model
from annotator.imaging.records import FileError
from annotator.overlays.files import save_overlay
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester, add_measurement
from annotator.workspace import WorkspaceContext
from learners.files import stage_directory
from learners.model_input import get_model_input
from learners.plurals import format_count
from learners.protocol import ProgressCallback
from learners.tasks import Task

WORST_FRAME_COUNT = 20


@dataclass(frozen=True)
class EvaluationResult:
    """One model's scores.

    Attributes:
        metrics: The scores that `annotator evaluate --json` prints.
        errors: The data set's files that could not be read.
        excluded_count: Frames that were left out because the model trained on their patients.
        model_name: The name of the model, or of the file of predictions.
        trained_count: Scored frames that are among the starter's public training frames. They are
            scored only if every patient has one.
        notes: Sentences on the frames that the model has, or may have, trained on.
    """

    metrics: Mapping[str, object]
    errors: Sequence[FileError] = ()
    excluded_count: int = 0
    model_name: str = ""
    trained_count: int = 0
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ComparisonResult:
    """Two models' scores on the same frames.

    Attributes:
        gains: The model's gain over the baseline, with its paired bootstrap interval.
        errors: The data set's files that could not be read.
        excluded_count: Frames that were left out because a model trained on their patients.
        notes: Sentences on the frames that either model has, or may have, trained on.
    """

    metrics: Mapping[str, object]
    baseline_metrics: Mapping[str, object]
    gains: Mapping[str, object]
    errors: Sequence[FileError]
    excluded_count: int
    model_name: str
    baseline_name: str
    notes: Sequence[str]


@dataclass(frozen=True)
class PredictionsFile:
    """Another tool's output. Its regions under `min_score` count only in the report's curves."""

    path: Path
    task: Task
    min_score: float = 0


def evaluate_predictor(
    predictor: Suggester | PredictionsFile,
    source: FrameSource,
    *,
    report_directory: Path | None,
    worst_directory: Path | None,
    progress: ProgressCallback,
) -> EvaluationResult:
    """Score `predictor` on `source`, and write the report and the overlays that are asked for."""
    task = predictor.task
    if isinstance(predictor, PredictionsFile):
        scoring = source.score_file(predictor.path, task, predictor.min_score)
    else:
        source = _attach_owning_workspace(source, predictor)
        scoring = source.score_models([predictor], progress)
    # An unusable report directory is refused before any frame is scored.
    staging = stage_directory(report_directory) if report_directory else nullcontext()
    with staging as staging_directory, scoring as all_scores:
        scores = _drop_public_patients(all_scores, [predictor])
        [scored_frames] = scores.scored_frames
        result = _describe_predictor(predictor, source, scores)
        if staging_directory:
            from annotator.evaluation.report.writer import ReportHeader, write_report

            facts = _list_predictor_facts(predictor) | source.describe()
            notes = [*result.notes, *map(str, result.errors)]
            header = ReportHeader(result.model_name, facts, notes, result.metrics)
            write_report(scored_frames, task, header, staging_directory, progress)
        if worst_directory:
            save_worst_frames(scored_frames, task, worst_directory)
    return result


def compare_predictors(
    models: tuple[Suggester, Suggester], source: FrameSource, progress: ProgressCallback
) -> ComparisonResult:
    """Score a model and a baseline, in that order, on the same frames of `source`."""
    task = models[0].task
    if source.workspace is None:
        source = _attach_owning_workspace(source, models[0])
    with source.score_models(models, progress) as all_scores:
        scores = _drop_public_patients(all_scores, models)
        result, baseline = (
            _describe_predictor(model, source, replace(scores, scored_frames=[scored_frames]))
            for model, scored_frames in zip(models, scores.scored_frames, strict=True)
        )
    model_frames, baseline_frames = scores.scored_frames
    return ComparisonResult(
        metrics=result.metrics,
        baseline_metrics=baseline.metrics,
        gains=build_comparison_report(model_frames, baseline_frames, task),
        errors=scores.errors,
        excluded_count=scores.excluded_count,
        model_name=result.model_name,
        baseline_name=baseline.model_name,
        notes=list(dict.fromkeys([*result.notes, *baseline.notes])),
    )


def save_worst_frames(
    scored_frames: Sequence[ScoredFrame], task: Task, output_directory: Path
) -> None:
    """Write overlays of the lowest-scoring frames. Each file name begins with the score."""
    by_score = sorted(scored_frames, key=lambda scored: scored.score.value)
    for scored in by_score[:WORST_FRAME_COUNT]:
        frame = replace(scored.frame, name=f"{scored.score.value:.2f}_{scored.frame.name}")
        regions = tuple(
            add_measurement(get_model_input(frame.load), region) for region in scored.predicted
        )
        save_overlay(output_directory, frame, regions, truth=frame.labels[task])


def _attach_owning_workspace(source: FrameSource, model: Suggester) -> FrameSource:
    """Give a data set the workspace that holds `model`, since only that can match its lineage."""
    directory = model.model_directory.resolve()
    if not isinstance(source, DatasetSource) or not (directory / LINEAGE_FILE_NAME).exists():
        return source
    if source.workspace and directory.parent == source.workspace.models_directory:
        return source
    return replace(source, workspace=open_owning_workspace(directory) or source.workspace)


def _drop_public_patients(
    scores: DatasetScores, predictors: Sequence[Suggester | PredictionsFile]
) -> DatasetScores:
    """Leave out the patients in the public training data of any of `predictors`."""
    directories = [each.model_directory for each in predictors if isinstance(each, Suggester)]
    frames = [scored.frame for scored in scores.scored_frames[0]]
    indices = list_unseen_indices(directories, frames)
    return DatasetScores(
        [[scored_frames[index] for index in indices] for scored_frames in scores.scored_frames],
        scores.errors,
        scores.excluded_count + len(frames) - len(indices),
    )


def _describe_predictor(
    predictor: Suggester | PredictionsFile, source: FrameSource, scores: DatasetScores
) -> EvaluationResult:
    """Return the metrics with the predictor's name, and what is known of its training frames."""
    metrics = build_metrics_report(scores.scored_frames[0], predictor.task)
    result = EvaluationResult(metrics, scores.errors, scores.excluded_count)
    if isinstance(predictor, PredictionsFile):
        name = predictor.path.name
        note = f"Whether the tool that wrote {name} was trained on these frames is unknown."
        return replace(result, model_name=name, notes=[note])
    directory = predictor.model_directory
    name = get_model_name(source.workspace, directory, predictor.task)
    frames = [scored.frame for scored in scores.scored_frames[0]]
    trained_count = sum(find_public_training_frames(directory, frames))
    notes = []
    if scores.excluded_count:
        excluded = format_count(scores.excluded_count, "frame")
        notes.append(f"Left out {excluded} of patients that were trained on.")
    if trained_count:
        notes.append(
            f"{name} has trained on {trained_count:,} of these "
            f"{format_count(len(frames), 'frame')}, or on near-duplicates, as part of the "
            "starter's public data. Its scores on them are optimistic."
        )
    if not _has_known_training_frames(source.workspace, directory):
        notes.append(
            f"{name} was not trained in this workspace, so it may have trained on these frames."
        )
    return replace(result, model_name=name, trained_count=trained_count, notes=notes)


def _has_known_training_frames(workspace: WorkspaceContext | None, directory: Path) -> bool:
    """A lineage's hashes are keyed, so only the workspace that wrote them can match frames."""
    if not (directory / LINEAGE_FILE_NAME).exists():
        return (directory / PUBLIC_FRAMES_FILE_NAME).exists()
    is_in_workspace = workspace and directory.resolve().parent == workspace.models_directory
    return bool(is_in_workspace and not directory.name.startswith(ADDED_MODEL_PREFIX))


def _list_predictor_facts(predictor: Suggester | PredictionsFile) -> dict[str, object]:
    if isinstance(predictor, PredictionsFile):
        digest = hashlib.sha256(predictor.path.read_bytes()).hexdigest()
        return {"predictions hash": digest, "minimum score": predictor.min_score}
    provenance = Provenance.read(predictor.model_directory)
    facts = {
        "learner": provenance.learner,
        "model hash": hash_model(predictor.model_directory),
        "parent": provenance.parent,
        "trained on snapshot": provenance.snapshot
        and f"{provenance.snapshot}, {provenance.snapshot_hash}",
        "seed": str(provenance.seed) if provenance.snapshot else None,
        "steps": provenance.completed_steps,
    }
    return {name: value for name, value in facts.items() if value is not None}
