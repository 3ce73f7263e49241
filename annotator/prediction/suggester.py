"""`Suggester`, which runs a model on images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from annotator.imaging.arrays import convert_array_to_frames
from annotator.prediction.provenance import Provenance
from learners.angiography.measurement.stenosis import measure
from learners.angiography.unet.predictor import UNetPredictor
from learners.batches import iterate_batches
from learners.ct.slices import Slice
from learners.errors import UserError
from learners.model_input import ModelInput, predict_inputs
from learners.regions import Region, Regions, Suggestion
from learners.registry import LEARNERS, LESION_STARTER, list_learners, make_learner
from learners.tasks import STENOSIS, Task


class Suggester:
    """The model in `model_directory`, loaded for one of its tasks.

    The commands, the API, the promotion gate and the ML backend all predict through this class.
    """

    def __init__(self, model_directory: Path, task: Task) -> None:
        provenance = Provenance.read(model_directory)
        if task not in provenance.tasks:
            raise UserError(
                f"the model {model_directory} is for {', '.join(provenance.tasks)}, not for {task}"
            )
        self.model_directory = model_directory
        self.task = task
        self.predictor = make_learner(provenance.learner, task).load(model_directory)

    @property
    def is_calibrated(self) -> bool:
        """Whether a stenosis candidate's score was fitted to be the probability of a lesion."""
        predictor = self.predictor
        return isinstance(predictor, UNetPredictor) and bool(predictor.settings.score_coefficients)

    def suggest(self, images: Sequence[NDArray[Any] | Slice]) -> list[Regions]:
        """Return the predicted regions of each image, with each stenosis measured.

        Args:
            images: CT slices, or grey, RGB or RGBA arrays of any integer or float type. An array
                is converted to 8-bit grey in the same way as an image file with its values.
        """
        inputs = [_convert_to_model_input(image) for image in images]
        suggestions = self.predict_unmeasured(inputs)
        return [
            tuple(add_measurement(model_input, region) for region in suggestion.regions)
            for model_input, suggestion in zip(inputs, suggestions, strict=True)
        ]

    def predict_unmeasured(self, images: Sequence[NDArray[Any] | Slice]) -> list[Suggestion]:
        """Return the regions of `suggest` without measurements, with uncertainty and embedding."""
        suggestions = []
        for batch in iterate_batches(images):
            inputs = [_convert_to_model_input(image) for image in batch]
            if self.model_directory == LESION_STARTER and any(isinstance(i, Slice) for i in inputs):
                raise UserError("the lesion starter is for angiograms; give --model for CT slices")
            suggestions += predict_inputs(self.predictor, inputs, self.task)
        return suggestions


@lru_cache(maxsize=4)
def load_suggester(model_directory: Path, task: Task) -> Suggester:
    """Return a cached `Suggester`. Model directories are immutable, so it cannot go stale."""
    return Suggester(model_directory, task)


def get_starter_directory(task: Task) -> Path | None:
    """Return the packaged model of the task's default learner, if it has one."""
    return LESION_STARTER if task is Task.LESION else LEARNERS[list_learners(task)[0]].starter


def add_measurement(image: ModelInput, region: Region) -> Region:
    """Return `region` with its measurement if it is a stenosis on an angiogram, else unchanged."""
    if region.label != STENOSIS or isinstance(image, Slice):
        return region
    return replace(region, measurement=measure(image, region.shape))


def _convert_to_model_input(image: NDArray[Any] | Slice) -> ModelInput:
    if isinstance(image, Slice):
        return image
    frames = convert_array_to_frames(image)
    if len(frames) != 1:
        raise UserError(
            f"each item of images must be one frame, but an array of shape {image.shape} "
            f"has {len(frames)}"
        )
    return frames[0]
