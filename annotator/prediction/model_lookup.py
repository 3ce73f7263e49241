"""Resolving the value of `--model` to a model directory."""

from pathlib import Path

from annotator.prediction.suggester import get_starter_directory
from annotator.settings import apply_device_setting, read_settings
from annotator.store.queries.models import (
    PHANTOM_MODEL_NAME,
    get_model,
    get_served_model,
    serves_phantom_model,
)
from annotator.workspace import (
    SETTINGS_FILE_NAME,
    WorkspaceContext,
    is_workspace,
    resolve_workspace_directory,
)
from learners.errors import UserError
from learners.registry import CT_PHANTOM_MODEL
from learners.tasks import Task


def find_model_directory(
    model: str | Path | None, task: Task, workspace_directory: Path | None
) -> Path:
    """Return a model's directory, and apply the workspace's `device` setting.

    No workspace is created.

    Args:
        model: A directory, `starter`, `phantom` or the name of a model in the workspace. None
            selects the served model, or the starter if there is no workspace.
        workspace_directory: None selects the default workspace, which need not exist.

    Raises:
        UserError: There is no such model.
    """
    directory = resolve_workspace_directory(workspace_directory)
    has_workspace = is_workspace(directory)
    if has_workspace and (directory / SETTINGS_FILE_NAME).exists():
        apply_device_setting(read_settings(directory / SETTINGS_FILE_NAME))
    name = str(model) if model else None
    if name and Path(name).is_dir():
        return Path(name)
    if name == CT_PHANTOM_MODEL.name:
        return CT_PHANTOM_MODEL
    if name in ("starter", f"{task}-starter"):
        model_directory = get_starter_directory(task)
    elif has_workspace:
        model_directory = _find_workspace_model(WorkspaceContext(directory), name, task)
    elif name or workspace_directory:
        raise UserError(f"there is no workspace at {directory} to take the model from")
    else:
        model_directory = get_starter_directory(task)
    if model_directory is None:
        raise UserError(f"no {task} model is served yet; train one, or name one with --model")
    return model_directory


def _find_workspace_model(workspace: WorkspaceContext, name: str | None, task: Task) -> Path | None:
    with workspace.sessions() as session:
        if name:
            return workspace.models_directory / get_model(session, name).directory
        if serves_phantom_model(session):
            phantom_task = get_model(session, PHANTOM_MODEL_NAME).task
            if task.spec.modality is phantom_task.spec.modality:
                raise UserError(
                    f"the {task} models of the demo workspace {workspace.directory} "
                    "know only phantoms; name one with --model"
                )
        served_model = get_served_model(session, task)
    return workspace.models_directory / served_model.directory if served_model else None
