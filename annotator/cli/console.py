"""Terminal output that the commands share: messages, tables and progress."""

import sys
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from learners.protocol import ProgressCallback

FIRST_PROGRESS_LOG_DELAY_S = 2
PROGRESS_LOG_INTERVAL_S = 10
# Wide enough that no row wraps, so that scripts can read a table line by line.
MAX_TABLE_WIDTH = 10_000
TIME_FORMAT = "%Y-%m-%d %H:%M"


def print_stderr(*lines: object) -> None:
    """Print each of `lines` to stderr."""
    for line in lines:
        print(line, file=sys.stderr)


def exit_on_errors(errors: Sequence[object]) -> None:
    """If there are `errors`, print them to stderr and exit with code 1."""
    if errors:
        print_stderr(*errors)
        raise typer.Exit(1)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table without borders. None is shown as a dash, and cells are never markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if cell is None else str(cell) for cell in row))
    console = Console(width=MAX_TABLE_WIDTH, color_system=None, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def print_metrics(metrics: Mapping[str, object]) -> None:
    """Print one line for each metric."""
    for name, value in metrics.items():
        print(f"{name.replace('_', ' '):<33} {'-' if value is None else value}", flush=True)


@contextmanager
def show_progress() -> Generator[ProgressCallback]:
    """Yield a callback that draws a bar if stderr is a terminal, and else logs periodically."""
    if not sys.stderr.isatty():
        yield _ProgressLogger()
        return
    from rich.console import Console
    from rich.progress import Progress as ProgressBar

    with ProgressBar(console=Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task("starting", total=1)

        def update_bar(stage: str, fraction: float) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task_id, description=stage)
            bar.update(task_id, completed=fraction)

        yield update_bar


class _ProgressLogger:
    def __init__(self) -> None:
        self._next_log_time = time.monotonic() + FIRST_PROGRESS_LOG_DELAY_S

    def __call__(self, stage: str, fraction: float) -> None:
        if time.monotonic() > self._next_log_time:
            self._next_log_time = time.monotonic() + PROGRESS_LOG_INTERVAL_S
            print_stderr(f"{stage}: {fraction:.0%}")
