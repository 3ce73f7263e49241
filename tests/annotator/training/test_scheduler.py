"""Scheduling after rounds that fail, are killed or are interrupted."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from sqlalchemy import select, update

from annotator.imaging.records import Split
from annotator.settings import Settings
from annotator.store.tables import Round, get_utc_now
from annotator.training.rounds import MAX_KILL_COUNT, RoundRequest, run_round
from annotator.training.scheduler import RETRY_DELAYS, RoundScheduler, is_round_due
from learners.errors import UserError
from learners.tasks import Task
from tests.support.factories import (
    StubLearner,
    add_labelled_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

pytestmark = pytest.mark.usefixtures("stub_learner")
REQUEST = RoundRequest("stub_learner")


class SimulatedKill(BaseException):
    """Simulates SIGKILL: no exception handler in a round catches it."""


@pytest.fixture
def fail_round(workspace, monkeypatch):
    add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (make_lesion(),))

    def run_failing_round(error, request=REQUEST, expected=None):
        def raise_error(*_):
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(StubLearner, "fit", raise_error)
            with pytest.raises(expected or type(error)):
                run_round(workspace, Task.STENOSIS, request)

    return run_failing_round


def is_due_after(workspace, delay, round_after_readings=1):
    with workspace.sessions.begin() as session:
        session.execute(update(Round).values(finished_at=get_utc_now() - delay))
        return is_round_due(
            session, Task.STENOSIS, Settings(round_after_readings=round_after_readings)
        )


def test_is_round_due_retries_with_backoff_and_then_needs_new_annotations(workspace, fail_round):
    for delay in RETRY_DELAYS:
        fail_round(OSError())
        assert not is_due_after(workspace, delay / 2)
        assert is_due_after(workspace, delay)
        assert not is_due_after(workspace, delay, round_after_readings=0)
    fail_round(OSError())
    assert not is_due_after(workspace, timedelta(days=9))
    add_labelled_frame(workspace, draw_texture(1), Split.TRAIN, (make_lesion(),))
    assert is_due_after(workspace, timedelta(0))


def test_run_round_reports_gpu_out_of_memory_in_one_line(workspace, fail_round):
    fail_round(torch.OutOfMemoryError("CUDA out of memory.\nTried to"), expected=UserError)
    [round_] = fetch_rows(workspace, select(Round))
    assert (round_.state, round_.promotion_decision.reason[:25]) == (
        "failed",
        "the GPU ran out of memory",
    )


def test_run_round_fails_after_max_kill_count(workspace, fail_round):
    for _ in range(MAX_KILL_COUNT):
        fail_round(SimulatedKill())
        assert is_due_after(workspace, timedelta(0))
    with pytest.raises(UserError, match="killed 3 times"):
        run_round(workspace, Task.STENOSIS, RoundRequest())
    assert [round_.state for round_ in fetch_rows(workspace, select(Round))] == ["failed"]
    assert not is_due_after(workspace, timedelta(0))


def test_run_round_resumes_with_its_step_budget_after_any_number_of_interrupts(
    workspace, fail_round, monkeypatch
):
    for _ in range(MAX_KILL_COUNT + 1):
        fail_round(KeyboardInterrupt(), RoundRequest("stub_learner", steps=7))
    original_fit = StubLearner.fit
    step_budgets = []

    def record_budget(self, examples, task, start, run):
        step_budgets.append(run.budget.steps)
        original_fit(self, examples, task, start, run)

    monkeypatch.setattr(StubLearner, "fit", record_budget)
    assert run_round(workspace, Task.STENOSIS, RoundRequest()).id == 1
    workspace.settings.round_steps = 5
    run_round(workspace, Task.STENOSIS, REQUEST)
    run_round(workspace, Task.STENOSIS, RoundRequest("stub_learner", minutes=1))
    assert step_budgets == [7, 5, None]


def test_scheduler_pauses_after_a_process_that_fails_without_a_round(workspace, monkeypatch):
    add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (make_lesion(),))
    workspace.settings.round_after_readings = 1
    commands = []
    failed_process = SimpleNamespace(
        is_alive=False, process=SimpleNamespace(returncode=1), stop=list
    )

    def start_failing_process(command, log_path):
        commands.append(command)
        return failed_process

    monkeypatch.setattr("annotator.training.scheduler.SupervisedProcess", start_failing_process)
    scheduler = RoundScheduler(workspace)
    for _ in range(3):
        scheduler.poll([Task.STENOSIS])
    assert len(commands) == 1
    scheduler.request_round(Task.STENOSIS)
    scheduler.poll([Task.STENOSIS])
    assert len(commands) == 2
