"""The `status` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import annotator
from annotator.cli.console import TIME_FORMAT, print_table
from annotator.cli.options import JsonOption, WorkspaceOption
from learners.plurals import format_count
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.reports.status import TaskStatus, WorkspaceStatus


def print_status(as_json: JsonOption = False, workspace_directory: WorkspaceOption = None) -> None:
    """Show counts, served models, the queue and the last rounds."""
    status = annotator.Workspace(workspace_directory).get_status()
    if as_json:
        print(status.model_dump_json(indent=2))
        return
    _print_counts(status)
    used_tasks = {task: each for task, each in status.tasks.items() if each.used}
    _print_tasks(used_tasks)
    for task, task_status in used_tasks.items():
        _print_task_notes(task, task_status)
    if status.imports:
        _print_imports(status)
    if status.rounds:
        _print_rounds(status)


def _print_counts(status: WorkspaceStatus) -> None:
    if status.frames:
        splits = (f"{count:,} {split}" for split, count in status.splits.items() if count)
        print(f"Frames   {status.frames:,} ({', '.join(splits)})")
        print(f"Patients {status.patients}")
    else:
        print("Frames   0")
    print(f"Device   {status.device}")
    print(f"Servers  {'running' if status.running else 'stopped'}\n")


def _print_tasks(tasks: dict[Task, TaskStatus]) -> None:
    """Print one row for each task. A queue column that is zero in every row is omitted."""
    statuses = tasks.values()
    columns: dict[str, Sequence[object]] = {
        "Task": list(tasks),
        "Served model": [status.served or "none yet" for status in statuses],
        "Readings": [status.readings for status in statuses],
        "Frames read": [status.frames_read for status in statuses],
    }
    queue_columns = {
        "Waiting": [status.waiting for status in statuses],
        "Skipped": [status.skipped for status in statuses],
        "Disputed": [status.disputed for status in statuses],
    }
    columns |= {title: counts for title, counts in queue_columns.items() if any(counts)}
    print_table(list(columns), zip(*columns.values(), strict=True))


def _print_task_notes(task: Task, status: TaskStatus) -> None:
    if any(status.regions.values()):
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in status.regions.items())
        print(f"\n{task}: of the regions in recent readings, {counts}.")
    if status.withheld:
        frames = format_count(status.withheld, "frame is", "frames are")
        print(f"\n{task}: {frames} withheld; `annotator audit --task {task}` says why.")
    missing_validation = status.describe_missing_validation(task)
    if missing_validation and (status.readings or status.waiting):
        print(f"\n{task}: {missing_validation}.")


def _print_imports(status: WorkspaceStatus) -> None:
    rows = [
        (import_.id, import_.added_at.strftime(TIME_FORMAT), import_.frames, import_.description)
        for import_ in status.imports
    ]
    print()
    print_table(("Import", "Added (UTC)", "Frames", "Content"), rows)


def _print_rounds(status: WorkspaceStatus) -> None:
    rows = [
        (
            round_.number,
            round_.task,
            round_.started_at.strftime(TIME_FORMAT),
            round_.state,
            round_.describe_scores(),
            round_.verdict and round_.verdict.reason,
        )
        for round_ in status.rounds
    ]
    print()
    print_table(("Round", "Task", "Started (UTC)", "State", "Scores", "Reason"), rows)
