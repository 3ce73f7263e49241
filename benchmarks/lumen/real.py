"""Strips of real arteries, each with the bounds that its label puts on its narrowing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from annotator.evaluation.frames import read_labelled_frames
from annotator.prediction.suggester import Suggester
from benchmarks.arcade import read_frames
from benchmarks.lumen.targets import SECTION_COUNT, StripTargets
from learners.angiography.measurement.centreline import (
    Centreline,
    compute_normals,
    find_nearest_indices,
    resample_curve,
)
from learners.angiography.measurement.strip import SECTION_STEP_PX, compute_spacing, sample_strip
from learners.angiography.measurement.tracing import trace_vessel
from learners.angiography.phantom.tube import sample_smooth_wave
from learners.regions import Grade, Regions
from learners.registry import STARTER
from learners.shapes import Float32Array, Image, Mask, Shape, get_size_hw, rasterize_union
from learners.tasks import Task
from learners.transforms.intensity import remove_arteries

type Bounds = tuple[float, float]

# Visual grades overstate severe lesions, so their lower bounds are below the grades' own.
GRADE_BOUNDS = {
    Grade.P0_20: (0.0, 0.22),
    Grade.P70_90: (0.62, 0.9),
    Grade.P90_98: (0.72, 1.0),
    Grade.P99: (0.8, 1.0),
    Grade.P100: (0.8, 1.0),
}
UNGRADED_LESION_BOUNDS = (0.5, 1.0)
UNREAD_VESSEL_BOUNDS = (0.0, 0.35)
MAX_LESION_SECTIONS = 50


@dataclass(frozen=True)
class RealVessel:
    """A traced vessel. `bounds` limits its narrowing, and is None where there is no vessel."""

    patch: Image
    centreline: Centreline
    bounds: Bounds | None


def load_real_vessels(data_directory: Path) -> dict[str, list[RealVessel]]:
    """Trace the training sets' lesions, and random stretches of their other vessels."""
    rng = np.random.default_rng(0)
    arcade = data_directory / "arcade"
    cadica, danilov = (
        read_labelled_frames(data_directory / name / "train", Task.STENOSIS)[0]
        for name in ("cadica-patients", "danilov-patients")
    )
    groups: dict[str, list[RealVessel]] = {
        name: [] for name in ("arcade", "danilov", "severe", "mild", "healthy", "unread", "empty")
    }
    for name, frames in (
        ("arcade", read_frames(arcade, Task.STENOSIS, "train")),
        ("danilov", danilov),
    ):
        for frame in frames:
            shapes = [region.shape for region in frame.labels[Task.STENOSIS]]
            groups[name] += _trace_shapes(frame.load(), shapes, UNGRADED_LESION_BOUNDS)
    vessel_model = Suggester(STARTER, Task.VESSELS)
    for frame in cadica:
        image, lesions = frame.load(), frame.labels[Task.STENOSIS]
        for lesion in lesions:
            assert lesion.grade
            name = "mild" if lesion.is_mild else "severe"
            groups[name] += _trace_shapes(image, [lesion.shape], GRADE_BOUNDS[lesion.grade])
        if all(lesion.is_mild for lesion in lesions):
            shapes = _sample_stretches(rng, image, vessel_model.suggest([image])[0], 4)
            groups["healthy"] += _trace_shapes(image, shapes, GRADE_BOUNDS[Grade.P0_20])
    for index, frame in enumerate(read_frames(arcade, Task.SEGMENTS, "train")):
        image = frame.load()
        shapes = _sample_stretches(rng, image, frame.labels[Task.SEGMENTS], 2)
        groups["unread"] += _trace_shapes(image, shapes, UNREAD_VESSEL_BOUNDS)
        if index % 4 == 0:
            groups["empty"] += _trace_shapes(remove_arteries(image, rng), shapes, None)
    return groups


def sample_real_strip(
    rng: np.random.Generator, vessel: RealVessel
) -> tuple[Float32Array, StripTargets]:
    """Return a supersampled strip of `vessel`, at a random scale and with a perturbed path."""
    line = vessel.centreline
    length_px = float(np.abs(np.diff(line.points)).sum())
    step_px = max(
        SECTION_STEP_PX * 1.3 ** rng.uniform(-1, 1),
        abs(line.lesion_ends[1] - line.lesion_ends[0]) / MAX_LESION_SECTIONS,
    )
    points = resample_curve(line.points, min(step_px, length_px / SECTION_COUNT))
    first_index, last_index = sorted(find_nearest_indices(points, line.lesion_ends))
    start = (first_index + last_index - SECTION_COUNT) // 2 + rng.integers(-5, 6)
    start = int(np.clip(start, 0, len(points) - SECTION_COUNT))
    points = points[start : start + SECTION_COUNT]
    deviations_px = 0.08 * line.width_px * rng.random() * sample_smooth_wave(rng, len(points), 30)
    points = points + compute_normals(points, 3) * deviations_px
    spacing_px = compute_spacing(line.width_px) * 1.3 ** rng.uniform(-1, 1)
    strip = sample_strip(vessel.patch.astype(np.float32), points, spacing_px)
    indices = start + np.arange(SECTION_COUNT)
    is_lesion = (indices >= first_index - 2) & (indices <= last_index + 2)
    return strip, StripTargets.from_bounds(is_lesion, vessel.bounds)


def _trace_shapes(
    image: Image, shapes: Iterable[Shape], bounds: Bounds | None
) -> Iterator[RealVessel]:
    for shape in shapes:
        if trace := trace_vessel(image, shape):
            yield RealVessel(trace.patch.round().astype(np.uint8), trace.centreline, bounds)


def _sample_stretches(
    rng: np.random.Generator, image: Image, vessels: Regions, count: int
) -> list[Shape]:
    """Return the parts of `vessels` inside `count` random discs."""
    mask = rasterize_union((vessel.shape for vessel in vessels), get_size_hw(image))
    rows, columns = np.nonzero(mask)
    stretches: list[Shape] = []
    for index in rng.integers(len(rows), size=count) if len(rows) else ():
        row, column = int(rows[index]), int(columns[index])
        disc = np.zeros_like(image)
        cv2.circle(disc, (column, row), int(rng.integers(14, 36)), (1,), cv2.FILLED)
        disc &= mask
        cv2.floodFill(disc, None, (column, row), (2,))
        stretches.append(Mask.from_array(disc == 2))
    return stretches
