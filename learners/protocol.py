"""The `Learner` and `Predictor` protocols, and the types of their arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from learners.regions import Regions, Suggestion
from learners.shapes import Image
from learners.tasks import Task

CHECKPOINT_FILE = "checkpoint.pt"


@dataclass(frozen=True)
class Example:
    """A training frame with its labels.

    Attributes:
        load: Returns the frame's pixels.
        labels: The regions by task. A task that is absent is unlabelled, not negative.
        weight: The relative probability that the frame is sampled.
        is_read: Whether a person annotated it. False if it has only pseudo-labels, or none.
        load_neighbour: Returns the pixels of an adjacent frame, if it is in a cine.
    """

    load: Callable[[], Image]
    labels: Mapping[Task, Regions]
    weight: float = 1.0
    is_read: bool = True
    load_neighbour: Callable[[], Image] | None = None


@dataclass(frozen=True)
class Budget:
    """How long to train: `steps` if given, which is reproducible, or else `minutes`."""

    minutes: float
    steps: int | None = None

    def scale(self, fraction: float) -> Budget:
        """Return `fraction` of this budget, with at least one step."""
        steps = None if self.steps is None else max(1, round(self.steps * fraction))
        return Budget(self.minutes * fraction, steps)

    def get_spent_fraction(self, elapsed_s: float, step_count: int) -> float:
        """Return the fraction of the budget that is used, from 0 to 1."""
        return min(1.0, step_count / self.steps if self.steps else elapsed_s / (60 * self.minutes))


ProgressCallback = Callable[[str, float], None]
"""Called with the name of a stage and its completed fraction."""


def ignore_progress(stage: str, completed_fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


@dataclass(frozen=True)
class Run:
    """One training run. It writes its model to `folder`, and resumes from a checkpoint there.

    Attributes:
        learning_rate: The peak learning rate, instead of the one that the learner would choose.
        validation_examples: Annotated frames that are scored during training, never trained on.
        stops_at_plateau: Stop before `budget` is spent once their score no longer rises, and keep
            the weights that scored best.
    """

    folder: Path
    budget: Budget
    seed: int = 0
    progress: ProgressCallback = ignore_progress
    learning_rate: float | None = None
    validation_examples: Sequence[Example] = ()
    stops_at_plateau: bool = False

    def create_stage(self, name: str, budget_fraction: float) -> Run:
        """Return a run in the subdirectory `name`, with `budget_fraction` of the budget."""
        return replace(self, folder=self.folder / name, budget=self.budget.scale(budget_fraction))


class Predictor(Protocol):
    """A loaded model."""

    def predict(self, images: Sequence[Image], task: Task) -> list[Suggestion]:
        """Return a suggestion for each of `images`, which are 8-bit and grey."""


class Learner(Protocol):
    """A method of training models."""

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        """Train a model on `examples` and write it to `run.folder`.

        Args:
            start: The directory of the model to fine-tune, or None to train from scratch.
        """

    def load(self, folder: Path) -> Predictor:
        """Load the model that `fit` wrote to the directory `folder`."""
