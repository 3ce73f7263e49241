"""ARCADE as the benchmarks and the starter's training use it."""

import csv
from pathlib import Path

from annotator.evaluation.frames import read_labelled_frames
from annotator.imaging.records import LabelledFrame
from learners.protocol import Example
from learners.tasks import Task

PARTS = {Task.STENOSIS: "stenosis", Task.VESSELS: "syntax", Task.SEGMENTS: "syntax"}


def read_frames(arcade: Path, task: Task, split: str) -> list[LabelledFrame]:
    """Read a split without leaks: only `stenosis/val` keeps its near-duplicates."""
    part = f"{PARTS[task]}/{split}"
    other_parts = {"train": ("stenosis/val",), "val": ("stenosis/train", "syntax/train")}[split]
    with (arcade / "near_duplicates.csv").open() as table:
        pairs = [(row["a"], row["b"]) for row in csv.DictReader(table)]
    leaked_names = {
        Path(own).name
        for own, other in (*pairs, *(pair[::-1] for pair in pairs))
        if own.startswith(part) and other.startswith(other_parts) and part != "stenosis/val"
    }
    return [
        frame
        for frame in read_labelled_frames(arcade / part, task)[0]
        if frame.name not in leaked_names
    ]


def load_examples(arcade: Path, task: Task, weight: float = 1) -> list[Example]:
    """Decode the training frames once, before any data loader's workers fork."""
    return [
        Example(f.load().view, {task: f.labels[task]}, weight)
        for f in read_frames(arcade, task, "train")
    ]
