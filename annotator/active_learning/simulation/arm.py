"""Running one simulation arm at one seed, with the real queue, rounds and promotion gate."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from sqlalchemy.orm import Session

from annotator.active_learning.queue import refill_queue
from annotator.active_learning.simulation.frames import split_simulation_frames
from annotator.active_learning.simulation.plan import (
    HeldOutScores,
    LearningCurve,
    LearningCurvePoint,
    SimulationPlan,
)
from annotator.evaluation.frames import score_frames
from annotator.exporting.models import copy_model
from annotator.imaging.records import LabelledFrame
from annotator.ingestion.frames import FrameIngester, compute_frame_key
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from annotator.settings import Settings
from annotator.store.queries.annotations import record_annotation
from annotator.store.queries.models import deploy_model, get_served_model, list_models
from annotator.store.queries.queue_items import list_waiting_items
from annotator.store.queries.rounds import list_completed_rounds, summarize_new_annotations
from annotator.store.tables import Annotation, Model, QueueItemState, Round, RoundState
from annotator.training.rounds import RoundRequest, run_round
from annotator.workspace import WorkspaceContext
from learners.angiography.unet.learner import UNetLearner
from learners.files import write_atomically
from learners.metrics.gate import compute_mean_score, compute_recall
from learners.protocol import ProgressCallback, ignore_progress
from learners.regions import Regions
from learners.tasks import Task

SIMULATED_READER = "simulated reader"
START_MODEL_NAME = "start"
UNTRAINED_MODEL_NAME = "untrained"
STEPS_PER_MINUTE = 150
"""Sizes the sample that is pseudo-labelled. The step count alone ends the training."""


def run_arm(
    plan: SimulationPlan,
    output_directory: Path,
    curve: LearningCurve,
    progress: ProgressCallback = ignore_progress,
) -> LearningCurve:
    """Run the arm and seed of `curve`, and return the curve with one point for each round.

    The curve is saved under `output_directory` after each round, and a later call resumes from it.
    """
    workspace_directory = output_directory / "runs" / f"{curve.arm.name}-{curve.seed}"
    curve_path = workspace_directory.with_suffix(".json")
    if curve_path.exists():
        curve = LearningCurve.model_validate_json(curve_path.read_bytes())
    if len(curve.points) == plan.rounds:
        return curve
    pool, held_out = split_simulation_frames(plan)
    workspace = _open_arm_workspace(plan, workspace_directory, curve, pool)
    regions_by_key = {
        compute_frame_key(workspace, frame.load()): frame.labels[plan.task] for frame in pool
    }
    for round_number in range(len(curve.points) + 1, plan.rounds + 1):
        target_count = round_number * plan.labels * curve.arm.pace
        label_count = _annotate_queue(workspace, plan.task, regions_by_key, target_count)
        round_ = _run_round_once(workspace, plan, round_number, progress)
        point = LearningCurvePoint(
            labels=label_count,
            promoted=round_.state is RoundState.PROMOTED,
            **_score_served_model(workspace, plan.task, held_out).model_dump(),
        )
        curve.points.append(point)
        with write_atomically(curve_path) as partial_path:
            partial_path.write_text(curve.model_dump_json())
    workspace.engine.dispose()
    shutil.rmtree(workspace_directory)
    return curve


def _open_arm_workspace(
    plan: SimulationPlan, directory: Path, curve: LearningCurve, pool: Sequence[LabelledFrame]
) -> WorkspaceContext:
    """Open the arm's own workspace, which ignores the user's settings, and add `pool` once."""
    settings = Settings.model_construct().model_dump() | {
        "strategy": curve.arm.strategy,
        "pseudo_labels": curve.arm.pseudo_labels,
        "queue_size": plan.labels * curve.arm.pace,
    }
    workspace = WorkspaceContext(directory, **settings)
    # Splits follow from the hash key, so the arms of one seed get the same splits.
    workspace.secrets.hash_key = f"seed {curve.seed}"
    with workspace.sessions.begin() as session:
        name = START_MODEL_NAME if plan.model else UNTRAINED_MODEL_NAME
        if not any(model.name == name for model in list_models(session)):
            ingester = FrameIngester(workspace, session)
            for frame in pool:
                ingester.add_labelled_frame(replace(frame, labels={}))
            _deploy_initial_model(workspace, session, plan, name, curve.seed)
    return workspace


def _deploy_initial_model(
    workspace: WorkspaceContext, session: Session, plan: SimulationPlan, name: str, seed: int
) -> None:
    """Replace the starter by the plan's model, or else by an untrained one."""
    model_directory = workspace.models_directory / name
    if plan.model:
        copy_model(plan.model, model_directory)
    else:
        learner = UNetLearner(imagenet=plan.imagenet, frame_px=plan.side_px)
        learner.write_untrained(model_directory, seed)
        Provenance(learner="unet", tasks=(plan.task,), minutes=0).write(model_directory)
    learner_name = Provenance.read(model_directory).learner
    model = Model(name=name, task=plan.task, learner=learner_name, directory=name)
    deploy_model(session, model, "initial model of a simulation")


def _annotate_queue(
    workspace: WorkspaceContext,
    task: Task,
    regions_by_key: Mapping[str, Regions],
    target_count: int,
) -> int:
    """Annotate one full queue unless there are `target_count` annotations, and return the count."""
    with workspace.sessions.begin() as session:
        annotation_count, _ = summarize_new_annotations(session, task)
        if annotation_count >= target_count:
            return annotation_count
        refill_queue(workspace, task)
        items = list_waiting_items(session, task)
        for item in items:
            regions = regions_by_key[item.frame.key]
            annotation = Annotation(
                task=task,
                frame_id=item.frame_id,
                source=str(item.id),
                reader=SIMULATED_READER,
                regions={str(index): region for index, region in enumerate(regions)},
            )
            item.state = QueueItemState.ANNOTATED
            record_annotation(session, annotation)
        return annotation_count + len(items)


def _run_round_once(
    workspace: WorkspaceContext, plan: SimulationPlan, round_number: int, progress: ProgressCallback
) -> Round:
    """Run the round, unless it was completed before an interruption."""
    with workspace.sessions() as session:
        completed_rounds = list_completed_rounds(session)
    if len(completed_rounds) >= round_number:
        return completed_rounds[round_number - 1]
    request = RoundRequest(minutes=plan.steps / STEPS_PER_MINUTE, steps=plan.steps)
    return run_round(workspace, plan.task, request, progress)


def _score_served_model(
    workspace: WorkspaceContext, task: Task, held_out: Sequence[LabelledFrame]
) -> HeldOutScores:
    with workspace.sessions() as session:
        model = get_served_model(session, task)
    return score_model(
        workspace.models_directory / model.directory if model else None, task, held_out
    )


def score_model(
    model_directory: Path | None, task: Task, held_out: Sequence[LabelledFrame]
) -> HeldOutScores:
    """Return the scores on `held_out`. A `model_directory` of None predicts nothing."""
    suggester = Suggester(model_directory, task) if model_directory else None
    scores = [scored.score for scored in score_frames(suggester, held_out, task)]
    corrections = fmean(score.correction_count for score in scores)
    return HeldOutScores(
        score=round(compute_mean_score(task, scores), 4),
        corrections=round(corrections, 4),
        recall=round(compute_recall(scores), 4),
    )
