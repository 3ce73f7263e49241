"""`load_model`, and the model that it returns."""

import logging
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from annotator.api.arguments import StrPath, parse_paths, parse_task
from annotator.api.frames import FrameCollection, build_frame_result
from annotator.api.onnx_files import unpack_onnx_file
from annotator.imaging.arrays import convert_array_to_frames, decode_dicom_dataset
from annotator.imaging.discovery.scan import find_files, format_skip_counts
from annotator.imaging.records import DecodedSeries
from annotator.modalities import get_modality
from annotator.modalities.protocol import PredictionOptions, PredictionSummary
from annotator.prediction.files import FilePredictor, PredictedFrame
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester, get_starter_directory
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

if TYPE_CHECKING:
    from pydicom import Dataset

    from annotator.api.evaluation import EvaluationResult

type PredictionInput = StrPath | Iterable[StrPath] | NDArray[Any] | Dataset

log = logging.getLogger(__name__)


def load_model(path: StrPath | None = None, *, task: Task | str | None = None) -> LoadedModel:
    """Load a model for prediction. `Workspace.load_model` loads a workspace's models by name.

    Args:
        path: A model directory or an exported `.onnx` file. By default, the starter model.
        task: What to predict. By default the model's first task, which is `stenosis` for the
            starter.
    """
    if path is None:
        starter_task = parse_task(task or Task.STENOSIS)
        if (starter_directory := get_starter_directory(starter_task)) is None:
            raise UserError(f"task {starter_task} has no starter model; pass a model's path")
        return LoadedModel(starter_directory, starter_task)
    model_path = Path(path).absolute()
    if model_path.is_dir():
        return LoadedModel(model_path, task)
    if model_path.is_file() and model_path.suffix.lower() == ".onnx":
        return _load_onnx_file(model_path, task)
    raise UserError(
        f"{path} is neither a model directory nor an existing .onnx file; "
        "`Workspace.load_model` takes a model's name"
    )


def _load_onnx_file(onnx_path: Path, task: Task | str | None) -> LoadedModel:
    """Unpack the file to a temporary directory, which is deleted with the model."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="annotator-model-")))
        unpack_onnx_file(onnx_path, directory)
        model = LoadedModel(directory, task)
        weakref.finalize(model, stack.pop_all().close)
    return model


class LoadedModel:
    """One model, loaded for one task. `load_model` and `Workspace.load_model` create it."""

    def __init__(self, directory: Path, task: Task | str | None = None) -> None:
        self.directory = directory
        self.task = parse_task(task) if task else Provenance.read(directory).tasks[0]
        self.suggester = Suggester(directory, self.task)

    def __fspath__(self) -> str:
        """Return the model's directory, so that a loaded model can be passed as `model`."""
        return str(self.directory)

    def __repr__(self) -> str:
        return f"<LoadedModel {self.task}: {self.directory}>"

    def predict(
        self,
        source: PredictionInput,
        *,
        all_frames: bool = False,
        allow_burned_in: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> FrameCollection:
        """Predict the regions in `source`, as `annotator predict` does.

        Args:
            source: A file, a directory, a list of those, a pydicom `Dataset`, or an array of any
                numeric type. An array is one image of shape (H, W) or a cine of shape (N, H, W),
                with an optional last axis for RGB.
            all_frames: Predict every frame of a cine, instead of its key frames.
            allow_burned_in: Accept a DICOM file that declares burned-in text where none is found.
            progress: Called with the name of a stage and the fraction of it that is done.

        Returns:
            The frames, whose pixels stay in memory. Unreadable files are in its `errors`.

        Raises:
            UserError: No frame could be read from `source`.
        """
        predictor = FilePredictor(self.suggester, all_frames, allow_burned_in)
        frames = [
            build_frame_result(predicted.frame, self.task, predicted.frame_index)
            for predicted in _predict_source(predictor, source, progress)
        ]
        if not frames:
            causes = [*map(str, predictor.errors), format_skip_counts(predictor.skip_counts)]
            cause = next(filter(None, causes), "it holds no supported file")
            raise UserError(f"source has no frame for task {self.task}: {cause}")
        for error in predictor.errors:
            log.warning("%s", error)
        return FrameCollection(self.task, frames, predictor.errors)

    def write_predictions(
        self,
        paths: StrPath | Iterable[StrPath],
        output_path: StrPath,
        *,
        overlay_directory: StrPath | None = None,
        all_frames: bool = False,
        allow_burned_in: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> PredictionSummary:
        """Predict the files under `paths` and write the result, keeping no pixels in memory.

        Args:
            output_path: A `.json` file for COCO. For CT, a `.nii.gz` file or a directory.
            overlay_directory: Where to write an image of each prediction.

        Returns:
            Messages about what was written, and the files that could not be read.
        """
        options = PredictionOptions(
            overlay_directory=Path(overlay_directory) if overlay_directory else None,
            all_frames=all_frames,
            allow_burned_in=allow_burned_in,
        )
        files = find_files(parse_paths(paths))
        modality = get_modality(self.task)
        return modality.predict_files(self.suggester, files, Path(output_path), options, progress)

    def evaluate(
        self,
        dataset: StrPath,
        *,
        empty_is_negative: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> EvaluationResult:
        """Score the model on the labelled data set at the path `dataset`.

        Patients are left out if they are in the starter's public training data, or if the model
        was trained on them in the workspace that holds it.
        """
        from annotator.api.evaluation import evaluate_predictor
        from annotator.api.scoring import DatasetSource
        from annotator.ingestion.options import GroupingOptions

        source = DatasetSource(Path(dataset), None, empty_is_negative, GroupingOptions())
        return evaluate_predictor(
            self.suggester, source, report_directory=None, worst_directory=None, progress=progress
        )


def _predict_source(
    predictor: FilePredictor, source: PredictionInput, progress: ProgressCallback
) -> Iterator[PredictedFrame]:
    if isinstance(source, np.ndarray):
        frames = convert_array_to_frames(source)
        return predictor.predict_series([DecodedSeries("array.png", frames, identity="")])
    from pydicom import Dataset

    if isinstance(source, Dataset):
        series = decode_dicom_dataset(source, allow_burned_in=predictor.allow_burned_in)
        return predictor.predict_series([series])
    is_collection = isinstance(source, Iterable) and not isinstance(source, str)
    paths: list[str | PathLike[str]] = []
    for path in cast("Iterable[object]", source) if is_collection else [source]:
        if not isinstance(path, str | PathLike):
            raise UserError(
                "source must be a path, a list of paths, an array or a pydicom Dataset, "
                f"but it holds the type {type(path).__name__}"
            )
        paths.append(path)
    return predictor.predict_files(find_files(parse_paths(paths)), progress)
