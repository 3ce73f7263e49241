"""Training and ONNX export of the slice classifiers."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.classifier.settings import ClassifierSettings
from learners.angiography.classifier.training import BalancedFrameSampler
from learners.ct.classifier.backbones import HARALICK_RESNET, TEXTURES_INPUT_NAME
from learners.ct.classifier.haralick import compute_haralick_features
from learners.ct.classifier.networks import build_network
from learners.ct.slice_augmentation import sample_slice_homography
from learners.inference.onnx_model import INPUT_NAME
from learners.inference.weights import load_weights, save_weights
from learners.protocol import Example, Run
from learners.shapes import Float32Array, get_size_hw, warp_image
from learners.training.loop import TrainingConfig, train
from learners.transforms.intensity import preprocess_image

TRAINING_CONFIG = TrainingConfig(learning_rate=2e-3, batch_size=8)


def train_slice_classifier(
    examples: Sequence[Example], settings: ClassifierSettings, start: Path | None, run: Run
) -> None:
    """Train from the model in `start`, if given, and write the weights and ONNX to `run.folder`."""
    frames = BalancedFrameSampler(examples, settings.frame_px)

    def sample_slice(rng: np.random.Generator) -> list[Float32Array]:
        """Return the network's inputs, then the target."""
        index = rng.choice(len(frames.examples), p=frames.probabilities)
        image = frames.examples[index].load()
        # The angiogram augmentation's zoom would crop the arteries, which lie at the heart's rim.
        homography = sample_slice_homography(rng, max(image.shape))
        warped = warp_image(image, homography, get_size_hw(image))
        inputs = [preprocess_image(warped, settings.frame_px)]
        if settings.backbone == HARALICK_RESNET:
            inputs.append(compute_haralick_features(inputs[0][0]))
        return [*inputs, np.array(frames.targets[index], np.float32)]

    torch.manual_seed(run.seed)
    network = build_network(settings.backbone)
    if start:
        load_weights(network, start)
    train(network, sample_slice, _compute_loss, TRAINING_CONFIG, run)
    save_weights(network, run.folder)
    *example_inputs, _ = sample_slice(np.random.default_rng(0))
    _export_onnx(network, example_inputs, run.folder / "model.onnx")


def _compute_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    *inputs, targets = batch
    logits, _ = network(*inputs)
    return functional.binary_cross_entropy_with_logits(logits, targets)


def _export_onnx(network: nn.Module, example_inputs: Sequence[Float32Array], path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(torch.from_numpy(array[None]) for array in example_inputs),
            path,
            input_names=[INPUT_NAME, TEXTURES_INPUT_NAME][: len(example_inputs)],
            output_names=["logits", "embeddings"],
            dynamo=False,
        )
