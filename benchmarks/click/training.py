"""Training the one-click network, from the U-Net's weights and simulated clicks and boxes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.click.network import ClickNetwork
from learners.angiography.click.window import (
    PROMPT_CHANNEL_COUNT,
    WINDOW_SIZE_PX,
    Prompt,
    crop_window,
    encode_prompt,
    locate_window,
)
from learners.angiography.unet.network import UNet
from learners.inference.onnx_model import export_onnx
from learners.inference.weights import load_weights
from learners.protocol import Example, Run
from learners.shapes import Box, Float32Array, Image, Shape, get_size_hw
from learners.tasks import Task
from learners.training.loop import TrainingConfig, train
from learners.transforms.intensity import augment_intensity, remove_arteries, standardize_intensity
from learners.transforms.projective import RandomProjective

TRAINING_CONFIG = TrainingConfig(learning_rate=2.5e-3, batch_size=12)
PROJECTIVE = RandomProjective(
    rotation_rad=0.4, zoom=1.15, corner_jitter=0.06, flip_probability=0.25
)
BOX_PROBABILITY = 0.12
INTENSITY_AUGMENTATION_PROBABILITY = 0.4
NO_ARTERY_PROBABILITY = 0.025


class PromptSampler:
    """Samples a window with a simulated prompt, and the target mask of the prompted lesion."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.lesions = [
            (example, region.shape)
            for example in examples
            for region in example.labels.get(Task.STENOSIS, ())
            if region.shape.geometry().area > 10
        ]

    def __call__(self, rng: np.random.Generator) -> tuple[Float32Array, Float32Array]:
        example, shape = self.lesions[rng.integers(len(self.lesions))]
        image = example.load()
        is_box = rng.random() < BOX_PROBABILITY
        negative_draw = rng.random()
        size_hw = get_size_hw(image)
        prompt = _sample_box(rng, shape) if is_box else _sample_click(rng, shape)
        is_on_background = negative_draw < NO_ARTERY_PROBABILITY / 2 and not is_box
        if is_on_background:
            prompt = _sample_background_point(rng, image)
        centre_xy, span_px = locate_window(prompt, size_hw)
        homography = PROJECTIVE.sample_homography(rng, centre_xy, span_px, WINDOW_SIZE_PX)
        window = crop_window(image, homography)
        warped_shape = shape.warp(homography, (WINDOW_SIZE_PX,) * 2)
        target = warped_shape.to_mask((WINDOW_SIZE_PX,) * 2)
        if is_box:
            prompt = _sample_box(rng, warped_shape)
            target &= prompt.to_mask((WINDOW_SIZE_PX,) * 2)
        else:
            x, y = cv2.perspectiveTransform(np.array([[centre_xy]]), homography)[0, 0]
            prompt = x, y
        if negative_draw < NO_ARTERY_PROBABILITY:
            window = window if is_on_background else remove_arteries(window, rng)
            target[:] = False
        downsampled_target = cv2.resize(
            target * np.float32(1), (WINDOW_SIZE_PX // 2,) * 2, interpolation=cv2.INTER_AREA
        )
        intensities = (
            augment_intensity(window, rng)
            if rng.random() < INTENSITY_AUGMENTATION_PROBABILITY
            else standardize_intensity(window)
        )
        inputs = np.concatenate([intensities[None], encode_prompt(prompt)], dtype=np.float32)
        return inputs, np.asarray(downsampled_target[None], np.float32)


def sample_interior_point(rng: np.random.Generator, shape: Shape) -> tuple[float, float]:
    """Return a uniformly random point of `shape`, which must have a positive area."""
    geometry = shape.geometry()
    while True:
        points = rng.uniform(geometry.bounds[:2], geometry.bounds[2:], (16, 2))
        for x, y in points[shapely.contains_xy(geometry, points)]:
            return float(x), float(y)


def _sample_click(rng: np.random.Generator, shape: Shape) -> Prompt:
    """Return a point of the lesion, or occasionally one slightly outside it."""
    x, y = sample_interior_point(rng, shape) + rng.normal(0, 4 if rng.random() < 0.08 else 0, 2)
    return x, y


def _sample_box(rng: np.random.Generator, shape: Shape) -> Box:
    """Return a bounding box with random margins, which occasionally truncates the lesion."""
    bounds = np.array(shape.geometry().bounds)
    margins = rng.uniform(0, 1, 4) * rng.choice((2, 7, 16))
    if rng.random() < 0.25:
        margins -= rng.uniform(0, 0.3, 4) * np.tile(bounds[2:] - bounds[:2], 2)
    return Box(*(bounds + margins * (-1, -1, 1, 1)))


def _sample_background_point(rng: np.random.Generator, image: Image) -> Prompt:
    """Return the one of five random points that has the lowest vessel response."""
    thumbnail = cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)
    kernel = np.ones((7, 7), np.uint8)
    darkness = cv2.dilate(cv2.morphologyEx(thumbnail, cv2.MORPH_BLACKHAT, kernel), kernel)
    points = rng.integers(0, 128, (5, 2))
    column, row = points[darkness[points[:, 1], points[:, 0]].argmin()] / 128
    return column * image.shape[1], row * image.shape[0]


def _compute_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Return cross-entropy plus per-window Dice loss, which weights all lesions equally."""
    windows, targets = batch
    logits = network(windows).float().contiguous()
    probabilities = logits.sigmoid()
    pixel_axes = (1, 2, 3)
    dice = (2 * (probabilities * targets).sum(pixel_axes) + 2) / (
        (probabilities + targets).sum(pixel_axes) + 2
    )
    loss: Tensor = 6 * functional.binary_cross_entropy_with_logits(logits, targets) - dice.mean()
    return loss + 1


def train_click_network(
    examples: Sequence[Example], start: Path, run: Run, config: TrainingConfig = TRAINING_CONFIG
) -> Path:
    """Train from the U-Net in the directory `start`, and return the ONNX file's path."""
    torch.manual_seed(run.seed)
    network = ClickNetwork(load_weights(UNet(), start))
    path = run.folder / "model.onnx"
    train(network, PromptSampler(examples), _compute_loss, config, run)
    export_onnx(
        network, torch.zeros(1, 1 + PROMPT_CHANNEL_COUNT, WINDOW_SIZE_PX, WINDOW_SIZE_PX), path
    )
    return path
