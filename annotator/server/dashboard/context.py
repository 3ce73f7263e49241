"""What every page of the dashboard shares: the task, the templates, URLs and commands."""

import re
import secrets
import shlex
import shutil
import sysconfig
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from annotator.reports.status import format_metric_name
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.project_links import find_project_link
from annotator.store.queries.reports import list_used_tasks, select_default_task
from annotator.workspace import WorkspaceContext
from learners.plurals import format_count
from learners.tasks import Task

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; script-src 'self'; "
    "connect-src 'self'; style-src 'self' 'unsafe-inline'; form-action 'self'; "
    "frame-ancestors 'none'",
    # Patients' images stay out of the browser's disk cache, and `redact` takes effect at once.
    "Cache-Control": "no-store",
}
_QUOTED_COMMAND_PATTERN = re.compile(r"`annotator ([a-z -]+)`")
_TEMPLATES = Environment(
    loader=PackageLoader("annotator.server.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"format_count": format_count, "format_metric_name": format_metric_name}


def build_url(path: str, task: Task, **parameters: object) -> str:
    """Return the dashboard's URL `path` for `task`. Parameters that are None are omitted."""
    values = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode({'task': task, **values})}"


@dataclass(frozen=True)
class DashboardContext:
    """The state of one running dashboard.

    Attributes:
        csrf_token: Required by every form, because a browser also attaches its cached password to
            forms that other sites submit.
    """

    workspace: WorkspaceContext
    service: WorkspaceService
    label_studio_url: str
    csrf_token: str = field(default_factory=partial(secrets.token_hex, 16), repr=False)

    def select_task(self, requested_task: Task | None) -> Task:
        """Return `requested_task`, or else a task that has data."""
        with self.workspace.sessions() as session:
            return requested_task or select_default_task(session)

    def render_page(self, template_name: str, task: Task, **values: object) -> HTMLResponse:
        """Render a template with `values`, and with the names that all templates may use."""
        with self.workspace.sessions() as session:
            tasks = list(dict.fromkeys([*list_used_tasks(session), task]))
            link = find_project_link(session, task)
        html = _TEMPLATES.get_template(template_name).render(
            task=task,
            tasks=tasks,
            project_url=link and f"{self.label_studio_url}/projects/{link.ls_project_id}/data",
            build_url=lambda path, task=task, **parameters: build_url(path, task, **parameters),
            csrf_token=self.csrf_token,
            render_command=self.render_command,
            render_quoted_commands=self.render_quoted_commands,
            **values,
        )
        return HTMLResponse(html, headers=SECURITY_HEADERS)

    def render_command(self, *arguments: str) -> Markup:
        """Return HTML for an `annotator` command that works as typed, in any directory."""
        # The server may run from an environment that is not activated, as `make demo` does.
        script_path = Path(sysconfig.get_path("scripts")) / "annotator"
        program = "annotator" if shutil.which("annotator") else str(script_path)
        command = shlex.join([program, *arguments, "--workspace", str(self.workspace.directory)])
        return Markup("<code>{}</code>").format(command)

    def render_quoted_commands(self, message: str) -> Markup:
        """Return `message` as HTML, with each command in backquotes as by `render_command`."""
        parts = _QUOTED_COMMAND_PATTERN.split(message)
        return Markup().join(
            self.render_command(*part.split()) if index % 2 else part
            for index, part in enumerate(parts)
        )
