"""Starting rounds in a subprocess: on request, after enough annotations, or on a schedule."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import takewhile

from sqlalchemy.orm import Session

from annotator.distributed.subprocesses import SupervisedProcess
from annotator.settings import Settings
from annotator.store.queries.rounds import list_recent_rounds, summarize_new_annotations
from annotator.store.tables import Round, RoundState, get_utc_now
from annotator.workspace import WorkspaceContext
from learners.tasks import Task

RETRY_DELAYS = [timedelta(minutes=minutes) for minutes in (1, 5, 30, 180)]
"""The delay after the first consecutive failed round, after the second, and so on."""
log = logging.getLogger(__name__)


class SchedulerState(StrEnum):
    """What the scheduler is doing for a task, besides what a round itself records."""

    IDLE = "idle"
    REQUESTED = "requested"
    RUNNING = "running"
    """The subprocess is alive. It records its round only once it has loaded its libraries."""
    EXITING = "exiting"
    """The subprocess is alive, and its round has ended."""
    CRASHED = "crashed"
    """The latest subprocess failed, and no round has ended since it started."""


@dataclass(frozen=True)
class _RunningRound:
    task: Task
    subprocess: SupervisedProcess
    started_at: datetime


class RoundScheduler:
    """Runs at most one `annotator train` subprocess at a time. Call `poll` regularly."""

    def __init__(self, workspace: WorkspaceContext) -> None:
        self.workspace = workspace
        self._requested_tasks: set[Task] = set()
        self._running: _RunningRound | None = None
        self._latest_by_task: dict[Task, _RunningRound] = {}
        self._paused_until = 0.0
        self.log_path = workspace.directory / "logs" / "rounds.log"

    def request_round(self, task: Task) -> None:
        """Make a later `poll` start a round of `task`, unless one is running now."""
        latest = self._latest_by_task.get(task)
        if latest is None or not latest.subprocess.is_alive:
            self._requested_tasks.add(task)

    def get_state(self, task: Task) -> SchedulerState:
        """Return the state of `task`. Like `request_round`, it may be called from any thread."""
        if task in self._requested_tasks:
            return SchedulerState.REQUESTED
        latest = self._latest_by_task.get(task)
        if latest is None:
            return SchedulerState.IDLE
        is_alive = latest.subprocess.is_alive
        with self.workspace.sessions() as session:
            has_ended = any(
                round_.finished_at and round_.finished_at >= latest.started_at
                for round_ in list_recent_rounds(session, task, limit=1)
            )
        if is_alive:
            return SchedulerState.EXITING if has_ended else SchedulerState.RUNNING
        has_crashed = latest.subprocess.process.returncode and not has_ended
        return SchedulerState.CRASHED if has_crashed else SchedulerState.IDLE

    def poll(self, tasks: Iterable[Task]) -> None:
        """Reap a finished subprocess, then start a requested round or a due one among `tasks`."""
        if self._running and not self._running.subprocess.is_alive:
            self._reap_subprocess(self._running)
        if self._running or self.workspace.is_locked("round"):
            return
        due_tasks = self._list_due_tasks(tasks)
        if task := next(iter([*self._requested_tasks, *due_tasks]), None):
            self._start_subprocess(task)

    def stop(self) -> None:
        """Stop the subprocess, if there is one. Its round is resumed by the next one."""
        if self._running:
            self._running.subprocess.stop()
            self._running = None

    def _list_due_tasks(self, tasks: Iterable[Task]) -> list[Task]:
        if time.monotonic() < self._paused_until:
            return []
        with self.workspace.sessions() as session:
            return [task for task in tasks if is_round_due(session, task, self.workspace.settings)]

    def _start_subprocess(self, task: Task) -> None:
        log.info("A %s round has started", task)
        directory = self.workspace.directory
        command = ["annotator", "train", "--workspace", str(directory), "--task", task]
        started_at = get_utc_now()
        subprocess = SupervisedProcess(command, self.log_path)
        self._running = self._latest_by_task[task] = _RunningRound(task, subprocess, started_at)
        # Last, so that `get_state` never finds the task idle in between.
        self._requested_tasks.discard(task)

    def _reap_subprocess(self, running: _RunningRound) -> None:
        with self.workspace.sessions() as session:
            for round_ in list_recent_rounds(session, running.task, limit=1):
                if decision := round_.promotion_decision:
                    log.info("Round %d, %s: %s", round_.id, round_.state, decision.reason)
        # A process that fails before it records a round leaves that round due.
        if running.subprocess.process.returncode > 0:
            self._paused_until = time.monotonic() + RETRY_DELAYS[0].total_seconds()
        self.stop()


def is_round_due(session: Session, task: Task, settings: Settings) -> bool:
    """Return whether a round of `task` should start. The round lock must be free.

    A round in the running state was then interrupted, and is due. A failed round is retried after
    each of `RETRY_DELAYS`; after the last one, only new annotations make a round due.
    """
    rounds = list_recent_rounds(session, task, limit=len(RETRY_DELAYS) + 1)
    if rounds and rounds[0].state is RoundState.RUNNING:
        return True
    failures = list(takewhile(lambda round_: round_.state is RoundState.FAILED, rounds))
    if 0 < len(failures) <= len(RETRY_DELAYS):
        failed_at = failures[0].finished_at or failures[0].started_at
        if get_utc_now() - failed_at < RETRY_DELAYS[len(failures) - 1]:
            return False
        # The annotations of a failed round still count as new.
        rounds = rounds[len(failures) :]
    return _has_enough_annotations(session, task, settings, rounds[0] if rounds else None)


def _has_enough_annotations(
    session: Session, task: Task, settings: Settings, last_round: Round | None
) -> bool:
    last_annotation_id = last_round.last_annotation_id if last_round else 0
    new_count, earliest_time = summarize_new_annotations(session, task, last_annotation_id)
    if earliest_time is None:
        return False
    elapsed = get_utc_now() - (last_round.started_at if last_round else earliest_time)
    is_scheduled = timedelta(0) < timedelta(hours=settings.round_every_hours) <= elapsed
    return is_scheduled or 0 < settings.round_after_readings <= new_count
