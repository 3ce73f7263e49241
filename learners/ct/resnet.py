"""A ResNet narrow enough to train on slices on a CPU."""

import timm
import torch
from torch import nn

STAGE_WIDTHS = (16, 32, 64, 96)


def build_small_resnet(blocks_per_stage: int, level_count: int = 3) -> nn.Module:
    """Build a ResNet that returns `level_count` feature maps, at strides 4, 8, and so on."""
    network: nn.Module = timm.create_model(
        "resnet10t",
        in_chans=1,
        layers=(blocks_per_stage,) * len(STAGE_WIDTHS),
        channels=STAGE_WIDTHS,
        stem_width=8,
        features_only=True,
        out_indices=tuple(range(1, level_count + 1)),
    )
    return network.to(memory_format=torch.channels_last)
