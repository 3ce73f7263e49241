"""Training the lesion classifier, with augmentation and class balancing."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.classifier.network import LesionNetwork
from learners.angiography.classifier.settings import ClassifierSettings
from learners.angiography.unet.network import ENCODER, UNet
from learners.errors import UserError
from learners.inference.onnx_model import export_onnx
from learners.inference.weights import load_weights, save_weights
from learners.protocol import Example, Run
from learners.registry import STARTER
from learners.shapes import Float32Array, Image, get_size_hw, warp_image
from learners.tasks import Task
from learners.training.loop import TrainingConfig, train
from learners.transforms.intensity import preprocess_image

MAX_SHIFT_FRACTION = 25 / 512
MAX_ROTATION_DEG = 25
ZOOM_RANGE = (0.8, 1.7)
FINE_TUNING_CONFIG = TrainingConfig(learning_rate=5e-4, freeze_batch_norm=True)
FROM_SCRATCH_CONFIG = TrainingConfig(learning_rate=1.5e-3)


class BalancedFrameSampler:
    """Samples both classes equally often. A pseudo-label's score is its target."""

    def __init__(self, examples: Sequence[Example], frame_px: int) -> None:
        self.examples = [
            example for example in examples if Task.LESION in example.labels and example.weight > 0
        ]
        self.frame_px = frame_px
        self.targets = np.array([_get_target(example) for example in self.examples])
        is_positive = self.targets >= 0.5
        weights = np.array([example.weight for example in self.examples])
        if is_positive.all() or not is_positive.any():
            raise UserError(
                "the classifier needs frames both with and without a lesion, "
                f"and has {is_positive.sum()} with and {(~is_positive).sum()} without"
            )
        totals = np.where(is_positive, weights[is_positive].sum(), weights[~is_positive].sum())
        self.probabilities = weights / totals / 2

    def __call__(self, rng: np.random.Generator) -> tuple[Float32Array, Float32Array]:
        index = rng.choice(len(self.examples), p=self.probabilities)
        image = _augment_image(self.examples[index].load(), rng)
        return preprocess_image(image, self.frame_px), np.array(self.targets[index], np.float32)


def _get_target(example: Example) -> float:
    scores = (
        1.0 if region.score is None else region.score for region in example.labels[Task.LESION]
    )
    return max(scores, default=0.0)


def _augment_image(image: Image, rng: np.random.Generator) -> Image:
    """Return `image` unchanged, shifted, rotated or zoomed, with equal probability."""
    operation = rng.integers(4)
    size_xy = np.array(image.shape[::-1])
    angle_deg = rng.uniform(-1, 1) * MAX_ROTATION_DEG if operation == 1 else 0
    zoom = rng.uniform(*ZOOM_RANGE) if operation == 2 else 1
    homography = np.eye(3)
    homography[:2] = cv2.getRotationMatrix2D((size_xy / 2).tolist(), angle_deg, zoom)
    if operation == 3:
        homography[:2, 2] += rng.uniform(-1, 1, 2) * MAX_SHIFT_FRACTION * size_xy
    return warp_image(image, homography, get_size_hw(image), fill_value=int(image.mean()))


def compute_frame_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Return the binary cross-entropy of `network` on a batch of images and targets."""
    images, targets = batch
    return functional.binary_cross_entropy_with_logits(network(images)[0], targets)


def train_classifier(
    examples: Sequence[Example],
    settings: ClassifierSettings,
    start: Path | None,
    run: Run,
    *,
    imagenet: bool,
    unet_directory: Path = STARTER,
) -> None:
    """Write the weights and the ONNX model to `run.folder`.

    Without `start` or `imagenet`, the default backbone takes the encoder in `unet_directory`.
    """
    sampler = BalancedFrameSampler(examples, settings.frame_px)
    torch.manual_seed(run.seed)
    network = LesionNetwork(settings.backbone, imagenet=imagenet and not start)
    config = FINE_TUNING_CONFIG
    if start:
        load_weights(network, start)
    elif not imagenet and settings.backbone in (ENCODER, ENCODER.partition(".")[0]):
        network.encoder.load_state_dict(load_weights(UNet(), unet_directory).encoder.state_dict())
    elif not imagenet:
        config = FROM_SCRATCH_CONFIG
    train(network, sampler, compute_frame_loss, config, run)
    save_weights(network, run.folder)
    example_input = torch.zeros(1, 1, settings.frame_px, settings.frame_px)
    export_onnx(network, example_input, run.folder / "model.onnx", ("logits", "embedding"))
