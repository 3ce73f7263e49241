"""Times each call of the Python API in one process. A call pays for what it first imports."""

from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import annotator
from benchmarks.interfaces.usage import UsageByName, measure_calls
from learners.angiography.click.predictor import outline_at
from learners.angiography.measurement.stenosis import measure

SAMPLE_FRAME_COUNT = 15
UNTIMED_CALLS = ("Workspace.train",)


def build_calls() -> dict[str, Callable[[], object]]:
    """Return the calls by name, in running order. Paths are relative to the input directory.

    This loads the starter, so the time of `load_model` is that of a repeated call.
    """
    workspace, model = annotator.Workspace("api"), annotator.load_model()
    return {
        "load_model": annotator.load_model,
        "Workspace.exists": workspace.exists,
        "Workspace.add": partial(workspace.add, ["labelled", "cines"]),
        "Workspace.get_status": workspace.get_status,
        "Workspace.infer_task": partial(workspace.infer_task, None),
        "Workspace.load_model": workspace.load_model,
        "Workspace.annotations": workspace.annotations,
        "FrameCollection.to_dataframe": lambda: workspace.annotations().to_dataframe(),
        "FrameCollection.plot": lambda: workspace.annotations().plot(),
        "Workspace.create_snapshot": partial(workspace.create_snapshot, "v1"),
        "Workspace.list_snapshots": workspace.list_snapshots,
        "Workspace.diff_snapshots": partial(workspace.diff_snapshots, "v1"),
        "Workspace.export": partial(workspace.export, "api-export"),
        "Workspace.evaluate": workspace.evaluate,
        "Workspace.compare_models": partial(workspace.compare_models, "model"),
        "LoadedModel.predict": partial(model.predict, "labelled/val"),
        "LoadedModel.write_predictions": partial(
            model.write_predictions, "labelled/val", "api-predictions.json"
        ),
        "LoadedModel.evaluate": partial(model.evaluate, "labelled/val"),
        "write_report": partial(annotator.write_report, "api-report", "cines", workspace=workspace),
        "export_dicom": partial(
            annotator.export_dicom, "cines", workspace=workspace, output_directory="api-dicom"
        ),
    }


def time_calls(directory: Path) -> UsageByName:
    """Time every API call on the inputs that `time_commands` used in `directory`."""
    with chdir(directory):
        usage = {name: measure_calls([call]) for name, call in build_calls().items()}
        return usage | _time_frame_calls(annotator.Workspace("api").annotations())


def _time_frame_calls(frames: annotator.FrameCollection) -> UsageByName:
    """Return the median usage of the calls that take one frame or one lesion."""
    samples = [(frame.load_image(), frame.regions) for frame in list(frames)[:SAMPLE_FRAME_COUNT]]
    lesions = [(image, region.shape) for image, regions in samples for region in regions]
    clicks = [(image, shape.geometry().point_on_surface().coords[0]) for image, shape in lesions]
    predict = annotator.load_model().predict
    return {
        "LoadedModel.predict, one array": measure_calls(
            partial(predict, image) for image, _ in samples
        ),
        "measure, one lesion": measure_calls(partial(measure, *lesion) for lesion in lesions),
        "outline_at, one click": measure_calls(partial(outline_at, *click) for click in clicks),
    }
