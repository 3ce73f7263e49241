import subprocess
import sys

import pytest

from learners.errors import UserError
from learners.files import stage_directory
from learners.scratch import delete_abandoned

KILLED_WRITER = """
import os, signal, sys
from pathlib import Path
from learners.files import stage_directory

def rename_once(source, target, rename=Path.rename):
    rename(source, target)
    os.kill(os.getpid(), signal.SIGKILL)

with stage_directory(Path(sys.argv[1])) as directory:
    (directory / "a").write_text("")
    (directory / "b").write_text("")
    if sys.argv[2] == "writing":
        os.kill(os.getpid(), signal.SIGKILL)
    Path.rename = rename_once
"""


@pytest.mark.parametrize("phase", ["writing", "publishing"])
def test_stage_directory_leaves_nothing_after_a_kill(tmp_path, phase):
    # The watchdog inherits the captured pipes, so this returns only after it has exited.
    command = [sys.executable, "-c", KILLED_WRITER, tmp_path, phase]
    assert subprocess.run(command, capture_output=True, check=False).returncode == -9
    assert list(tmp_path.iterdir()) == []


def test_stage_directory_deletes_an_abandoned_staging_directory(tmp_path):
    (tmp_path / ".unfinished-export/train").mkdir(parents=True)
    with stage_directory(tmp_path) as directory:
        (directory / "a").write_text("")
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


def test_stage_directory_rejects_a_concurrent_writer(tmp_path, monkeypatch):
    monkeypatch.setattr("learners.files.delete_abandoned", lambda path: delete_abandoned(path, 0))
    with stage_directory(tmp_path) as directory:
        (directory / "a").write_text("")
        with pytest.raises(UserError, match="another process"), stage_directory(tmp_path):
            pass
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
