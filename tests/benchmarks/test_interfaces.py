"""The interface benchmark names every command, route and API call of the product."""

import inspect
import re

import annotator
from annotator import cli
from annotator.server.app import create_app
from annotator.server.ml_backend import WorkspaceService
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from benchmarks.interfaces import calls, commands, routes


def list_command_names(app, prefix=""):
    names = [prefix + command.name for command in app.registered_commands]
    for group in app.registered_groups:
        names += list_command_names(group.typer_instance, f"{group.name} ")
    return names


def test_every_command_is_timed_or_listed_as_untimed():
    listed = ("up", *commands.COMMANDS, *commands.COMMANDS_WHILE_UP, *commands.UNTIMED_COMMANDS)
    names = list_command_names(cli.app)
    assert "models compare" in names
    assert [
        name for name in names if not any(f"{line} ".startswith(f"{name} ") for line in listed)
    ] == []


def test_every_route_is_timed(tmp_path):
    workspace = WorkspaceContext(tmp_path)
    client = LabelStudioClient("http://127.0.0.1", "unused")
    paths = create_app(workspace, WorkspaceService(workspace), client).openapi()["paths"]
    served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert served == {re.sub(" for .*", "", route) for route in routes.ROUTES}


def test_every_api_call_is_timed_or_listed_as_untimed():
    names = {name for name in annotator.__all__ if inspect.isfunction(getattr(annotator, name))}
    for class_ in (annotator.Workspace, annotator.LoadedModel, annotator.FrameCollection):
        names |= {
            f"{class_.__name__}.{name}"
            for name, member in vars(class_).items()
            if inspect.isfunction(member) and not name.startswith("_")
        }
    assert names == {*calls.build_calls(), *calls.UNTIMED_CALLS}
