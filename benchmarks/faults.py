"""The long fault test: python -m benchmarks.faults."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tests.support.app_process import AppProcess
from tests.support.fault_injection import FaultInjector


def main(readings: int = 1000, kills: int = 18, seed: int = 1) -> None:
    with TemporaryDirectory() as directory:
        app = AppProcess(Path(directory) / "workspace").start("--demo")
        try:
            injector = FaultInjector(app, seed)
            injector.run(readings, kills)
            app.stop()
            app.start()
        finally:
            app.stop()
        lost, duplicated = injector.find_differences()
    print(f"requests: {dict(injector.action_counts)}; kills: {dict(injector.kill_counts)}")
    expected_count = len(injector.acknowledged)
    print(f"{len(lost)} lost, {len(duplicated)} duplicated, of {expected_count} acknowledged")
    raise typer.Exit(bool(lost or duplicated))


if __name__ == "__main__":
    typer.run(main)
