"""The simple and the enhanced 3D U-Net of `ct-coronary`, built from MONAI's blocks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from monai.networks.blocks.convolutions import ResidualUnit
from monai.networks.nets.attentionunet import AttentionBlock
from monai.networks.nets.unet import UNet
from torch import Tensor, nn

INITIAL_LOGIT = -4.0
"""The output bias: vessels and stenoses are rare, so an untrained network predicts none."""


def build_simple_unet(widths: Sequence[int]) -> nn.Module:
    """Build MONAI's residual U-Net with `widths` channels at its levels."""
    strides = [2] * (len(widths) - 1)
    network = UNet(3, 1, 1, widths, strides, num_res_units=1, act="relu", norm="batch")
    head = nn.Conv3d(1, 1, 1)
    nn.init.ones_(head.weight)
    head.bias = nn.Parameter(torch.tensor([INITIAL_LOGIT]))
    return nn.Sequential(network, head)


class EnhancedUNet(nn.Module):
    """Residual blocks, an attention gate on each skip, and a first level at full resolution."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = list(pairwise(widths))
        self.first = _build_residual_unit(1, widths[0])
        self.down = nn.ModuleList(
            _build_residual_unit(fine_width, coarse_width, stride=2)
            for fine_width, coarse_width in width_pairs
        )
        self.up = nn.ModuleList(
            _DecoderBlock(coarse_width, fine_width)
            for fine_width, coarse_width in reversed(width_pairs)
        )
        self.head = nn.Conv3d(widths[0], 1, 1)
        self.head.bias = nn.Parameter(torch.tensor([INITIAL_LOGIT]))

    def forward(self, patches: Tensor) -> Tensor:
        levels = [self.first(patches)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for up in self.up:
            features = up(features, levels.pop())
        logits: Tensor = self.head(features)
        return logits


class _DecoderBlock(nn.Module):
    def __init__(self, coarse_width: int, fine_width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose3d(coarse_width, fine_width, 2, stride=2)
        self.gate = AttentionBlock(3, f_int=fine_width // 2, f_g=fine_width, f_l=fine_width)
        self.block = _build_residual_unit(fine_width, fine_width, convolutions=1)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        upsampled = self.enlarge(features)
        merged: Tensor = self.block(upsampled + self.gate(upsampled, skip))
        return merged


def _build_residual_unit(
    in_channels: int, out_channels: int, stride: int = 1, convolutions: int = 2
) -> nn.Module:
    return ResidualUnit(
        3, in_channels, out_channels, stride, subunits=convolutions, act="relu", norm="batch"
    )
