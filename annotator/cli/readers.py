"""The `readers` commands."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from annotator.cli.console import (
    print_table,
)
from annotator.cli.options import (
    JsonOption,
    TaskOption,
    WorkspaceOption,
    open_existing_workspace,
)
from learners.errors import UserError
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.reports.readers import ReaderReport

TABLE_HEADER = (
    "Reader",
    "Readings",
    "Seconds with suggestions",
    "Seconds without",
    "Read twice",
    "Dice",
    "Lesion F1",
    "Kappa",
)

app = typer.Typer()


@app.callback(invoke_without_command=True)
def print_readers(
    context: typer.Context,
    task: TaskOption = Task.STENOSIS,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Show each reader's speed and agreement, or invite one."""
    context.obj = workspace_directory
    if context.invoked_subcommand:
        return
    from annotator.reports.readers import build_reader_reports

    with open_existing_workspace(workspace_directory).sessions() as session:
        reports = build_reader_reports(session, task)
    if as_json:
        print(json.dumps([asdict(report) for report in reports], indent=2))
    else:
        print_table(TABLE_HEADER, map(_build_row, reports))


def _build_row(report: ReaderReport) -> tuple[object, ...]:
    agreement = asdict(report.agreement).values() if report.agreement else (0, None, None, None)
    return report.reader, report.readings, report.seconds_aided, report.seconds_unaided, *agreement


@app.command("invite")
def print_signup_link(context: typer.Context, workspace_directory: WorkspaceOption = None) -> None:
    """Print the link at which a new reader signs up."""
    from backend.client import LabelStudioClient
    from backend.server import LOOPBACK

    workspace = open_existing_workspace(workspace_directory or context.obj)
    if external_project := workspace.secrets.joined:
        raise UserError(f"ask the administrator of {external_project.address} to invite readers")
    if not workspace.is_locked("up"):
        raise UserError("Label Studio is not running; start it with `annotator up`")
    local_url = f"http://{LOOPBACK}:{workspace.port_file.read_text()}"
    signup_path = LabelStudioClient(local_url, workspace.secrets.token).get_signup_path()
    print((workspace.settings.public_address or local_url) + signup_path)
