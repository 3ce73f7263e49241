"""Models and their deployments. A deployment is one new row, so it is atomic and reversible."""

import shutil
from datetime import datetime
from pathlib import Path

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from annotator.store.tables import Deployment, Model
from learners.errors import UserError
from learners.registry import LEARNERS
from learners.tasks import Task

PHANTOM_MODEL_NAME = "phantom"
# This runs on every prediction request, and building a statement takes longer than executing it.
_CURRENT_DEPLOYMENT_QUERY = (
    select(Deployment).filter_by(task=bindparam("task")).order_by(Deployment.id.desc()).limit(1)
)


def get_starter_name(task: Task) -> str:
    """Return the name under which the packaged starter model is stored for `task`."""
    return f"{task}-starter"


def list_deployments(session: Session, task: Task) -> list[Deployment]:
    """Return every deployment of `task`, newest first."""
    query = select(Deployment).filter_by(task=task).order_by(Deployment.id.desc())
    return list(session.scalars(query))


def find_deployed_name(session: Session, task: Task, before: datetime) -> str | None:
    """Return the name of the model that was served for `task` just before the time `before`."""
    query = (
        select(Deployment.model_name).filter_by(task=task).where(Deployment.deployed_at < before)
    )
    return session.scalar(query.order_by(Deployment.id.desc()).limit(1))


def get_current_deployment(session: Session, task: Task) -> Deployment | None:
    return session.scalar(_CURRENT_DEPLOYMENT_QUERY, {"task": task})


def get_served_model(session: Session, task: Task) -> Model | None:
    deployment = get_current_deployment(session, task)
    return deployment.model if deployment else None


def list_served_model_names(session: Session, task: Task) -> set[str]:
    """Return the names of all models that have ever been deployed for `task`."""
    return set(session.scalars(select(Deployment.model_name).filter_by(task=task)))


def serves_phantom_model(session: Session) -> bool:
    """Return whether this is the CT demo's workspace, whose models have seen only phantoms."""
    return session.get(Model, PHANTOM_MODEL_NAME) is not None


def get_model(session: Session, name: str) -> Model:
    """Return the model called `name`, or raise a `UserError` if there is none."""
    model = session.get(Model, name)
    if model is None:
        raise UserError(f"no model is named {name!r}; `annotator models list` shows them all")
    return model


def list_models(session: Session) -> list[Model]:
    """Return all models, ordered by task and then by creation time."""
    return list(session.scalars(select(Model).order_by(Model.task, Model.created_at)))


def list_ancestry(session: Session, model: Model) -> list[Model]:
    """Return `model`, its parent, and so on."""
    ancestry = [model]
    while parent := ancestry[-1].parent:
        ancestry.append(session.get_one(Model, parent))
    return ancestry


def find_parent_directory(session: Session, directory_name: str) -> str | None:
    """Return the directory name of the parent of the model in `directory_name`, if it has one."""
    parent = select(Model.parent).filter_by(directory=directory_name).correlate(None)
    return session.scalar(select(Model.directory).where(Model.name.in_(parent)))


def deploy_model(session: Session, model: Model, reason: str) -> None:
    """Make `model` the served model of its task, unless it already is."""
    current = get_current_deployment(session, model.task)
    if current is None or current.model_name != model.name:
        previous_id = current.id if current else None
        session.add(
            Deployment(task=model.task, model=model, previous_id=previous_id, reason=reason)
        )


def roll_back_deployment(session: Session, task: Task) -> Model:
    """Deploy the previously served model and return it. Each call goes one step further back."""
    current = get_current_deployment(session, task)
    if current is None or current.previous_id is None:
        raise UserError(f"no earlier {task} model was served, so there is nothing to roll back to")
    previous = session.get_one(Deployment, current.previous_id)
    reason = f"rolled back from {current.model_name}"
    session.add(
        Deployment(task=task, model=previous.model, previous_id=previous.previous_id, reason=reason)
    )
    return previous.model


def install_starter_models(session: Session, models_directory: Path) -> None:
    """Deploy the packaged starter model for each task that has no deployment.

    The weights are copied to `models_directory`, so a package upgrade changes no served model.
    """
    served_tasks = set(session.scalars(select(Deployment.task).distinct()))
    for learner, spec in LEARNERS.items():
        unserved_tasks = [task for task in spec.tasks if task not in served_tasks]
        if spec.starter is None or not unserved_tasks:
            continue
        directory = f"{learner}-starter"
        shutil.copytree(spec.starter, models_directory / directory, dirs_exist_ok=True)
        for task in unserved_tasks:
            name = get_starter_name(task)
            model = Model(name=name, task=task, learner=learner, directory=directory)
            deploy_model(session, model, "ships with the package")
