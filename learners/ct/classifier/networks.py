"""The slice classifiers' networks. Each returns a logit and an embedding for every slice."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from learners.ct.classifier.backbones import DEEPCONVNET, HARALICK_RESNET
from learners.ct.classifier.haralick import TEXTURE_FEATURE_COUNT
from learners.ct.resnet import STAGE_WIDTHS, build_small_resnet

EMBEDDING_SIZE = 32


class FusionNetwork(nn.Module):
    """Projects a ResNet's features and, optionally, Haralick features, and adds the two."""

    def __init__(self, *, uses_textures: bool) -> None:
        super().__init__()
        self.resnet = build_small_resnet(blocks_per_stage=1)
        self.deep = nn.Linear(STAGE_WIDTHS[2], EMBEDDING_SIZE)
        self.head = nn.Linear(EMBEDDING_SIZE, 1)
        self.texture = None
        if uses_textures:
            self.texture = nn.Sequential(
                nn.BatchNorm1d(TEXTURE_FEATURE_COUNT),
                nn.Linear(TEXTURE_FEATURE_COUNT, EMBEDDING_SIZE),
            )

    def forward(self, images: Tensor, textures: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`textures` holds each image's Haralick features, and is required with `uses_textures`."""
        # Average pooling would dilute a lesion, which covers few pixels.
        embeddings = self.deep(self.resnet(images)[-1].amax((2, 3)))
        if self.texture:
            embeddings = embeddings + self.texture(textures)
        return self.head(embeddings.relu())[:, 0], embeddings


class ConvNet(nn.Module):
    """Convolution, ReLU, batch normalisation and pooling, then dense layers with dropout."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((1, *STAGE_WIDTHS)):
            stride = 2 if in_channels == 1 else 1
            convolution = nn.Conv2d(in_channels, out_channels, 3, stride=stride, padding=1)
            layers += [convolution, nn.ReLU(), nn.BatchNorm2d(out_channels), nn.MaxPool2d(2)]
        self.features = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.dense = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(STAGE_WIDTHS[-1], EMBEDDING_SIZE), nn.ReLU()
        )
        self.head = nn.Linear(EMBEDDING_SIZE, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.dense(self.features(images).amax((2, 3)))
        return self.head(embeddings)[:, 0], embeddings


def build_network(backbone: str) -> nn.Module:
    """Build the untrained network that `backbone` names."""
    if backbone == DEEPCONVNET:
        return ConvNet()
    return FusionNetwork(uses_textures=backbone == HARALICK_RESNET)
