"""Semi-supervised training (SSASS): a teacher pseudo-labels frames for a student."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from learners.batches import iterate_batches
from learners.model_input import get_model_input, predict_inputs
from learners.protocol import Example, Learner, Predictor, ProgressCallback, Run, ignore_progress
from learners.tasks import Task

TEACHER_FRACTION = 0.4
DOUBTFUL_SCORE_FACTOR = 0.5
FINISHED_MARKER_FILE = "finished"


def self_train(
    learner: Learner,
    examples: Sequence[Example],
    task: Task,
    start: Path | None,
    run: Run,
    teacher_share: float = TEACHER_FRACTION,
) -> Path:
    """Train a teacher on the annotated examples, then a student on those and its pseudo-labels.

    The teacher is skipped if every example has labels for `task`, or if the learner's
    `makes_pseudo_labels` attribute says that its `fit` labels frames itself. An interrupted run
    resumes.

    Args:
        start: The directory of the model to fine-tune, or None to train from scratch.
        teacher_share: The fraction of `run.budget` for the teacher.

    Returns:
        The student's model directory.
    """
    teacher = run.create_stage("teacher", teacher_share)
    student = run.create_stage("student", 1 - teacher_share)
    if getattr(learner, "makes_pseudo_labels", False):
        return fit_unless_finished(learner, examples, task, start, run.create_stage("student", 1))
    if all(task in example.labels for example in examples):
        return fit_unless_finished(
            learner, _balance_weights(examples), task, start, run.create_stage("student", 1)
        )
    annotated = [example for example in examples if example.is_read]
    fit_unless_finished(learner, annotated, task, start, teacher)
    pseudo_labelled = add_pseudo_labels(learner.load(teacher.folder), examples, task, run.progress)
    return fit_unless_finished(
        learner, _balance_weights(pseudo_labelled), task, teacher.folder, student
    )


def fit_unless_finished(
    learner: Learner, examples: Sequence[Example], task: Task, start: Path | None, run: Run
) -> Path:
    """Call `learner.fit` unless `run` has already finished, and return `run.folder`."""
    if not (run.folder / FINISHED_MARKER_FILE).exists():
        run.folder.mkdir(parents=True, exist_ok=True)
        learner.fit(examples, task, start, run)
        (run.folder / FINISHED_MARKER_FILE).touch()
    return run.folder


def add_pseudo_labels(
    teacher: Predictor,
    examples: Sequence[Example],
    task: Task,
    progress: ProgressCallback = ignore_progress,
) -> list[Example]:
    """Return `examples` with `teacher`'s predictions where labels for `task` are missing."""
    labelled = [example for example in examples if task in example.labels]
    unlabelled = [example for example in examples if task not in example.labels]
    for batch in iterate_batches(unlabelled, progress, "pseudo-labels"):
        inputs = [get_model_input(example.load) for example in batch]
        predictions = predict_inputs(teacher, inputs, task)
        for example, prediction in zip(batch, predictions, strict=True):
            doubtful = (
                replace(region, score=DOUBTFUL_SCORE_FACTOR * (region.score or 0))
                for region in prediction.doubtful
            )
            labels = {**example.labels, task: (*prediction.regions, *doubtful)}
            labelled.append(replace(example, labels=labels))
    return labelled


def _balance_weights(examples: Sequence[Example]) -> list[Example]:
    """Scale the weights so that annotated examples have at least half of the total."""
    annotated_weight = sum(example.weight for example in examples if example.is_read)
    unannotated_weight = sum(example.weight for example in examples if not example.is_read)
    factor = annotated_weight / max(annotated_weight, unannotated_weight)
    return [
        example if example.is_read else replace(example, weight=example.weight * factor)
        for example in examples
    ]
