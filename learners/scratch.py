"""Temporary directories that are deleted even if their process is killed.

A watchdog subprocess runs this file as a script, so it imports only the standard library.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCK_FILE = "lock"
_JOURNAL_FILE = "moves.json"
_CONTENT_DIRECTORY = "content"
_LOCK_TIMEOUT_S = 5


@contextmanager
def scratch_directory(path: Path) -> Iterator[Path]:
    """Create the private directory `path`, and yield an empty directory inside it.

    The watchdog shares the lock, and deletes `path` when its standard input closes, which happens
    however this process ends.
    """
    path.mkdir(mode=0o700)
    try:
        with (path / _LOCK_FILE).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (path / _CONTENT_DIRECTORY).mkdir()
            with subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, path.absolute()],
                stdin=subprocess.PIPE,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            ):
                yield path / _CONTENT_DIRECTORY
    finally:
        _delete_scratch(path)


def publish_content(path: Path) -> None:
    """Move the content of the scratch directory `path` into its parent, all or nothing."""
    entries = list((path / _CONTENT_DIRECTORY).iterdir())
    journal = path / _JOURNAL_FILE
    journal.write_text(json.dumps([entry.name for entry in entries]))
    for entry in entries:
        entry.rename(path.parent / entry.name)
    journal.unlink()


def delete_abandoned(path: Path, timeout_s: float = _LOCK_TIMEOUT_S) -> None:
    """Delete the scratch directory `path` if it exists, as it does after a power failure.

    Raises:
        BlockingIOError: A running process still holds it after `timeout_s`.
    """
    deadline = time.monotonic() + timeout_s
    with suppress(FileNotFoundError), (path / _LOCK_FILE).open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.05)
    _delete_scratch(path)


def _delete_scratch(path: Path) -> None:
    """Undo an interrupted `publish_content`, then delete `path`, its lock file last."""
    content = path / _CONTENT_DIRECTORY
    with suppress(FileNotFoundError, json.JSONDecodeError):
        for name in json.loads((path / _JOURNAL_FILE).read_text()):
            if os.path.lexists(path.parent / name):
                (path.parent / name).rename(content / name)
    shutil.rmtree(content, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _delete_scratch(Path(sys.argv[1]))
