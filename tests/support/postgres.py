"""A temporary PostgreSQL server on the loopback interface."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.app_process import find_free_port


@contextmanager
def run_postgres():
    """Start a server and yield its URL, without a database name."""
    pg_ctl = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    assert pg_ctl, "PostgreSQL is not installed; `make test` installs it"
    port = find_free_port()
    # The server refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory)

        run_pg_ctl(
            "init", "-o", "--username=tester --auth=trust --no-sync --encoding=UTF8 --locale=C"
        )
        run_pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F")
        try:
            yield f"postgresql://tester@127.0.0.1:{port}"
        finally:
            run_pg_ctl("stop", "--mode=immediate")
