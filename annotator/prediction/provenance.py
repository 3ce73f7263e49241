"""`Provenance`, the file that identifies a model and records how it was trained."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from learners.errors import UserError
from learners.tasks import Task

PROVENANCE_FILE_NAME = "provenance.json"

type OptionValue = str | bool | int


class RunConfiguration(BaseModel):
    """The parameters of a run, other than its learner's options and its budget.

    Attributes:
        learning_rate: The peak that the user set, or None for the learner's own.
    """

    learning_rate: float | None
    until_plateau: bool
    pseudo_labels: bool | Literal["auto"]


class RunEnvironment(BaseModel):
    """Where a run took place. `packages` has the version of each one that affects the weights."""

    platform: str
    device: str
    cpu_capability: str | None
    thread_count: int | None
    is_on_cluster: bool
    packages: dict[str, str]


class Provenance(BaseModel):
    """How a model was trained. The field names are the keys of its `provenance.json`.

    Attributes:
        parent: The name of the model that it was fine-tuned from.
        readings: The ids of the annotations that it was trained on.
        unread_frames: The ids of the frames that were pseudo-labelled for it.
        snapshot: The name of the snapshot that it was trained on.
        start_hash: The SHA-256 of the weights that it started from, or None from scratch.
        steps: The step budget. None if `minutes` ended the run, which is then not reproducible.
        completed_steps: The steps that were taken, in all stages.
    """

    learner: str
    tasks: tuple[Task, ...]
    parent: str | None = None
    seed: int = 0
    minutes: float
    options: dict[str, OptionValue] = {}
    readings: list[int] = []
    unread_frames: list[int] = []
    snapshot: str | None = None
    snapshot_hash: str | None = None
    start_hash: str | None = None
    steps: int | None = None
    completed_steps: int | None = None
    configuration: RunConfiguration | None = None
    environment: RunEnvironment | None = None

    @classmethod
    def read(cls, model_directory: Path) -> Provenance:
        """Read the provenance in `model_directory`, or raise a `UserError` if there is none."""
        try:
            return cls.model_validate_json((model_directory / PROVENANCE_FILE_NAME).read_bytes())
        except OSError, ValidationError:
            raise UserError(
                f"{model_directory} is not a model: it has no readable {PROVENANCE_FILE_NAME}"
            ) from None

    def write(self, model_directory: Path) -> None:
        """Write the provenance into `model_directory`."""
        (model_directory / PROVENANCE_FILE_NAME).write_text(self.model_dump_json() + "\n")
