"""The file names of a model directory, and the base class of its settings."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from learners.errors import build_damaged_model_error

SETTINGS_FILE = "settings.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelSettings(BaseModel):
    """The base class of each learner's settings. Its field names are the file's keys."""

    @classmethod
    def read(cls, model_directory: Path) -> Self:
        """Read the settings in `model_directory`, or raise `UserError` if they are invalid."""
        try:
            return cls.model_validate_json((model_directory / SETTINGS_FILE).read_bytes())
        except FileNotFoundError, ValidationError:
            raise build_damaged_model_error(model_directory / SETTINGS_FILE) from None

    def write(self, model_directory: Path) -> None:
        """Write the settings to `model_directory`."""
        (model_directory / SETTINGS_FILE).write_text(self.model_dump_json(indent=2) + "\n")
