"""What a round is asked to do, and creating or resuming the round that does it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy.orm import Session

from annotator.prediction.provenance import OptionValue, Provenance
from annotator.reports.round_progress import get_scratch_directory
from annotator.snapshots.content import Snapshot
from annotator.store.queries.models import get_model, get_served_model, list_ancestry
from annotator.store.queries.rounds import add_round, find_running_round
from annotator.store.tables import Model, Round, RoundState
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.files import write_atomically
from learners.inference.model_settings import SETTINGS_FILE
from learners.metrics.gate import PromotionDecision
from learners.registry import get_learner_spec, list_learners
from learners.tasks import Task

SCRATCH = "scratch"
PLATEAU_STEP_LIMIT = 5000


@dataclass(frozen=True)
class RoundRequest:
    """The parameters of a round. Those that are None come from the served model and the settings.

    Attributes:
        options: Keyword arguments for the learner's factory.
        steps: A step count that ends the training instead of `minutes`.
        seed: By default, the round's id.
        snapshot: The name of the snapshot to train on; by default the round takes one.
        start: The name of the model to fine-tune, or `SCRATCH`.
        learning_rate: The peak learning rate.
        until_plateau: Stop once the score on held-out training patients no longer rises.
    """

    learner: str | None = None
    minutes: float | None = None
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    steps: int | None = None
    seed: int | None = None
    snapshot: str | None = None
    start: str | None = None
    learning_rate: float | None = None
    until_plateau: bool = False


class RoundPlan(BaseModel):
    """The part of a request that the `Round` row lacks, stored beside the round's checkpoints.

    Attributes:
        is_from_scratch: Whether a round without a parent ignores its learner's starter too.
        kill_count: The number of the round's processes that were killed.
    """

    steps: int | None = None
    seed: int | None = None
    snapshot: str | None = None
    start: str | None = None
    learning_rate: float | None = None
    until_plateau: bool = False
    is_from_scratch: bool = False
    kill_count: int = 0

    @classmethod
    def read(cls, path: Path) -> RoundPlan:
        """Read the plan at `path`. A round that version 0.3.0 began has the default one."""
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def write(self, path: Path) -> None:
        with write_atomically(path) as partial_path:
            partial_path.write_text(self.model_dump_json())


def get_plan_path(workspace: WorkspaceContext, round_: Round) -> Path:
    """Return the file that holds the `RoundPlan` of an unfinished round."""
    return get_scratch_directory(workspace, round_.task) / f"{round_.id}.json"


def resume_round(
    workspace: WorkspaceContext, session: Session, task: Task, request: RoundRequest
) -> Round | None:
    """Return the interrupted round if it matches `request`. One that does not is marked failed."""
    round_ = find_running_round(session, task)
    if round_ is None:
        return None
    stored_values = RoundPlan.read(get_plan_path(workspace, round_)).model_dump()
    stored_values |= {name: getattr(round_, name) for name in ("learner", "minutes", "options")}
    if all(
        value is None or value is False or value in ({}, stored_values[name])
        for name, value in vars(request).items()
    ):
        return round_
    round_.state = RoundState.FAILED
    round_.promotion_decision = PromotionDecision(
        False, "the round was interrupted, and the next one had other options"
    )
    return None


def create_round(
    workspace: WorkspaceContext,
    session: Session,
    task: Task,
    request: RoundRequest,
    snapshot: Snapshot,
) -> tuple[Round, RoundPlan]:
    """Store a new round for `request` on `snapshot`, and return it with its unwritten plan.

    Raises:
        UserError: The options of `request` contradict each other.
    """
    steps = _get_step_budget(workspace, request)
    start_model = _find_start_model(session, task, request)
    learner = request.learner or (start_model.learner if start_model else list_learners(task)[0])
    if request.until_plateau and not get_learner_spec(learner).validates:
        raise UserError(f"the {learner} learner does not take --until-plateau")
    parent = _choose_parent(workspace, session, start_model, learner, request)
    is_from_scratch = request.start == SCRATCH or "backbone" in request.options
    if parent and not request.start and _repeats_run(workspace, parent, request, steps, snapshot):
        is_from_scratch = _read_provenance(workspace, parent).start_hash is None
        parent = get_model(session, parent.parent) if parent.parent else None
    round_ = Round(
        task=task,
        learner=learner,
        minutes=request.minutes or workspace.settings.round_minutes,
        options=dict(request.options),
        parent=parent.name if parent else None,
    )
    add_round(session, round_)
    values = vars(request) | {"steps": steps, "is_from_scratch": is_from_scratch}
    return round_, RoundPlan.model_validate(values)


def _get_step_budget(workspace: WorkspaceContext, request: RoundRequest) -> int | None:
    if request.steps or request.minutes:
        return request.steps
    return PLATEAU_STEP_LIMIT if request.until_plateau else workspace.settings.round_steps or None


def _find_start_model(session: Session, task: Task, request: RoundRequest) -> Model | None:
    if request.start in (None, SCRATCH):
        return get_served_model(session, task)
    model = get_model(session, f"{task}-starter" if request.start == "starter" else request.start)
    if model.task is not task:
        raise UserError(f"--from {model.name} is a model for --task {model.task}, not {task}")
    return model


def _choose_parent(
    workspace: WorkspaceContext,
    session: Session,
    model: Model | None,
    learner: str,
    request: RoundRequest,
) -> Model | None:
    """Return `model` if the round can fine-tune it."""
    if model is None or request.start == SCRATCH:
        return None
    ancestry = list_ancestry(session, model)
    if model.learner == learner and not _requests_other_network(workspace, ancestry, request):
        return model
    if request.start:
        raise UserError(
            f"--from {model.name} is another network than --learner, --weights, --backbone "
            "or --resolution names"
        )
    return None


def _requests_other_network(
    workspace: WorkspaceContext, ancestry: list[Model], request: RoundRequest
) -> bool:
    """Return whether the options name a network that `ancestry[0]` cannot be fine-tuned into."""
    model, root_model = ancestry[0], ancestry[-1]
    settings_path = workspace.models_directory / model.directory / SETTINGS_FILE
    settings = json.loads(settings_path.read_bytes()) if settings_path.exists() else {}
    is_resized = request.options.get("frame_px") not in (None, settings.get("frame_px"))
    if is_resized and not get_learner_spec(model.learner).resizes:
        return True
    network = request.options.get("weights") or request.options.get("backbone")
    if network is None:
        return False
    weights_path = Path(str(network))
    root_timestamp = root_model.created_at.replace(tzinfo=UTC).timestamp()
    if weights_path.is_file() and weights_path.stat().st_mtime > root_timestamp:
        return True
    root_options = _read_provenance(workspace, root_model).options
    return network not in [*root_options.values(), *settings.values()]


def _repeats_run(
    workspace: WorkspaceContext,
    model: Model,
    request: RoundRequest,
    steps: int | None,
    snapshot: Snapshot,
) -> bool:
    """Return whether `request` with its explicit seed is the run that made `model`.

    Such a request reproduces the run, even though its result has been promoted since.
    """
    if request.seed is None or steps is None:
        return False
    made = _read_provenance(workspace, model)
    return (
        (made.seed, made.steps, made.options) == (request.seed, steps, request.options)
        and made.configuration is not None
        and made.configuration.learning_rate == request.learning_rate
        and made.configuration.until_plateau == request.until_plateau
        and made.parent == model.parent
        and made.snapshot_hash == snapshot.content_hash
    )


def _read_provenance(workspace: WorkspaceContext, model: Model) -> Provenance:
    return Provenance.read(workspace.models_directory / model.directory)
