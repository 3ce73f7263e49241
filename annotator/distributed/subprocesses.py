"""Python subprocesses that cannot outlive their parent."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

GRACE_PERIOD_S = 10


class SupervisedProcess:
    """A subprocess in its own process group, so that the parent controls the shutdown order.

    Args:
        command: A Python module, followed by its arguments.
        log_path: The file to which stdout and stderr are appended.
        environment: The whole environment. None inherits the parent's.
    """

    def __init__(
        self, command: Sequence[str], log_path: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        with log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "annotator.distributed.parent_watchdog", *command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=environment,
                cwd=log_path.parent,
                process_group=0,
                umask=0o077,
            )

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def stop(self, grace_period_s: float = GRACE_PERIOD_S) -> None:
        """Send SIGTERM, and kill the process group once the process or `grace_period_s` ends."""
        if self.process.returncode is None:
            # Only the leader is signalled, so that it stops its own subprocesses in order.
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_period_s)
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
