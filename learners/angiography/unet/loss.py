"""The U-Net's loss, over whichever heads each crop has labels for."""

import torch
from torch import Tensor
from torch.nn import functional

from learners.angiography.unet.crops import UNKNOWN
from learners.angiography.unet.network import UNetHeads

CROSS_ENTROPY_WEIGHT = 4.0
STENOSIS_AND_VESSEL_WEIGHTS = (1.0, 0.6)
SEGMENTS_WEIGHT = 0.25


def compute_head_loss(heads: UNetHeads, maps: Tensor, segments: Tensor) -> Tensor:
    """Return the weighted loss of `heads` against the targets of a batch of `Crop`s."""
    segment_loss = functional.cross_entropy(
        heads.segments.float(),
        segments,
        ignore_index=UNKNOWN,
        reduction="sum",
        label_smoothing=0.05,
    ) / (segments != UNKNOWN).sum().clamp(min=1)
    channel_losses = compute_dice_bce_loss(heads.maps.float().contiguous(), maps)
    map_loss = (channel_losses * maps.new_tensor(STENOSIS_AND_VESSEL_WEIGHTS)).sum()
    return map_loss + SEGMENTS_WEIGHT * segment_loss


def compute_dice_bce_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss for each channel, over the batch's labelled pixels."""
    axes = (0, 2, 3)
    is_labelled = (targets >= 0).float()
    targets = targets.clamp(min=0)
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, targets, is_labelled, reduction="none"
    )
    probabilities = torch.sigmoid(logits) * is_labelled
    # With a squared denominator the loss is minimal at the target, even for soft pseudo-labels.
    dice = (2 * (probabilities * targets).sum(axes) + 10) / (
        (probabilities**2 + targets**2).sum(axes) + 10
    )
    return (
        CROSS_ENTROPY_WEIGHT * cross_entropy.sum(axes) / is_labelled.sum(axes).clamp(min=1)
        + 1
        - dice
    )
