"""Channel pruning of the hidden layer of each MobileNet block.

The encoder is sized for ImageNet, and most of its late channels are inactive on angiograms.
"""

from collections.abc import Mapping
from itertools import chain

import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn

VECTOR_WIDTH = 16


def accept_pruned_weights(network: nn.Module) -> None:
    """Register hooks that narrow each block to the width of a state dict that is loaded."""
    for block in _list_blocks(network):
        block.register_load_state_dict_pre_hook(_narrow_to_state_dict)


@torch.no_grad()
def prune_channels(network: nn.Module, images: Tensor, lost_variance_fraction: float) -> None:
    """Drop the channels of each block that explain `lost_variance_fraction` on `images`.

    The network needs fine-tuning afterwards.
    """
    statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record_statistics(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        statistics[layer] = torch.var_mean(inputs[0], (0, 2, 3))

    hooks = [
        block.conv_pwl.register_forward_pre_hook(record_statistics)
        for block in _list_blocks(network)
    ]
    network.eval()(images)
    for hook, block in zip(hooks, _list_blocks(network), strict=True):
        hook.remove()
        variance, mean = statistics[block.conv_pwl]
        weights = block.conv_pwl.weight.flatten(1)
        importance, order = (variance * weights.square().sum(0)).sort(descending=True)
        required_count = int(
            (importance.cumsum(0) < (1 - lost_variance_fraction) * importance.sum()).sum()
        )
        width = VECTOR_WIDTH * max(1, round(required_count / VECTOR_WIDTH))
        # The dropped channels' mean stays, as a shift in the normalisation that follows.
        block.bn3.running_mean -= weights[:, order[width:]] @ mean[order[width:]]
        _keep_channels(block, order[:width])


def _list_blocks(network: nn.Module) -> list[InvertedResidual]:
    return [layer for layer in network.modules() if type(layer) is InvertedResidual]


def _narrow_to_state_dict(
    block: InvertedResidual, state: Mapping[str, Tensor], name: str, *_: object
) -> None:
    width = len(state.get(f"{name}conv_dw.weight", block.conv_dw.weight))
    if 0 < width < block.conv_dw.groups:
        _keep_channels(block, torch.arange(width))


def _keep_channels(block: InvertedResidual, channel_indices: Tensor) -> None:
    output_layers = [block.conv_pw, block.bn1, block.conv_dw, block.bn2]
    input_layers = [block.conv_pwl]
    if not isinstance(block.se, nn.Identity):
        output_layers = [*output_layers, block.se.conv_expand]
        input_layers = [*input_layers, block.se.conv_reduce]
    for layer in output_layers:
        for values in chain(layer.parameters(), layer.buffers()):
            values.data = values.data[channel_indices] if values.ndim else values.data
    for layer in input_layers:
        layer.weight.data = layer.weight.data[:, channel_indices]
    block.conv_dw.groups = block.conv_dw.in_channels = block.conv_dw.out_channels = len(
        channel_indices
    )
