"""The user's pseudonym key, which stands in for a workspace's where there is none."""

import re
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_config_path

from annotator.workspace import compute_pseudonym
from learners.errors import UserError
from learners.files import write_atomically

KEY_BYTES = 32


class UserPseudonymKey:
    """A random key in the user's configuration directory, which is created on first use.

    It is kept so that a patient has one pseudonym in all reports, and it is never written beside
    a report, where it would let a recipient test guessed ids.
    """

    def __init__(self) -> None:
        self.path = user_config_path("angio-annotator", appauthor=False) / "pseudonym.key"
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            if not self.path.exists():
                _create_key_file(self.path)
        self._key = self.path.read_text(encoding="ascii", errors="replace").strip()
        if not re.fullmatch(f"[0-9a-f]{{{2 * KEY_BYTES}}}", self._key):
            raise UserError(
                f"{self.path} is damaged; restore it from a backup, "
                "or delete it to give every patient a new pseudonym"
            )

    def pseudonymize(self, kind: str, identifier: str | bytes) -> str:
        """Return a deterministic keyed hash of `identifier`. `kind` separates namespaces."""
        return compute_pseudonym(self._key, kind, identifier)


def _create_key_file(path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(secrets.token_hex(KEY_BYTES) + "\n", encoding="ascii")
