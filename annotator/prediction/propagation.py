"""Propagating an annotation to the neighbouring frames of its cine, as pseudo-labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from annotator.imaging.cine_storage import read_cine
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.regions import Regions
from learners.shapes import Image
from learners.tasks import Task


@dataclass(frozen=True)
class PropagatedFrame:
    """The cine frame at `frame_index`, with `regions` tracked from the annotated frame."""

    frame_index: int
    regions: Regions
    load: Callable[[], Image]


class AnnotationPropagator:
    """Labels each cine frame at most once, and never one of the `labelled_frames`."""

    def __init__(
        self, workspace: WorkspaceContext, task: Task, labelled_frames: Iterable[Frame]
    ) -> None:
        self._workspace = workspace
        self._task = task
        self._labelled_keys = {(frame.series_id, frame.frame_index) for frame in labelled_frames}

    def propagate_annotation(self, frame: Frame, regions: Regions) -> Iterator[PropagatedFrame]:
        """Yield the neighbours of `frame` that its `regions` can be tracked to, in cine order."""
        # The lesion task labels whole frames, so it has no region to track.
        if not frame.is_in_cine or self._task is Task.LESION:
            return
        from learners.angiography.cine.tracking import propagate_regions

        cine_path = self._workspace.get_cine_path(frame.series_id)
        regions_by_index = propagate_regions(regions, read_cine(cine_path), frame.frame_index)
        for index, tracked_regions in sorted(regions_by_index.items()):
            if (frame.series_id, index) not in self._labelled_keys:
                self._labelled_keys.add((frame.series_id, index))
                load = partial(_read_cine_frame, cine_path, index)
                yield PropagatedFrame(index, tracked_regions, load)


def _read_cine_frame(cine_path: Path, frame_index: int) -> Image:
    return read_cine(cine_path)[frame_index]
