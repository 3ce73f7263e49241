"""The lumen network, and its loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.angiography.measurement.strip import HEALTHY_DIAMETER, STRIP_WIDTH

CHANNEL_COUNT = 48
DILATIONS = (1, 2, 4, 8, 16)
REFERENCE_SIGMA_SECTIONS = 20
CORRECTION_SIGMA_SECTIONS = 4
BOUNDS_WEIGHT = 0.9


class LumenNetwork(nn.Module):
    """Maps strips of shape (batch, sections, `STRIP_WIDTH`) to five values for each section.

    They are the diameter, the reference diameter and the lumen's offset, in columns; the logit that
    the section is on a vessel; and the expected error of its narrowing. The reference is a weighted
    mean of the nearby diameters, with a smooth correction for a change of calibre at a fork.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            _build_layer(nn.Conv2d(1, 16, (3, 6), (1, 2), (1, 2), bias=False)),
            _build_layer(nn.Conv2d(16, 16, (3, 4), (1, 2), 1, bias=False)),
            _build_layer(nn.Conv2d(16, 32, (1, 4), (1, 2), (0, 1), bias=False)),
            _build_layer(
                nn.Conv2d(32, CHANNEL_COUNT, (3, STRIP_WIDTH // 8), 1, (1, 0), bias=False)
            ),
        )
        self.blocks = nn.ModuleList(
            _build_layer(nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, (3, 1), 1, (step, 0), (step, 1)))
            for step in DILATIONS
        )
        self.head = nn.Sequential(
            _build_layer(nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 1, bias=False)),
            nn.Conv2d(CHANNEL_COUNT, 6, 1),
        )

    def forward(self, strips: Tensor) -> Tensor:
        features = self.encoder(strips[:, None])
        for block in self.blocks:
            features = features + block(features)
        size, weight, correction, offset, presence, error = self.head(features)[..., 0].unbind(1)
        diameter = 0.7 * HEALTHY_DIAMETER * functional.softplus(size + 1) + 0.05
        weight = (3 * weight).sigmoid() * presence.detach().sigmoid() + 1e-4
        reference = _smooth(weight * diameter, REFERENCE_SIGMA_SECTIONS)
        reference = reference / _smooth(weight, REFERENCE_SIGMA_SECTIONS)
        reference = reference * (0.3 * _smooth(correction, CORRECTION_SIGMA_SECTIONS)).exp()
        return torch.stack([diameter, reference, 2 * offset, presence, error.sigmoid() / 2], dim=1)


def compute_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Return the loss of a batch of strips followed by the fields of `StripTargets`."""
    strips, true_diameter, true_reference, true_offset, true_presence, lesion, low, high = batch
    diameter, reference, offset, presence, expected_error = network(strips).float().unbind(1)
    narrowing = 1 - diameter / reference
    is_exact = (true_diameter > 0) & (true_presence > 0)
    true_narrowing = 1 - true_diameter / true_reference
    error = (narrowing - true_narrowing).abs()
    length_errors = (diameter - true_diameter).abs() + 0.6 * (reference - true_reference).abs()
    length_errors = (length_errors + 0.6 * (offset - true_offset).abs()) / true_reference.abs()
    exact_loss = _average(
        error + length_errors + 0.3 * (expected_error - error.detach()).abs(),
        is_exact * (1 + 5 * true_narrowing.clamp(0, 1)),
    )
    # The greatest narrowing is the reported figure, so its error has a term of its own.
    peak_error = (narrowing * is_exact).amax(dim=1) - (true_narrowing * is_exact).amax(dim=1)
    exact_loss += _average(peak_error.abs(), is_exact.any(dim=1))
    presence_loss = _average(
        functional.binary_cross_entropy_with_logits(
            presence, true_presence.clamp(min=0), reduction="none"
        ),
        true_presence >= 0,
    )
    max_narrowing, index = (narrowing - 9 * (1 - lesion)).max(dim=1, keepdim=True)
    excess = (max_narrowing - max_narrowing.clamp(low[:, :1], high[:, :1])).abs()
    is_bounded = lesion.amax(dim=1, keepdim=True)
    error_loss = (expected_error.gather(1, index) - excess.detach()) ** 2
    # Without this term, one section's diameter could meet the bounds alone.
    roughness = (diameter.diff(n=2).abs() / reference[:, 1:-1].detach()).mean(dim=1, keepdim=True)
    bounds_loss = _average(excess + 2 * error_loss + roughness, is_bounded)
    return exact_loss + 0.25 * presence_loss + BOUNDS_WEIGHT * bounds_loss


def _build_layer(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU())


def _smooth(values: Tensor, sigma: float) -> Tensor:
    indices = torch.ones_like(values[0]).cumsum(0)
    kernel = torch.exp(-0.5 * ((indices - indices[:, None]) / sigma).square().clamp(max=50))
    return values @ (kernel / kernel.sum(0))


def _average(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
