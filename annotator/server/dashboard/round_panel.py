"""The state of a task's current or latest round, which the overview polls."""

from dataclasses import dataclass
from pathlib import Path

from annotator.reports.round_progress import RoundProgress, read_round_progress
from annotator.reports.status import RoundStatus, get_round_status
from annotator.server.dashboard.chart import LossChart, build_loss_chart
from annotator.store.queries.models import get_current_deployment
from annotator.store.queries.rounds import list_recent_rounds
from annotator.training.scheduler import RoundScheduler, SchedulerState
from learners.curves import read_curve
from learners.plurals import format_count
from learners.tasks import Task

SECONDS_PER_MINUTE = 60


@dataclass(frozen=True)
class RoundPanel:
    """What the panel displays.

    Attributes:
        progress: Set while any process runs a round of the task, the scheduler's or another.
        version: Changes when the rest of the overview is outdated by a round or a deployment.
    """

    scheduler_state: SchedulerState
    progress: RoundProgress | None
    latest_round: RoundStatus | None
    loss_chart: LossChart | None
    version: str
    log_path: Path

    @property
    def is_busy(self) -> bool:
        """Whether a request for a round would be redundant."""
        is_idle = self.scheduler_state in (SchedulerState.IDLE, SchedulerState.CRASHED)
        return self.progress is not None or not is_idle

    def describe_time_left(self) -> str | None:
        """Return the time left of all training, or else of the stage. None without an estimate."""
        progress = self.progress
        if progress is None or progress.remaining_s is None:
            return None
        if progress.student_s is None and progress.stage != "student":
            return f"about {_format_duration(progress.remaining_s)} left in this stage"
        remaining_s = progress.remaining_s + (progress.student_s or 0)
        return f"about {_format_duration(remaining_s)} of training left"


def build_round_panel(scheduler: RoundScheduler, task: Task) -> RoundPanel:
    """Return the panel of `task`, with the loss of its running round or else of its latest one."""
    workspace = scheduler.workspace
    scheduler_state = scheduler.get_state(task)
    progress = read_round_progress(workspace, task)
    with workspace.sessions() as session:
        rounds = list_recent_rounds(session, task, limit=1)
        latest_round = get_round_status(workspace, session, rounds[0]) if rounds else None
        deployment = get_current_deployment(session, task)
    curve = progress.curve if progress else []
    is_starting = scheduler_state in (SchedulerState.REQUESTED, SchedulerState.RUNNING)
    if latest_round and latest_round.model and not (progress or is_starting):
        curve = read_curve(workspace.models_directory / latest_round.model)
    round_version = f"{rounds[0].id} {rounds[0].state}" if rounds else ""
    version = f"{round_version} {deployment.id if deployment else 0}"
    chart = build_loss_chart(curve)
    return RoundPanel(scheduler_state, progress, latest_round, chart, version, scheduler.log_path)


def _format_duration(duration_s: float) -> str:
    if duration_s < 1.5 * SECONDS_PER_MINUTE:
        return format_count(round(duration_s), "second")
    minutes = duration_s / SECONDS_PER_MINUTE
    return f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.1f} hours"
