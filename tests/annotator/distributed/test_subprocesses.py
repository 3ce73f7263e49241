import os
import time

from annotator.distributed.subprocesses import SupervisedProcess
from tests.support.app_process import wait_until


def start_subprocess(directory, sigterm_handler):
    (directory / "program.py").write_text(f"""
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, {sigterm_handler})
pathlib.Path("ready").touch()
time.sleep(600)
""")
    python_path = os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", "")])
    subprocess = SupervisedProcess(
        ["program"], directory / "log", os.environ | {"PYTHONPATH": python_path}
    )
    wait_until((directory / "ready").exists)
    return subprocess


def test_stop_waits_for_a_graceful_shutdown(tmp_path):
    subprocess = start_subprocess(tmp_path, "lambda *_: (time.sleep(0.5), sys.exit(7))")
    subprocess.stop(grace_period_s=120)
    assert subprocess.process.returncode == 7


def test_stop_kills_the_process_after_the_grace_period(tmp_path):
    subprocess = start_subprocess(tmp_path, "signal.SIG_IGN")
    start_time = time.monotonic()
    subprocess.stop(grace_period_s=0.3)
    assert subprocess.process.returncode == -9
    assert time.monotonic() - start_time >= 0.3
