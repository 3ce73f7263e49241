"""Inferring a model's task and baseline from its name, and naming a model's directory."""

import os
from pathlib import Path

from annotator.api.arguments import StrPath
from annotator.exporting.models import hash_model
from annotator.prediction.provenance import Provenance
from annotator.store.queries.models import list_deployments, list_models
from annotator.workspace import WorkspaceContext, is_workspace
from learners.errors import UserError
from learners.registry import CT_PHANTOM_MODEL, STARTER
from learners.tasks import Task


def infer_model_task(workspace: WorkspaceContext | None, *models: StrPath | None) -> Task:
    """Return the first task that all of the named `models` serve, or else `stenosis`."""
    task_sets = [_list_model_tasks(workspace, os.fspath(model)) for model in models if model]
    shared_tasks = (task for task in Task if all(task in tasks for tasks in task_sets))
    return next(shared_tasks, Task.STENOSIS)


def find_baseline_directory(workspace: WorkspaceContext, model_directory: Path, task: Task) -> Path:
    """Return the most recently served model that is not the one in `model_directory`.

    Raises:
        UserError: No other model has been served.
    """
    with workspace.sessions() as session:
        served_models = [deployment.model for deployment in list_deployments(session, task)]
    model_hash = hash_model(model_directory)
    for model in served_models:
        if hash_model(directory := workspace.models_directory / model.directory) != model_hash:
            return directory
    raise UserError(f"no other {task} model has been served; name a second model to compare with")


def open_owning_workspace(model_directory: Path) -> WorkspaceContext | None:
    """Return the workspace whose `models` hold `model_directory`, if there is a writable one."""
    models_directory = model_directory.resolve().parent
    directory = models_directory.parent
    if (
        models_directory.name == "models"
        and is_workspace(directory)
        and os.access(directory, os.W_OK)
    ):
        return WorkspaceContext(directory)
    return None


def get_model_name(workspace: WorkspaceContext | None, model_directory: Path, task: Task) -> str:
    """Return the model's name in the workspace, or else the name of its directory."""
    if workspace and model_directory.resolve().parent == workspace.models_directory:
        with workspace.sessions() as session:
            for model in list_models(session):
                if (model.directory, model.task) == (model_directory.name, task):
                    return model.name
    return model_directory.name


def _list_model_tasks(workspace: WorkspaceContext | None, name: str) -> tuple[Task, ...]:
    """Return every task for an unknown `name`, which loading the model then reports."""
    packaged_directories = {directory.name: directory for directory in (STARTER, CT_PHANTOM_MODEL)}
    if directory := Path(name) if Path(name).is_dir() else packaged_directories.get(name):
        return Provenance.read(directory).tasks
    tasks = [task for task in Task if name == f"{task}-starter"]
    if workspace:
        with workspace.sessions() as session:
            tasks += [model.task for model in list_models(session) if model.name == name]
    return tuple(tasks or Task)
