"""Sequential training of the four networks of `ct-coronary`, and their losses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from monai.losses.dice import DiceLoss
from scipy.ndimage import binary_dilation
from torch import Tensor, nn
from torch.nn import functional

from learners.ct.coronary.contrast import TISSUE_HU
from learners.ct.coronary.lumen_samples import LumenSampler
from learners.ct.coronary.model import COARSE_THRESHOLD, CoronaryModel, predict_coarse_probability
from learners.ct.coronary.patches import PatchSampler, TrainingVolume
from learners.ct.coronary.stages import COARSE, FINE, LUMEN, STENOSIS, NetworkStage
from learners.ct.coronary.stenosis_samples import StenosisSampler
from learners.inference.onnx_model import export_onnx
from learners.inference.weights import load_weights, save_weights
from learners.protocol import CHECKPOINT_FILE, Run
from learners.training.loop import SampleFunction, TrainingConfig, train

BUDGET_FRACTIONS = {COARSE: 0.2, FINE: 0.45, LUMEN: 0.28, STENOSIS: 0.07}
BATCH_SIZES = {COARSE: 2, FINE: 4, LUMEN: 8, STENOSIS: 8}
LEARNING_RATE, FINE_TUNING_RATE = 6e-3, 4e-3
LUMEN_VOLUME_COUNT, STENOSIS_VOLUME_COUNT = 32, 6
WIDTH_LOSS_WEIGHT = 0.5
_DICE = DiceLoss(squared_pred=True, batch=True, smooth_nr=1, smooth_dr=1)


def train_coronary(
    training_volumes: Sequence[TrainingVolume], start: Path | None, run: Run
) -> None:
    """Train every stage, from the model in `start` if given, and write them to `run.folder`."""
    sampler_factories: dict[NetworkStage, Callable[[], SampleFunction]] = {
        COARSE: lambda: PatchSampler([volume.downsample() for volume in training_volumes], COARSE),
        FINE: lambda: PatchSampler(_mine_hard_negatives(training_volumes, run.folder), FINE),
        LUMEN: lambda: _build_lumen_sampler(training_volumes, run.folder),
        STENOSIS: lambda: _build_stenosis_sampler(training_volumes, run.folder),
    }
    # Each sampler is built from the networks of the stages before it.
    for stage, build_sampler in sampler_factories.items():
        fit_stage(stage, build_sampler, start, run)


def _mine_hard_negatives(
    training_volumes: Sequence[TrainingVolume], directory: Path
) -> list[TrainingVolume]:
    """Add the coarse network's false positives, which the fine network must learn to reject."""
    runtime, mined = COARSE.load_runtime(directory), []
    for training_volume in training_volumes:
        coarse = training_volume.downsample()
        coarse_volume = coarse.load()
        whole_block = tuple(slice(0, size) for size in coarse_volume.hu.shape)
        vessel, weights = coarse.get_block_labels(whole_block)
        is_background = (weights > 0) & ~binary_dilation(vessel > 0)
        is_enhanced = coarse_volume.hu > TISSUE_HU
        probability = predict_coarse_probability(runtime, coarse_volume, training_volume.blood_hu)
        is_false_positive = is_background & is_enhanced & (probability > 2 * COARSE_THRESHOLD)
        points_mm = coarse_volume.to_mm(np.argwhere(is_false_positive))
        mined.append(replace(training_volume, hard_negatives_mm=points_mm))
    return mined


def _build_lumen_sampler(
    training_volumes: Sequence[TrainingVolume], directory: Path
) -> LumenSampler:
    model = CoronaryModel(directory)
    most_labelled = sorted(
        training_volumes, key=lambda training_volume: -training_volume.slice_weights.sum()
    )
    segmented = (
        (training_volume, model.segment(training_volume.load()))
        for training_volume in most_labelled[:LUMEN_VOLUME_COUNT]
    )
    return LumenSampler(
        [
            (training_volume, vessel)
            for training_volume, segmentation in segmented
            for vessel in segmentation.vessels
        ]
    )


def _build_stenosis_sampler(
    training_volumes: Sequence[TrainingVolume], directory: Path
) -> StenosisSampler:
    """Sample from this model's own refined masks, which are the network's input at inference."""
    model = CoronaryModel(directory)
    segmented = (
        model.measure_lumen(model.segment(training_volume.load()))
        for training_volume in training_volumes[:STENOSIS_VOLUME_COUNT]
    )
    return StenosisSampler(
        [vessel for segmentation in segmented for vessel in segmentation.vessels]
    )


def fit_stage(
    stage: NetworkStage, build_sampler: Callable[[], SampleFunction], start: Path | None, run: Run
) -> None:
    """Train and export one stage, unless an interrupted run has already finished it."""
    run = run.create_stage(stage.name, BUDGET_FRACTIONS[stage])
    if (run.folder / "model.onnx").exists() and not (run.folder / CHECKPOINT_FILE).exists():
        return
    torch.manual_seed(run.seed)
    network = stage.build_network()
    if start:
        load_weights(network, start / stage.name)
    elif stage is LUMEN:
        load_weights(network, run.folder.with_name(FINE.name))
    network.to(memory_format=torch.channels_last_3d)
    learning_rate = FINE_TUNING_RATE if start else LEARNING_RATE
    loss = _compute_lumen_loss if stage is LUMEN else compute_masked_loss
    train(
        network, build_sampler(), loss, TrainingConfig(learning_rate, BATCH_SIZES[stage], 0.01), run
    )
    save_weights(network, run.folder)
    export_onnx(network, torch.zeros(1, 1, *stage.patch_shape), run.folder / "model.onnx")
    (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def compute_masked_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Return cross-entropy plus Dice loss over the labelled voxels.

    Squared Dice is minimal where a probability equals its partial volume, so a lumen narrower than
    a voxel can still be measured.
    """
    patches, targets, weights = batch
    return _compute_overlap_loss(network(patches).float(), targets, weights)


def _compute_lumen_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Add a loss on each section's width, since overlap is insensitive to stenoses."""
    patches, targets, weights = batch
    logits, kernel_size = network(patches).float(), (3, *LUMEN.patch_shape[1:])
    segmented, true_widths = (
        functional.avg_pool3d(lumen * weights, kernel_size, 1, divisor_override=3).add(0.3).sqrt()
        for lumen in (logits.sigmoid(), targets)
    )
    width_loss = functional.smooth_l1_loss(segmented, true_widths, beta=0.3)
    return _compute_overlap_loss(logits, targets, weights) + WIDTH_LOSS_WEIGHT * width_loss


def _compute_overlap_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, targets, weights, reduction="sum"
    )
    dice: Tensor = _DICE(logits.sigmoid() * weights, targets * weights)
    return dice + 3 * cross_entropy / weights.sum().clamp(min=1)
