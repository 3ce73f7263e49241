"""The `up` command."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.console import print_stderr, show_progress
from annotator.cli.options import BurnedInOption, WorkspaceOption, open_workspace
from learners.errors import UserError
from learners.plurals import format_count
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.server.supervisor import Supervisor
    from annotator.workspace import WorkspaceContext

MANAGED_START_MESSAGE = (
    "Starting Label Studio and filling the queue; the first time takes about a minute."
)
EXTERNAL_START_MESSAGE = "Fetching the project's images and readings."


def run_servers(
    paths: Annotated[
        list[Path] | None, typer.Argument(description="Files or directories to add first.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", description="Add synthetic frames.")] = False,
    tasks: Annotated[
        list[Task] | None,
        typer.Option(
            "--task",
            case_sensitive=False,
            description="A task to open a project for; may be repeated.",
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(ge=1, le=65535, description="Label Studio's port.")
    ] = None,
    backend_port: Annotated[
        int | None,
        typer.Option(ge=1, le=65535, description="The backend's and the dashboard's port."),
    ] = None,
    label_studio_url: Annotated[
        str | None,
        typer.Option(
            "--label-studio",
            metavar="URL",
            description="Use this Label Studio instead of starting one.",
        ),
    ] = None,
    project_id: Annotated[
        int | None, typer.Option("--project", ge=1, description="The project id on --label-studio.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="ANNOTATOR_TOKEN", description="A personal or legacy token for --label-studio."
        ),
    ] = None,
    label_options: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="NAME[=MEANING]",
            description="What a project's label or choice means: stenosis (the default), mild, "
            "a grade, normal, unreadable, vessel or ignore. May be repeated, and is stored.",
        ),
    ] = None,
    prefill: Annotated[
        bool,
        typer.Option(
            "--prefill", description="Set --project to pre-fill tasks with the suggestions."
        ),
    ] = False,
    allow_burned_in: BurnedInOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Start Label Studio, the ML backend and retraining. Ctrl-C stops them."""
    from annotator.ingestion.inputs import check_input_paths
    from annotator.server.supervisor import Supervisor
    from annotator.sync.label_options import save_label_options
    from annotator.workspace import ExternalProjectConfig, resolve_workspace_directory

    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    if demo:
        workspace_directory = _select_demo_directory(tasks or [], workspace_directory)
    check_input_paths(paths or [], resolve_workspace_directory(workspace_directory))
    workspace = open_workspace(workspace_directory, port=port, backend_port=backend_port)
    external_project = workspace.secrets.joined
    if label_studio_url or project_id or prefill:
        if not (label_studio_url and project_id and token):
            raise UserError("to join a project, give --label-studio, --project and ANNOTATOR_TOKEN")
        external_project = ExternalProjectConfig(
            address=label_studio_url, token=token, project=project_id, prefill=prefill
        )
    save_label_options(workspace, external_project, label_options or [])
    with (
        suppress(KeyboardInterrupt),
        Supervisor(workspace, tasks or [], external_project) as supervisor,
    ):
        _withdraw_misrouted_annotations(workspace)
        if demo:
            _add_demos(workspace, tasks or [Task.STENOSIS])
        if paths:
            _add_paths(workspace, paths, allow_burned_in=allow_burned_in)
        print_stderr(EXTERNAL_START_MESSAGE if external_project else MANAGED_START_MESSAGE)
        supervisor.run(on_ready=lambda: _print_login_details(supervisor))
    print_stderr("Stopped.")


def _withdraw_misrouted_annotations(workspace: WorkspaceContext) -> None:
    from annotator.store.queries.misrouted_annotations import withdraw_misrouted_annotations

    with workspace.sessions.begin() as session:
        if count := withdraw_misrouted_annotations(session):
            print_stderr(f"Withdrew {format_count(count, 'reading')} stored under the wrong task.")


def _select_demo_directory(tasks: list[Task], workspace_directory: Path | None) -> Path | None:
    from annotator.demo import select_demo_directory

    directory = select_demo_directory(tasks, workspace_directory)
    if directory != workspace_directory:
        print_stderr(f"The CT demo has its own workspace; pass --workspace {directory} to use it.")
    return directory


def _add_demos(workspace: WorkspaceContext, tasks: list[Task]) -> None:
    from annotator.demo import list_demos

    with show_progress() as progress:
        for demo in list_demos(tasks):
            print_stderr(demo.add(workspace, progress), demo.notice)


def _add_paths(workspace: WorkspaceContext, paths: list[Path], *, allow_burned_in: bool) -> None:
    from annotator.ingestion.add import add_paths

    with show_progress() as progress:
        result = add_paths(workspace, paths, progress, allow_burned_in=allow_burned_in)
    print_stderr(result, *result.notes, *result.errors)


def _print_login_details(supervisor: Supervisor) -> None:
    workspace = supervisor.workspace
    base_url = workspace.settings.public_address or supervisor.client.base_url
    # Output that is not a terminal may be a log, and secrets are never logged.
    password = workspace.secrets.password if sys.stdout.isatty() else f"in {workspace.secrets_file}"
    for synchronizer in supervisor.synchronizers:
        print(f"Read {synchronizer.task:<9} {base_url}/projects/{synchronizer.project.id}/data")
    print(f"Dashboard      http://127.0.0.1:{workspace.settings.backend_port}/")
    print(f"Email          {workspace.secrets.email}")
    print(f"Password       {password}")
    print('Ready. Log in and press "Label All Tasks". Ctrl-C stops everything.', flush=True)
