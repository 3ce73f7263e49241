"""Prints the usage at two input sizes as Markdown tables: python -m benchmarks.interfaces."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.interfaces.calls import time_calls
from benchmarks.interfaces.commands import time_commands, train_risk_model
from benchmarks.interfaces.inputs import FRAMES_PER_CINE, write_inputs
from benchmarks.interfaces.routes import time_routes
from benchmarks.interfaces.usage import UsageByName

SIZE_RATIO = 10
SECTIONS = {"Command": time_commands, "Route": time_routes, "Call": time_calls}


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_table(
    title: str, frame_counts: tuple[int, int], small: UsageByName, large: UsageByName
) -> None:
    sizes = " | ".join(f"{count:,} frames" for count in frame_counts)
    print(f"\n| {title} | {sizes} | Growth | Peak MiB |\n|---|---|---|---|---|")
    for name, usage in large.items():
        cells = (
            f"`{name}`",
            format_duration(small[name].cpu_seconds),
            format_duration(usage.cpu_seconds),
            f"{usage.cpu_seconds / small[name].cpu_seconds:.1f}",
            f"{small[name].peak_mib:,.0f} to {usage.peak_mib:,.0f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main(frames: Annotated[int, typer.Option(ge=SIZE_RATIO * FRAMES_PER_CINE)] = 200) -> None:
    frame_counts = frames // SIZE_RATIO, frames
    # Each section gets a new process, so that none inherits another's caches or memory.
    pool = ProcessPoolExecutor(1, max_tasks_per_child=1)
    with TemporaryDirectory() as root, pool:
        directories = [Path(root, str(count)) for count in frame_counts]
        for directory, frame_count in zip(directories, frame_counts, strict=True):
            write_inputs(directory, frame_count)
        train_risk_model(Path(root))
        for title, time_section in SECTIONS.items():
            print_table(title, frame_counts, *pool.map(time_section, directories))


if __name__ == "__main__":
    typer.run(main)
