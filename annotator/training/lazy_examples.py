"""Examples whose labels are computed when first sampled, so that a round starts at once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from annotator.imaging.cine_storage import read_cine
from learners.angiography.click.predictor import outline_at
from learners.metrics.frame_scores import filter_positives
from learners.protocol import Example
from learners.regions import Regions
from learners.shapes import Box, Image
from learners.tasks import Task

MAX_NEIGHBOUR_DISTANCE = 12
"""About one heartbeat. Tracking further costs time, and adds little that is new."""
NEIGHBOUR_SAMPLE_WEIGHT = 0.1


class LazyLabels(Mapping[Task, Regions]):
    """The labels of one task. `compute_regions` must be picklable, and is called at most once."""

    def __init__(self, task: Task, compute_regions: Callable[[], Regions]) -> None:
        self._task = task
        self._compute_regions = compute_regions

    @cached_property
    def _regions(self) -> Regions:
        return self._compute_regions()

    def __getitem__(self, task: Task) -> Regions:
        if task != self._task:
            raise KeyError(task)
        return self._regions

    def __contains__(self, task: object) -> bool:
        return task == self._task

    def __iter__(self) -> Iterator[Task]:
        return iter([self._task])

    def __len__(self) -> int:
        return 1


@dataclass(frozen=True)
class CineAnnotation:
    """The `regions` of the frame at `frame_index`, which are tracked once to all its neighbours."""

    cine_path: Path
    frame_index: int
    regions: Regions

    def build_neighbour_example(self, task: Task, index: int) -> Example:
        """Return the frame at `index` with the tracked regions.

        If that frame is not filled with contrast, or tracking loses a region before it, the
        example is the annotated frame instead.
        """
        labels = LazyLabels(task, partial(self._get_regions, index))
        load = partial(self._load_image, index)
        return Example(load, labels, NEIGHBOUR_SAMPLE_WEIGHT, is_read=False)

    @cached_property
    def _regions_by_index(self) -> dict[int, Regions]:
        from learners.angiography.cine.key_frames import find_filled_range
        from learners.angiography.cine.tracking import propagate_regions

        cine = read_cine(self.cine_path)
        start = max(0, self.frame_index - MAX_NEIGHBOUR_DISTANCE)
        stop = min(len(cine), self.frame_index + MAX_NEIGHBOUR_DISTANCE + 1)
        frames = [cine[index] for index in range(start, stop)]
        filled = find_filled_range(frames)
        tracked = propagate_regions(
            self.regions, frames, self.frame_index - start, MAX_NEIGHBOUR_DISTANCE
        )
        return {start + index: regions for index, regions in tracked.items() if index in filled}

    def _get_regions(self, index: int) -> Regions:
        return self._regions_by_index.get(index, self.regions)

    def _load_image(self, index: int) -> Image:
        is_tracked = index in self._regions_by_index
        return read_cine_frame(self.cine_path, index if is_tracked else self.frame_index)


def read_cine_frame(cine_path: Path, index: int) -> Image:
    """Return one frame of a stored cine."""
    return read_cine(cine_path)[index]


def prepare_stenosis_example(example: Example) -> Example:
    """Drop mild lesions, and replace each box by the outline of the artery inside it.

    A box in which no artery can be outlined, as at an occlusion, stays a box.
    """
    return replace(example, labels=LazyLabels(Task.STENOSIS, partial(_outline_boxes, example)))


def _outline_boxes(example: Example) -> Regions:
    return tuple(
        replace(region, shape=outline_at(example.load(), region.shape) or region.shape)
        if isinstance(region.shape, Box)
        else region
        for region in filter_positives(example.labels[Task.STENOSIS])
    )
