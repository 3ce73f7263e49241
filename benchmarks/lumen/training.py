"""Training the lumen network on synthetic vessels and on the grades of real ones."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.lumen.network import LumenNetwork, compute_loss
from benchmarks.lumen.real import RealVessel, sample_real_strip
from benchmarks.lumen.synthetic import sample_synthetic_strip
from benchmarks.lumen.targets import SECTION_COUNT, StripTargets
from learners.angiography.measurement.strip import STRIP_WIDTH, preprocess_strip
from learners.inference.onnx_model import export_onnx
from learners.protocol import Run
from learners.shapes import Image
from learners.training.loop import Sample, TrainingConfig, train

CONFIG = TrainingConfig(learning_rate=0.006, batch_size=24, weight_decay=0.03)
SYNTHETIC_FRACTION = 0.6
# Each source of lesions is balanced by other vessels from the same kind of image.
GROUP_FRACTIONS = {
    "arcade": 0.25,
    "danilov": 0.08,
    "unread": 0.24,
    "severe": 0.16,
    "mild": 0.09,
    "healthy": 0.12,
    "empty": 0.06,
}


def train_lumen_network(groups: Mapping[str, Sequence[RealVessel]], run: Run) -> Path:
    """Train on `groups` from `load_real_vessels`, and return the path of the ONNX file."""
    torch.manual_seed(run.seed)
    network = LumenNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    backgrounds = [vessel.patch for name in ("unread", "healthy") for vessel in groups[name]]
    train(network, partial(sample_training_strip, groups, backgrounds), compute_loss, CONFIG, run)
    path = run.folder / "model.onnx"
    export_onnx(network, torch.zeros(1, SECTION_COUNT, STRIP_WIDTH), path, dynamic_axes=(0, 1))
    return path


def sample_training_strip(
    groups: Mapping[str, Sequence[RealVessel]],
    backgrounds: Sequence[Image],
    rng: np.random.Generator,
) -> Sample:
    """Return an augmented strip, followed by its targets."""
    if rng.random() < SYNTHETIC_FRACTION:
        strip, targets = sample_synthetic_strip(rng, backgrounds)
    else:
        vessels = groups[rng.choice(list(GROUP_FRACTIONS), p=list(GROUP_FRACTIONS.values()))]
        strip, targets = sample_real_strip(rng, vessels[int(rng.integers(len(vessels)))])
        strip = 150 * (strip.clip(1) / strip.mean().clip(1)) ** np.float32(
            1.7 ** rng.uniform(-1, 1)
        )
        strip += 5 * rng.random() ** 2 * rng.standard_normal(strip.shape, np.float32)
    strip = preprocess_strip(strip)
    if rng.random() < 0.5:
        strip, targets = strip[:, ::-1], targets._replace(offset=-targets.offset)
    if rng.random() < 0.5:
        strip, targets = strip[::-1], StripTargets(*(values[::-1] for values in targets))
    return [np.ascontiguousarray(values, np.float32) for values in (strip, *targets)]
