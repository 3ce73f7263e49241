"""Running a round on a snapshot, and recording the promotion gate's decision."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from annotator.reports.round_progress import (
    ProgressPublisher,
    delete_published_progress,
    get_run_directory,
    get_scratch_directory,
)
from annotator.snapshots import storage
from annotator.snapshots.content import Snapshot, capture_snapshot
from annotator.store.queries.models import deploy_model
from annotator.store.queries.rounds import get_round
from annotator.store.queries.snapshots import list_untrainable_frame_keys
from annotator.store.tables import Model, Round, RoundState, get_utc_now
from annotator.training.candidate import RoundInputs, train_candidate
from annotator.training.plan import (
    RoundPlan,
    RoundRequest,
    create_round,
    get_plan_path,
    resume_round,
)
from annotator.training.promotion import compare_with_served_model
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.inference.device import is_out_of_memory
from learners.metrics.gate import PromotionDecision
from learners.plurals import format_count
from learners.protocol import Budget, ProgressCallback, Run, ignore_progress
from learners.registry import make_learner
from learners.tasks import Task

__all__ = ["MAX_KILL_COUNT", "RoundRequest", "run_round"]

MAX_KILL_COUNT = 3
log = logging.getLogger(__name__)


def run_round(
    workspace: WorkspaceContext,
    task: Task,
    request: RoundRequest,
    progress: ProgressCallback = ignore_progress,
) -> Round:
    """Train a candidate model, and serve it if it passes the promotion gate.

    An interrupted round is resumed, unless `request` names other parameters than it had.
    An error is recorded as a failed round and then raised.

    Returns:
        The finished round, with its state and promotion decision.
    """
    with workspace.hold_lock("round", f"a round is already running in {workspace.directory}"):
        delete_published_progress(workspace)
        inputs = _open_round(workspace, task, request)
        round_, plan = inputs.round_, inputs.plan
        plan_path = get_plan_path(workspace, round_)
        progress = ProgressPublisher(workspace, task, round_.id, progress)
        try:
            _count_attempt(plan, plan_path)
            run = _build_run(workspace, round_, plan, progress)
            inputs = replace(inputs, snapshot=_pin_snapshot(workspace, inputs, run.folder))
            candidate = train_candidate(workspace, inputs, run)
            decision = compare_with_served_model(workspace, candidate, progress)
            return _finish_round(workspace, round_, candidate, decision)
        except KeyboardInterrupt:
            # An orderly stop does not count as a kill.
            if plan_path.exists():
                plan.write(plan_path)
            raise
        except Exception as error:
            cause = _describe_failure(error)
            _finish_round(workspace, round_, None, PromotionDecision(False, cause))
            if is_out_of_memory(error):
                raise UserError(cause) from error
            raise


def _open_round(workspace: WorkspaceContext, task: Task, request: RoundRequest) -> RoundInputs:
    """Resume or create the round. An invalid `request` is refused without recording one."""
    if request.snapshot is None:
        snapshot = capture_snapshot(workspace, "")
    else:
        snapshot = storage.load_snapshot(workspace, request.snapshot)
        request = replace(request, snapshot=snapshot.name)
    with workspace.sessions.begin() as session:
        if round_ := resume_round(workspace, session, task, request):
            plan = RoundPlan.read(get_plan_path(workspace, round_))
        else:
            round_, plan = create_round(workspace, session, task, request, snapshot)
        learner = make_learner(round_.learner, task, **round_.options)
        plan.write(get_plan_path(workspace, round_))
    return RoundInputs(round_, plan, learner, snapshot)


def _build_run(
    workspace: WorkspaceContext, round_: Round, plan: RoundPlan, progress: ProgressCallback
) -> Run:
    return Run(
        get_run_directory(workspace, round_.task, round_.id),
        Budget(round_.minutes, plan.steps),
        round_.id if plan.seed is None else plan.seed,
        progress,
        learning_rate=plan.learning_rate,
        stops_at_plateau=plan.until_plateau,
    )


def _pin_snapshot(
    workspace: WorkspaceContext, inputs: RoundInputs, run_directory: Path
) -> Snapshot:
    """Return the snapshot of the round's first attempt, which its checkpoints were trained on.

    A round that took its own snapshot starts again if any of its training frames is now held out.
    """
    snapshot = inputs.snapshot
    if name := inputs.plan.snapshot:
        snapshot = snapshot if snapshot.name == name else storage.load_snapshot(workspace, name)
        if moved_count := _count_moved_frames(workspace, snapshot):
            log.warning(
                "Snapshot %s trains on %s now held out; the new model is never scored on those",
                name,
                format_count(moved_count, "frame that is", "frames that are"),
            )
        return snapshot
    path = run_directory / f"snapshot{storage.SUFFIX}"
    if path.exists():
        pinned = storage.read_snapshot(path)
        if not _count_moved_frames(workspace, pinned):
            return pinned
        shutil.rmtree(run_directory)
    snapshot = replace(snapshot, name=f"{storage.ROUND_NAME_PREFIX}{inputs.round_.id}")
    storage.write_snapshot(snapshot, path)
    return snapshot


def _count_moved_frames(workspace: WorkspaceContext, snapshot: Snapshot) -> int:
    with workspace.sessions() as session:
        untrainable_keys = list_untrainable_frame_keys(session)
    return sum(entry.is_trainable and entry.key in untrainable_keys for entry in snapshot.entries)


def _count_attempt(plan: RoundPlan, plan_path: Path) -> None:
    """Store an incremented `kill_count` in advance, since a killed process cannot store it."""
    if plan.kill_count >= MAX_KILL_COUNT:
        raise UserError(
            f"the round's process was killed {plan.kill_count} times, probably for lack of memory"
        )
    plan.model_copy(update={"kill_count": plan.kill_count + 1}).write(plan_path)


def _describe_failure(error: Exception) -> str:
    if is_out_of_memory(error):
        return 'the GPU ran out of memory; free some, or set device = "cpu"'
    message = error.strerror if isinstance(error, OSError) else str(error)
    return message or type(error).__name__


def _finish_round(
    workspace: WorkspaceContext, round_: Round, candidate: Model | None, decision: PromotionDecision
) -> Round:
    """Record the round's result. A `candidate` of None means that the round failed."""
    # This comes first because the round may have failed when its checkpoints filled the disk.
    shutil.rmtree(get_scratch_directory(workspace, round_.task), ignore_errors=True)
    with workspace.sessions.begin() as session:
        round_ = get_round(session, round_.id)
        round_.promotion_decision = decision
        round_.finished_at = get_utc_now()
        if candidate is None:
            round_.state = RoundState.FAILED
            return round_
        session.add(candidate)
        round_.state = RoundState.PROMOTED if decision.promote else RoundState.NOT_PROMOTED
        if decision.promote:
            deploy_model(session, candidate, decision.reason)
        return round_
