"""The parameters and results of a simulation. Field names are the keys of its JSON files."""

from pathlib import Path

from pydantic import BaseModel

from learners.tasks import Task


class SimulationArm(BaseModel, frozen=True):
    """One experimental condition. `pace` multiplies the labels of a round, but not its steps."""

    name: str
    strategy: str
    pseudo_labels: bool
    pace: int = 1


LOOP_ARM = "loop"
SELECTION_ARM = "selection"
RANDOM_ARM = "random"
DOUBLED_RANDOM_ARM = "random-doubled"


def build_arms(strategy: str) -> tuple[SimulationArm, ...]:
    """Return two arms that select frames with `strategy`, and two random baselines."""
    return (
        SimulationArm(name=LOOP_ARM, strategy=strategy, pseudo_labels=True),
        SimulationArm(name=SELECTION_ARM, strategy=strategy, pseudo_labels=False),
        SimulationArm(name=RANDOM_ARM, strategy="random", pseudo_labels=False),
        SimulationArm(name=DOUBLED_RANDOM_ARM, strategy="random", pseudo_labels=False, pace=2),
    )


class SimulationPlan(BaseModel, frozen=True):
    """The parameters that all arms share.

    Attributes:
        labels: The number of frames that are annotated before each round.
        steps: The number of training steps in each round.
        side_px: The size that each frame's longer side is reduced to.
        imagenet: Start from an ImageNet encoder instead of random weights.
        model: The directory of the model to start from, instead of an untrained one.
        seen_frames: The index in the dataset of each frame whose patient `model` has trained on.
    """

    dataset: Path
    task: Task
    strategy: str
    rounds: int
    labels: int
    steps: int
    side_px: int
    imagenet: bool
    model: Path | None = None
    seen_frames: tuple[int, ...] = ()


class HeldOutScores(BaseModel):
    """A model's scores on the held-out frames. Curves of version 0.3.0 have only `score`.

    Attributes:
        score: The task's metric.
        corrections: The regions a frame that a reader would delete or draw.
        recall: The fraction of the true regions that are suggested.
    """

    score: float
    corrections: float | None = None
    recall: float | None = None


class LearningCurvePoint(HeldOutScores):
    """The served model's scores after a round. `labels` includes validation frames."""

    labels: int
    promoted: bool


class LearningCurve(BaseModel):
    """The results of one arm at one seed, with one point for each completed round."""

    arm: SimulationArm
    seed: int
    points: list[LearningCurvePoint] = []
