"""The arguments and the result of `Workspace.train`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import SupportsIndex

from annotator.api.arguments import StrPath
from annotator.prediction.provenance import OptionValue, Provenance
from annotator.store.tables import Round, RoundState
from annotator.workspace import WorkspaceContext
from learners.errors import UserError

MAX_SEED = 2**32 - 1
MAX_LEARNING_RATE = 1.0
RESOLUTION_RANGE_PX = range(64, 2048 + 1, 32)


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a round.

    Attributes:
        reason: The promotion gate's explanation.
        directory: The model's files, among them its curves.
        provenance: Its `provenance.json`, with the snapshot, seed, steps and environment.
    """

    model_name: str
    is_promoted: bool
    reason: str
    directory: Path
    provenance: Provenance

    def __fspath__(self) -> str:
        """Return the model's directory, so that a result can be passed as `model`."""
        return str(self.directory)


def build_training_result(workspace: WorkspaceContext, round_: Round) -> TrainingResult:
    """Describe a round that has trained its model."""
    decision = round_.promotion_decision
    directory = workspace.models_directory / round_.model_name
    return TrainingResult(
        model_name=round_.model_name,
        is_promoted=round_.state is RoundState.PROMOTED,
        reason=decision.reason if decision else "",
        directory=directory,
        provenance=Provenance.read(directory),
    )


def build_learner_options(
    weights: StrPath | None, backbone: str | None, resolution: int | None, *, imagenet: bool
) -> dict[str, OptionValue]:
    """Return the options that are set. A learner rejects any option that it does not take."""
    options: dict[str, OptionValue] = {}
    if weights:
        options["weights"] = str(Path(weights).resolve() if Path(weights).exists() else weights)
    if backbone:
        options["backbone"] = backbone
    if imagenet:
        options["imagenet"] = True
    if resolution is not None:
        sizes = RESOLUTION_RANGE_PX
        if resolution not in sizes:
            raise UserError(
                f"resolution must be a multiple of {sizes.step} from {sizes[0]} to {sizes[-1]}, "
                f"not {resolution}"
            )
        options["frame_px"] = int(resolution)
    return options


def check_run_parameters(
    minutes: float | None, steps: int | None, seed: int | None, learning_rate: float | None
) -> None:
    """Raise a `UserError` if a value is out of range, or if there are two budgets."""
    for name, value in (("steps", steps), ("seed", seed)):
        if not isinstance(value, SupportsIndex | None):
            raise UserError(f"{name} must be an integer, not {value!r}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"minutes must be positive and finite, not {minutes}")
    if steps is not None and steps < 1:
        raise UserError(f"steps must be at least 1, not {steps}")
    if minutes and steps:
        raise UserError(f"--minutes {minutes} and --steps {steps} are two budgets; give one")
    if seed is not None and not 0 <= seed <= MAX_SEED:
        raise UserError(f"seed must be from 0 to {MAX_SEED}, not {seed}")
    if learning_rate is not None and not 0 < learning_rate <= MAX_LEARNING_RATE:
        raise UserError(
            f"the learning rate must be above 0 and at most {MAX_LEARNING_RATE:g}, "
            f"not {learning_rate}"
        )
