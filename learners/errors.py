"""The exception whose message is shown to the user."""

from pathlib import Path


class UserError(Exception):
    """An error that the user can correct. The message is one line: the cause and the remedy."""


def build_damaged_model_error(path: Path) -> UserError:
    """Return the error for a model file that is missing or cannot be parsed."""
    return UserError(f"{path} is missing or damaged; copy the model again, or serve another")
