"""Faster training of pointwise and depthwise convolutions on a CPU.

On one thread, torch gives a 1 x 1 convolution to its slow fallback unless it is dilated.

In bfloat16, oneDNN falls back to kernels about ten times slower for the input gradient of a strided
depthwise convolution, and for the weight gradient of one wider than three. Both can be phrased as
convolutions that it does well.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

FAST_KERNEL_WIDTH = 3


def speed_up_pointwise(network: nn.Module) -> None:
    """Make oneDNN train the 1 x 1 convolutions. Weights and outputs are unchanged."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) and layer.padding == (0, 0):
            layer.__class__ = _PointwiseConv2d


class _PointwiseConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        return functional.conv2d(
            input, self.weight, self.bias, self.stride, dilation=2, groups=self.groups
        )


def speed_up_depthwise(network: nn.Module) -> None:
    """Replace the backward pass of slow depthwise layers. Weights and outputs are unchanged."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _has_slow_backward(layer):
            layer.__class__ = _DepthwiseConv2d


def _has_slow_backward(layer: nn.Conv2d) -> bool:
    kernel_size, stride = layer.kernel_size[0], layer.stride[0]
    is_standard = (
        layer.bias is None and layer.dilation == (1, 1) and layer.padding == (kernel_size // 2,) * 2
    )
    is_depthwise = layer.groups == layer.in_channels == layer.out_channels > 1
    return is_standard and is_depthwise and (stride > 1 or kernel_size > FAST_KERNEL_WIDTH)


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        weight = self.weight.to(input.dtype)
        output: Tensor = _DepthwiseFunction.apply(input, weight, self.stride[0])
        return output


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.stride = stride
        return functional.conv2d(image, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        image, weight = ctx.saved_tensors
        return (
            _compute_input_gradient(image, weight, gradients[0], ctx.stride),
            _compute_weight_gradient(image, weight, gradients[0], ctx.stride),
            None,
        )


def _compute_input_gradient(image: Tensor, weight: Tensor, gradient: Tensor, stride: int) -> Tensor:
    if stride > 1:
        dilated_gradient = torch.zeros_like(image)
        dilated_gradient[..., ::stride, ::stride] = gradient
        gradient = dilated_gradient
    return functional.conv2d(
        gradient, weight.flip(2, 3), None, 1, weight.shape[-1] // 2, 1, len(weight)
    )


def _compute_weight_gradient(
    image: Tensor, weight: Tensor, gradient: Tensor, stride: int
) -> Tensor:
    channel_count, _, kernel_size, _ = weight.shape
    extent = stride * (gradient.shape[-1] - 1)
    strips = []
    for left in range(0, kernel_size, FAST_KERNEL_WIDTH):
        width = min(FAST_KERNEL_WIDTH, kernel_size - left)
        left_padding = kernel_size // 2 - left
        right_padding = extent + width - left_padding - image.shape[-1]
        shifted = functional.pad(
            image, (left_padding, right_padding, kernel_size // 2, kernel_size // 2)
        )
        strips.append(
            conv2d_weight(
                shifted,
                (channel_count, 1, kernel_size, width),
                gradient,
                stride,
                groups=channel_count,
            )
        )
    return torch.cat(strips, dim=-1)
