"""A small U-Net on a timm encoder, with one head for each angiography task."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.unet.pruning import accept_pruned_weights
from learners.tasks import SYNTAX_SEGMENTS

ENCODER = "mobilenetv3_large_100.ra_in1k"
DECODER_WIDTHS = (16, 32, 64, 80, 96)


class UNetHeads(NamedTuple):
    """The U-Net's outputs.

    Attributes:
        maps: The stenosis and vessel logits, at half of the input's resolution.
        segments: The SYNTAX segment logits, at an eighth of it.
        embedding: The pooled features of the two coarsest decoder levels.
    """

    maps: Tensor
    segments: Tensor
    embedding: Tensor


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False
        ),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """A U-Net whose decoder adds its skip connections, at half the cost of concatenating them.

    Attribute names are keys of saved weights.
    """

    def __init__(
        self,
        encoder: str = ENCODER,
        widths: Sequence[int] = DECODER_WIDTHS,
        drop_path_rate: float = 0.1,
        *,
        imagenet: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            encoder, imagenet, features_only=True, in_chans=1, drop_path_rate=drop_path_rate
        )
        accept_pruned_weights(self.encoder)
        skip_widths = self.encoder.feature_info.channels()  # type: ignore[union-attr,operator]
        # An encoder such as ConvNeXt starts at a quarter of the side, so it lacks the finest level.
        self.stem = (
            _build_conv_block(1, widths[0], 5, stride=2) if len(skip_widths) < len(widths) else None
        )
        skip_widths = [widths[0], *skip_widths][-len(widths) :]
        self.skips = nn.ModuleList(
            _build_conv_block(skip_width, width, 1)
            for skip_width, width in zip(skip_widths, widths, strict=True)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarse_width, fine_width, 1) for fine_width, coarse_width in pairwise(widths)
        )
        self.mix = nn.ModuleList(_build_conv_block(width, width, 3) for width in widths)
        self.maps = nn.Conv2d(widths[0], 2, 1)
        self.segments = nn.Conv2d(widths[2], len(SYNTAX_SEGMENTS), 1)
        # Lesions and vessels are rare, so training starts from "probably background".
        self.maps.bias = nn.Parameter(torch.tensor([-4.5, -3.0]))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> UNetHeads:
        """Run the network on standardized images of shape (N, 1, H, W)."""
        images = images.contiguous(memory_format=torch.channels_last)
        features = ([self.stem(images)] if self.stem else []) + self.encoder(images)
        levels = [self.mix[-1](self.skips[-1](features[-1]))]
        for level in reversed(range(len(features) - 1)):
            upsampled = functional.interpolate(self.narrow[level](levels[0]), scale_factor=2.0)
            levels.insert(0, self.mix[level](self.skips[level](features[level]) + upsampled))
        embedding = torch.cat([levels[3].mean((2, 3)), levels[4].mean((2, 3))], dim=1)
        return UNetHeads(self.maps(levels[0]), self.segments(levels[2]), embedding)
