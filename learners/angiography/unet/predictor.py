"""Running a trained U-Net."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from learners.angiography.unet.postprocessing import UNetOutput
from learners.angiography.unet.settings import UNetSettings
from learners.inference.runtime import open_runtime, sigmoid
from learners.regions import Suggestion
from learners.shapes import Float32Array, Image
from learners.tasks import Task
from learners.transforms.intensity import preprocess_image

if TYPE_CHECKING:
    from torch import nn


class UNetPredictor:
    """A loaded U-Net. `mirror` averages in each flipped frame's maps, at twice the cost."""

    def __init__(self, model_directory: Path, *, mirror: bool = False) -> None:
        self.settings = UNetSettings.read(model_directory)
        self.mirror = mirror or self.settings.mirror
        self.runtime = open_runtime(model_directory, partial(_build_network, self.settings))

    def predict(self, images: Sequence[Image], task: Task) -> list[Suggestion]:
        """Return a suggestion for each of `images`."""
        return [output.to_suggestion(task) for output in self.compute_outputs(images)]

    def compute_outputs(self, images: Sequence[Image]) -> list[UNetOutput]:
        """Return the output maps of each of `images`, which serve every task."""
        if not images:
            return []
        batch = np.stack([preprocess_image(image, self.settings.frame_px) for image in images])
        if self.mirror:
            batch = np.concatenate([batch, batch[..., ::-1]])
        logits, segment_logits, embeddings = self.runtime(batch)
        if self.mirror:
            logits = (logits[: len(images)] + logits[len(images) :, ..., ::-1]) / 2
        maps = sigmoid(logits)
        return [
            UNetOutput(
                *_clear_padding(maps[index], image),
                segment_logits[index],
                embeddings[index],
                image,
                self.settings,
            )
            for index, image in enumerate(images)
        ]


def _clear_padding(maps: Float32Array, image: Image) -> tuple[Float32Array, Float32Array]:
    height, width = (length * maps.shape[-1] // max(image.shape) for length in image.shape)
    maps[:, height:] = maps[:, :, width:] = 0
    return maps[0], maps[1]


def _build_network(settings: UNetSettings) -> nn.Module:
    from learners.angiography.unet.network import ENCODER, UNet

    return UNet(settings.encoder or ENCODER)
