"""Trains the lumen network: python -m benchmarks.lumen DATA RUN."""

from pathlib import Path

import typer

from annotator.cli.console import show_progress
from benchmarks.lumen.real import load_real_vessels
from benchmarks.lumen.training import train_lumen_network
from learners.protocol import Budget, Run


def main(data_directory: Path, run_directory: Path, steps: int = 2800) -> None:
    groups = load_real_vessels(data_directory)
    with show_progress() as progress:
        print(train_lumen_network(groups, Run(run_directory, Budget(0, steps), 0, progress)))


if __name__ == "__main__":
    typer.run(main)
