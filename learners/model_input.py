"""What a model is given: an image's pixels, or a CT slice that refers to its volume."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from learners.ct.slices import Slice, require_slice
from learners.protocol import Predictor
from learners.regions import Suggestion
from learners.shapes import Image
from learners.tasks import Task

ModelInput = Image | Slice


@runtime_checkable
class VolumePredictor(Protocol):
    """A predictor that reads the whole volume of each slice."""

    def predict_slices(self, slices: Sequence[Slice], task: Task) -> list[Suggestion]:
        """Return one suggestion for each of `slices`."""


def get_model_input(load: Callable[[], Image]) -> ModelInput:
    """Return a frame's `load` if it is a `Slice`, and otherwise the pixels that it loads."""
    return load if isinstance(load, Slice) else load()


def predict_inputs(
    predictor: Predictor, inputs: Sequence[ModelInput], task: Task
) -> list[Suggestion]:
    """Run `predictor`, passing slices to a `VolumePredictor` and pixels to any other."""
    if isinstance(predictor, VolumePredictor):
        return predictor.predict_slices([require_slice(item) for item in inputs], task)
    return predictor.predict([item() if isinstance(item, Slice) else item for item in inputs], task)
