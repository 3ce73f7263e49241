"""The live state of a round, which its process publishes for the other processes."""

import time
from pathlib import Path

from pydantic import BaseModel

from annotator.store.tables import Round
from annotator.workspace import WorkspaceContext
from learners.curves import CURVE_FILE_NAME, CurvePoint, read_curve
from learners.files import write_atomically
from learners.protocol import ProgressCallback, ignore_progress
from learners.self_training import TEACHER_FRACTION
from learners.tasks import Task

PUBLISH_INTERVAL_S = 1.0


class RoundProgress(BaseModel, frozen=True):
    """The state of a running round.

    Attributes:
        completed_fraction: Of `stage`, from 0 to 1.
        remaining_s: An estimate for `stage`, or None until it has advanced.
        student_s: An estimate for the student's stage, from the teacher's rate, until it begins.
        curve: That of the latest training stage.
    """

    round_id: int
    stage: str
    completed_fraction: float
    remaining_s: float | None = None
    student_s: float | None = None
    curve: list[CurvePoint] = []


class ProgressPublisher:
    """A `ProgressCallback` that publishes each call, and passes it on to `progress`."""

    def __init__(
        self,
        workspace: WorkspaceContext,
        task: Task,
        round_id: int,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._path = _get_progress_path(workspace, task)
        self._round_id = round_id
        self._progress = progress
        self._stage: str | None = None
        self._student_s: float | None = None
        self._start_time = self._start_fraction = self._publish_time = 0.0

    def __call__(self, stage: str, completed_fraction: float) -> None:
        now = time.monotonic()
        is_new_stage = stage != self._stage
        if is_new_stage:
            self._stage, self._start_time, self._start_fraction = stage, now, completed_fraction
        if is_new_stage or now - self._publish_time >= PUBLISH_INTERVAL_S:
            self._publish_time = now
            self._publish(stage, completed_fraction, now - self._start_time)
        self._progress(stage, completed_fraction)

    def _publish(self, stage: str, completed_fraction: float, elapsed_s: float) -> None:
        advance = completed_fraction - self._start_fraction
        if stage == "teacher" and advance > 0:
            self._student_s = elapsed_s / advance * (1 - TEACHER_FRACTION) / TEACHER_FRACTION
        elif stage == "student":
            self._student_s = None
        state = RoundProgress(
            round_id=self._round_id,
            stage=stage,
            completed_fraction=completed_fraction,
            remaining_s=elapsed_s * (1 - completed_fraction) / advance if advance > 0 else None,
            student_s=self._student_s,
        )
        with write_atomically(self._path) as partial_path:
            partial_path.write_text(state.model_dump_json())


def read_round_progress(workspace: WorkspaceContext, task: Task) -> RoundProgress | None:
    """Return the state of the round of `task` that a process is running now, if there is one."""
    if not workspace.is_locked("round"):
        return None
    try:
        state = RoundProgress.model_validate_json(_get_progress_path(workspace, task).read_bytes())
        return state.model_copy(update={"curve": _read_latest_curve(workspace, task, state)})
    except FileNotFoundError:
        # The files are deleted when the round ends, which may happen between two reads.
        return None


def delete_published_progress(workspace: WorkspaceContext) -> None:
    """Delete every task's state. The caller holds the round lock, so any state is stale."""
    for task in Task:
        _get_progress_path(workspace, task).unlink(missing_ok=True)


def get_scratch_directory(workspace: WorkspaceContext, task: Task) -> Path:
    """Return the directory that holds the files of the unfinished round of `task`."""
    return workspace.directory / "rounds" / task


def get_run_directory(workspace: WorkspaceContext, task: Task, round_id: int) -> Path:
    """Return the directory of an unfinished round's stages and their checkpoints."""
    return get_scratch_directory(workspace, task) / str(round_id)


def _get_progress_path(workspace: WorkspaceContext, task: Task) -> Path:
    return get_scratch_directory(workspace, task) / "progress.json"


def _read_latest_curve(
    workspace: WorkspaceContext, task: Task, state: RoundProgress
) -> list[CurvePoint]:
    model_directory = workspace.models_directory / Round(task=task, id=state.round_id).model_name
    # The student moves to the models directory before the promotion gate runs.
    directories = get_run_directory(workspace, task, state.round_id), model_directory
    paths = [path for directory in directories for path in directory.rglob(CURVE_FILE_NAME)]
    latest_path = max(paths, key=lambda path: path.stat().st_mtime, default=None)
    return read_curve(latest_path.parent) if latest_path else []
