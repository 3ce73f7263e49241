"""Predicting a workspace's frames, each with the other frames of its cine or sequence."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from annotator.imaging.cine_storage import read_cine
from annotator.imaging.images import read_grey_png
from annotator.imaging.lazy_frames import LazyFrames
from annotator.imaging.records import RunPosition, StoredRun
from annotator.prediction.series import LinkedSeries, SeriesPredictor, link_series
from annotator.prediction.suggester import Suggester, load_suggester
from annotator.store.queries.sequences import list_sequence_keys
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.regions import Regions
from learners.shapes import Image
from learners.tasks import Task

MAX_CACHED_SERIES = 512


def predict_stored_frames(
    workspace: WorkspaceContext, model_directory: Path, task: Task, frames: Sequence[Frame]
) -> list[Regions]:
    """Return the regions of each of `frames`, which equal those that `predict` gives its file."""
    model = load_suggester(model_directory, task)
    regions_by_id: dict[int, Regions] = {}
    for frame in frames if task is Task.STENOSIS else ():
        if position := locate_in_run(workspace, frame):
            run = position.run
            modified_ns = max(path.stat().st_mtime_ns for path in run.paths)
            linked = _link_run(model_directory, run, modified_ns)
            [regions_by_id[frame.id]] = predict_run_frames(model, run, [position.index], linked)
    single_frames = [frame for frame in frames if frame.id not in regions_by_id]
    predictions = model.suggest([workspace.read_model_input(frame) for frame in single_frames])
    regions_by_id.update(zip([frame.id for frame in single_frames], predictions, strict=True))
    return [regions_by_id[frame.id] for frame in frames]


def locate_in_run(workspace: WorkspaceContext, frame: Frame) -> RunPosition | None:
    """Return the position of `frame` in its cine or sequence, or None if it has neither."""
    if frame.is_in_cine:
        run = StoredRun((workspace.get_cine_path(frame.series_id),), is_cine=True)
        return RunPosition(run, frame.frame_index)
    if frame.sequence_id is None:
        return None
    with workspace.sessions() as session:
        keys = list_sequence_keys(session, frame.sequence_id)
    run = StoredRun(tuple(map(workspace.get_image_path, keys)), is_cine=False)
    return RunPosition(run, keys.index(frame.key))


def predict_run_frames(
    model: Suggester, run: StoredRun, indices: Sequence[int], linked: LinkedSeries | None = None
) -> list[Regions]:
    """Return the linked stenoses on the frames `indices` of `run`, for serving and for scoring.

    Args:
        linked: The result of `link_series` for `model` and `run`, if it is cached.
    """
    predictor = SeriesPredictor(model, _read_frames(run), linked)
    return predictor.predict_regions(indices, include_unfilled=not run.is_cine)


@lru_cache(maxsize=MAX_CACHED_SERIES)
def _link_run(model_directory: Path, run: StoredRun, _modified_ns: int) -> LinkedSeries:
    """`redact` and `remove` rewrite files, so the modification time is part of the cache key."""
    return link_series(load_suggester(model_directory, Task.STENOSIS), _read_frames(run))


def _read_frames(run: StoredRun) -> Sequence[Image]:
    if run.is_cine:
        return read_cine(run.paths[0])
    return LazyFrames(run.paths.__len__, lambda index: read_grey_png(run.paths[index]))
