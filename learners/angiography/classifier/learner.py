"""Classifying whether a frame has a lesion, after the CADICA paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from learners.angiography.classifier.settings import ClassifierSettings
from learners.inference.runtime import open_runtime, sigmoid
from learners.protocol import Example, Run
from learners.regions import Region, Suggestion
from learners.shapes import Box, Float32Array, Image
from learners.tasks import LESION, Task
from learners.transforms.intensity import preprocess_image

if TYPE_CHECKING:
    from torch import nn


class ClassifierPredictor:
    """Runs a trained lesion classifier."""

    def __init__(self, model_directory: Path) -> None:
        self.settings = ClassifierSettings.read(model_directory)
        self.runtime = open_runtime(model_directory, self._build_network)

    def _build_network(self) -> nn.Module:
        from learners.angiography.classifier.network import LesionNetwork

        return LesionNetwork(self.settings.backbone)

    def predict(self, images: Sequence[Image], task: Task) -> list[Suggestion]:
        """Return a suggestion for each of `images`, with a full-frame box if it is positive."""
        if not images:
            return []
        batch = np.stack([preprocess_image(image, self.settings.frame_px) for image in images])
        logits, embeddings = self.runtime(batch)
        scores = sigmoid(logits)
        return [
            self._build_suggestion(*frame) for frame in zip(images, scores, embeddings, strict=True)
        ]

    def _build_suggestion(self, image: Image, score: float, embedding: Float32Array) -> Suggestion:
        score = round(float(score), 3)
        regions = (Region(LESION, Box(0, 0, image.shape[1], image.shape[0]), score),)
        shown, doubtful = (regions, ()) if score >= self.settings.threshold else ((), regions)
        return Suggestion(shown, 1 - abs(2 * score - 1), doubtful, embedding)


@dataclass(frozen=True)
class ClassifierLearner:
    """Trains the lesion classifier.

    Attributes:
        backbone: A timm model name. By default, that of the starting model, or else the U-Net's.
        imagenet: Download ImageNet weights for the backbone when training from scratch.
        frame_px: The size to which a frame's longer side is scaled, when training from scratch.
    """

    backbone: str | None = None
    imagenet: bool = False
    frame_px: int = 320

    def load(self, folder: Path) -> ClassifierPredictor:
        """Load the model in the directory `folder`."""
        return ClassifierPredictor(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        """Train a model into `run.folder`. `start` is ignored if its backbone differs."""
        from learners.angiography.classifier.training import train_classifier
        from learners.angiography.unet.network import ENCODER

        base_settings = ClassifierSettings.read(start) if start else None
        if base_settings and self.backbone in (None, base_settings.backbone):
            settings = base_settings
        else:
            settings = ClassifierSettings(backbone=self.backbone or ENCODER, frame_px=self.frame_px)
            start = None
        train_classifier(examples, settings, start, run, imagenet=self.imagenet)
        settings.write(run.folder)
