"""The three hospitals' frames, split and weighted for the starter's training."""

import csv
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from annotator.evaluation.frames import read_labelled_frames
from annotator.imaging.records import LabelledFrame
from benchmarks import arcade
from benchmarks.distilled.samples import SourceExample, inscribe_ellipse
from learners.angiography.phantom.angiogram import draw_phantom
from learners.metrics.frame_scores import filter_positives
from learners.tasks import Task

SOURCE_FRACTIONS = {
    "stenosis": 0.4,
    "syntax": 0.27,
    "cadica": 0.17,
    "danilov": 0.12,
    "phantom": 0.04,
}
DANILOV_BACKGROUND_PROBABILITY = 0.35
"""That set marks one lesion a frame, and often leaves a second one unmarked."""
PHANTOM_SEEDS = range(50_000, 50_300)


def split_arcade(
    data: Path,
) -> tuple[list[LabelledFrame], list[LabelledFrame], list[LabelledFrame]]:
    """Return ARCADE's training frames of `stenosis` and of `syntax`, and the held-out fifth.

    The fifth is taken from `stenosis/train`. Its near-duplicates are in neither training list.
    """
    directory = data / "arcade"
    groups = DisjointSet()
    with (directory / "near_duplicates.csv").open() as table:
        for row in csv.DictReader(table):
            groups.add(row["a"])
            groups.add(row["b"])
            groups.merge(row["a"], row["b"])

    def is_held_out(part: str, frame: LabelledFrame) -> bool:
        path = f"{part}/train/images/{frame.name}"
        paths = groups.subset(path) if path in groups else {path}
        stenosis_paths = [each for each in paths if each.startswith("stenosis/train")]
        return bool(stenosis_paths) and zlib.crc32(min(stenosis_paths).encode()) % 5 == 0

    stenosis, syntax = (
        arcade.read_frames(directory, t, "train") for t in (Task.STENOSIS, Task.SEGMENTS)
    )
    return (
        [frame for frame in stenosis if not is_held_out("stenosis", frame)],
        [frame for frame in syntax if not is_held_out("syntax", frame)],
        [frame for frame in stenosis if is_held_out("stenosis", frame)],
    )


def read_box_frames(data: Path, name: str, split: str) -> list[LabelledFrame]:
    """Read a split of `cadica` or `danilov`, in the order of the file names."""
    frames = read_labelled_frames(data / f"{name}-patients" / split, Task.STENOSIS)[0]
    return sorted(frames, key=lambda frame: frame.name)


def parse_patient_and_series(frame: LabelledFrame) -> tuple[str, str]:
    """Parse CADICA's `PATIENT_VIDEO_FRAME` or Danilov's `14_PATIENT_SEQUENCE_FRAME`."""
    patient, series, _ = frame.name.rsplit("_", 2)
    return patient, f"{patient}_{series}"


def load_training_examples(data: Path) -> list[SourceExample]:
    """Decode every training frame, and weight it so that each source has its fraction."""
    stenosis, syntax, _ = split_arcade(data)
    examples = [
        SourceExample(frame.load().view, {task: frame.labels[task]}, fraction / len(frames))
        for frames, task, fraction in (
            (stenosis, Task.STENOSIS, SOURCE_FRACTIONS["stenosis"]),
            (syntax, Task.SEGMENTS, SOURCE_FRACTIONS["syntax"]),
        )
        for frame in frames
    ]
    for name in ("cadica", "danilov"):
        frames = read_box_frames(data, name, "train")
        examples += [
            SourceExample(
                frame.load().view,
                {
                    Task.STENOSIS: tuple(
                        map(inscribe_ellipse, filter_positives(frame.labels[Task.STENOSIS]))
                    )
                },
                SOURCE_FRACTIONS[name] * weight,
                has_boxes=True,
                background_probability=DANILOV_BACKGROUND_PROBABILITY if name == "danilov" else 1,
                is_equalized=name == "cadica",
            )
            for frame, weight in zip(frames, weight_by_series(frames), strict=True)
        ]
    return examples + draw_phantom_examples()


def weight_by_series(frames: Sequence[LabelledFrame]) -> list[float]:
    """Return weights that sum to 1. A patient counts as the square root of their series count."""
    groups = [parse_patient_and_series(frame) for frame in frames]
    frame_counts = Counter(groups)
    series_counts = Counter(patient for patient, _ in frame_counts)
    weights = np.array([1 / frame_counts[g] / series_counts[g[0]] ** 0.5 for g in groups])
    return (weights / weights.sum()).tolist()


def draw_phantom_examples() -> list[SourceExample]:
    """Draw synthetic angiograms, a quarter of them healthy. Their masks include side branches."""
    phantoms = (draw_phantom(seed, lesions=None if seed % 4 else 0) for seed in PHANTOM_SEEDS)
    return [
        SourceExample(
            phantom.image.view,
            {Task.STENOSIS: phantom.stenoses, Task.VESSELS: phantom.vessels},
            SOURCE_FRACTIONS["phantom"] / len(PHANTOM_SEEDS),
            is_read=False,
        )
        for phantom in phantoms
    ]
