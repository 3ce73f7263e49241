"""How well the audit ranks corrupted annotations: python -m benchmarks.audit ARCADE.

A tenth of `stenosis/val`, which the starter was not trained on, gets one of four corruptions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from annotator.imaging.records import LabelledFrame
from annotator.ingestion.frames import FrameIngester
from annotator.reports.audit import run_audit
from annotator.workspace import WorkspaceContext
from benchmarks import arcade
from learners.regions import Regions
from learners.tasks import Task
from learners.transforms.projective import warp_regions

CORRUPTED_FRACTION = 0.1
CORRUPTIONS = ("emptied", "shifted", "another frame's", "a lesion too many")


def corrupt_regions(
    corruption: str, regions: Regions, other_regions: Regions, rng: np.random.Generator
) -> Regions:
    """Return `regions` with `corruption` applied. `other_regions` are another frame's."""
    angle = rng.uniform(0, 2 * np.pi)
    translation = np.eye(3)
    translation[:2, 2] = rng.uniform(20, 60) * np.array([np.cos(angle), np.sin(angle)])
    shifted = warp_regions(regions, translation, (512, 512))
    results = ((), shifted, other_regions, regions + other_regions[:1])
    return results[CORRUPTIONS.index(corruption)]


def add_corrupted_frames(
    workspace: WorkspaceContext,
    frames: Sequence[LabelledFrame],
    corruption_by_name: Mapping[str, str],
    rng: np.random.Generator,
) -> None:
    """Add all of `frames` to `workspace`, corrupting those in `corruption_by_name`."""
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        for frame in frames:
            regions = frame.labels[Task.STENOSIS]
            other_regions = frames[int(rng.integers(len(frames)))].labels[Task.STENOSIS]
            if corruption := corruption_by_name.get(frame.name):
                regions = corrupt_regions(corruption, regions, other_regions, rng)
            ingester.add_labelled_frame(replace(frame, labels={Task.STENOSIS: regions}))


def main(data: Path, seeds: int = 3) -> None:
    frames = arcade.read_frames(data, Task.STENOSIS, "val")
    count = round(CORRUPTED_FRACTION * len(frames))
    for rng in map(np.random.default_rng, range(seeds)):
        names = [frames[index].name for index in rng.permutation(len(frames))[:count]]
        corruption_by_name = dict(zip(names, cycle(CORRUPTIONS)))
        with TemporaryDirectory() as directory:
            workspace = WorkspaceContext(Path(directory))
            add_corrupted_frames(workspace, frames, corruption_by_name, rng)
            findings = run_audit(workspace, Task.STENOSIS).label_errors[:count]
        top_stems = {finding.frames[0] for finding in findings}
        detected = sorted(
            corruption_by_name[name] for name in names if Path(name).stem in top_stems
        )
        lift = len(detected) / (CORRUPTED_FRACTION * count)
        print(f"{lift:.1f} times chance in the top {count}: {detected}")


if __name__ == "__main__":
    typer.run(main)
