"""The one-click network: the U-Net without its coarsest level, conditioned on a prompt."""

from typing import Self, cast

import torch
from timm.layers.drop import DropPath
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.click.window import PROMPT_CHANNEL_COUNT
from learners.angiography.unet.network import DECODER_WIDTHS, UNet

LEVEL_COUNT = 4
LEVEL_INPUT_WIDTHS = (24, 40, 80)
DILATIONS = ((), (1,), (1, 2, 1), ())


class _DilatedResidualBlock(nn.Module):
    """Widens the receptive field of the prompt. It is initialized to the identity."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.look = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False)
        self.normalise = nn.BatchNorm2d(width)
        self.tell = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.tell.weight)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.tell(self.normalise(self.look(features)).relu())
        return features + residual


class ClickNetwork(nn.Module):
    """Reuses the layers of `unet`. Attribute names are keys of saved weights.

    The two finest encoder levels are frozen and do not see the prompt, which halves the cost of
    training.
    """

    def __init__(self, unet: UNet) -> None:
        super().__init__()
        get_layer = unet.encoder.get_submodule
        blocks = cast("nn.Sequential", unet.encoder.blocks)
        stem = nn.Sequential(get_layer("conv_stem"), get_layer("bn1"), get_layer("act1"), blocks[0])
        self.fixed = nn.ModuleList([stem, blocks[1]]).requires_grad_(False)
        self.stages = nn.ModuleList(list(blocks)[2:5])
        self.skips = unet.skips[:LEVEL_COUNT]
        self.mix = unet.mix[:LEVEL_COUNT]
        self.narrow = unet.narrow[: LEVEL_COUNT - 1]
        self.maps = unet.maps
        self.to_stages, self.to_decoder = (
            nn.ModuleList(nn.Conv2d(PROMPT_CHANNEL_COUNT, width, 1, bias=False) for width in widths)
            for widths in (LEVEL_INPUT_WIDTHS, DECODER_WIDTHS[:LEVEL_COUNT])
        )
        self.reach = nn.ModuleList(
            nn.Sequential(*(_DilatedResidualBlock(width, dilation) for dilation in dilations))
            for width, dilations in zip(DECODER_WIDTHS, DILATIONS, strict=False)
        )
        for layer in self.modules():
            if isinstance(layer, DropPath):
                layer.drop_prob = 0
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep the frozen levels in evaluation mode."""
        super().train(mode)
        self.fixed.eval()
        return self

    def forward(self, windows: Tensor) -> Tensor:
        """Map windows (image and prompt channels) to lesion logits at half the resolution."""
        images, prompt = (
            channels.contiguous(memory_format=torch.channels_last)
            for channels in (windows[:, :1], windows[:, 1:])
        )
        prompts = [prompt := functional.avg_pool2d(prompt, 2) for _ in range(LEVEL_COUNT)]
        features = [self.fixed[0](images)]
        features.append(self.fixed[1](features[0]))
        for stage, prompt_projection, prompt in zip(
            self.stages, self.to_stages, prompts[1:], strict=True
        ):
            features.append(stage(features[-1] + prompt_projection(prompt)))
        del features[3]  # The last two stages share a level.
        decoded = None
        for level in reversed(range(LEVEL_COUNT)):
            merged = self.skips[level](features[level]) + self.to_decoder[level](prompts[level])
            if decoded is not None:
                merged = merged + functional.interpolate(
                    self.narrow[level](decoded), scale_factor=2.0
                )
            decoded = self.reach[level](self.mix[level](merged))
        # The stenosis and vessel heads are both useful initializations, so they are averaged.
        logits: Tensor = self.maps(decoded).mean(1, keepdim=True)
        return logits
