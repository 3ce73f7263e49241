"""Learners that classify whether a CT slice has a lesion: Haralick-ResNet and DeepConvNet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from learners.angiography.classifier.learner import ClassifierPredictor
from learners.angiography.classifier.settings import ClassifierSettings
from learners.ct.classifier.backbones import (
    DEEPCONVNET,
    HARALICK_RESNET,
    RESNET,
    TEXTURES_INPUT_NAME,
)
from learners.ct.classifier.haralick import compute_haralick_features
from learners.inference.device import get_device_name
from learners.inference.onnx_model import INPUT_NAME, open_session
from learners.protocol import Example, Run
from learners.shapes import Float32Array
from learners.tasks import Task

if TYPE_CHECKING:
    from torch import Tensor, nn

_FusionRuntime = Callable[[Float32Array, Float32Array], Sequence[Sequence[Any]]]
"""From images and their Haralick features to the network's outputs for each part of the batch."""


class SliceClassifierPredictor(ClassifierPredictor):
    """Runs a slice classifier whose only input is the image."""

    def _build_network(self) -> nn.Module:
        from learners.ct.classifier.networks import build_network

        return build_network(self.settings.backbone)


class HaralickResNetPredictor(SliceClassifierPredictor):
    """Runs a Haralick-ResNet, whose inputs are the image and its texture features."""

    def __init__(self, model_directory: Path) -> None:
        self.settings = ClassifierSettings.read(model_directory)
        self._fusion_runtime = self._open_fusion_runtime(model_directory)
        self.runtime = self._run_batch

    def _run_batch(self, images: Float32Array) -> list[Float32Array]:
        textures = np.stack([compute_haralick_features(image[0]) for image in images])
        parts = self._fusion_runtime(images, textures)
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def _open_fusion_runtime(self, model_directory: Path) -> _FusionRuntime:
        if get_device_name() != "cuda":
            session = open_session(model_directory / "model.onnx")
            input_count = len(session.get_inputs())
            build_feed = _build_feed if input_count == 2 else _build_release_0_3_0_feed
            return lambda images, textures: [
                session.run(None, build_feed(image[None], texture[None]))
                for image, texture in zip(images, textures, strict=True)
            ]
        from learners.inference.gpu import DeviceNetwork
        from learners.inference.weights import load_weights

        weighted = load_weights(self._build_network(), model_directory)
        network = DeviceNetwork(weighted, get_device_name())
        return lambda images, textures: network.run_batch(_run_network, images, textures)


def _build_feed(images: Float32Array, textures: Float32Array) -> dict[str, Float32Array]:
    return {INPUT_NAME: images, TEXTURES_INPUT_NAME: textures}


def _build_release_0_3_0_feed(
    images: Float32Array, textures: Float32Array
) -> dict[str, Float32Array]:
    """Pack both inputs into one, since those ONNX files read the textures from an extra row."""
    packed = np.pad(images, ((0, 0), (0, 0), (0, 1), (0, 0)))
    packed[:, 0, -1, : textures.shape[1]] = textures
    return {INPUT_NAME: packed}


def _run_network(network: nn.Module, *inputs: Tensor) -> Sequence[Float32Array]:
    return [output.cpu().numpy() for output in network(*inputs)]


@dataclass(frozen=True)
class _SliceClassifier:
    backbone: ClassVar[str]
    frame_px: int = 256

    def load(self, folder: Path) -> SliceClassifierPredictor:
        if ClassifierSettings.read(folder).backbone == HARALICK_RESNET:
            return HaralickResNetPredictor(folder)
        return SliceClassifierPredictor(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        from learners.ct.classifier.training import train_slice_classifier

        settings = ClassifierSettings(backbone=self.backbone, frame_px=self.frame_px)
        is_same_backbone = start and ClassifierSettings.read(start).backbone == self.backbone
        train_slice_classifier(examples, settings, start if is_same_backbone else None, run)
        settings.write(run.folder)


class HaralickResNet(_SliceClassifier):
    """A ResNet fused with Haralick texture features."""

    backbone = HARALICK_RESNET


class ResNetAlone(_SliceClassifier):
    """Haralick-ResNet without its texture features, to measure what they add."""

    backbone = RESNET


class DeepConvNet(_SliceClassifier):
    """A plain convolutional network."""

    backbone = DEEPCONVNET
