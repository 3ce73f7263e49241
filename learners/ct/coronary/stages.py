"""The four networks of `ct-coronary`: their input geometry, and sliding-window inference."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from learners.batches import iterate_batches
from learners.ct.volume import IndexArray, VoxelBlock
from learners.inference.runtime import Runtime, open_runtime
from learners.shapes import Float32Array

if TYPE_CHECKING:
    from torch import nn

MARGIN_FRACTION = 1 / 6
"""Near a patch's edge a network lacks context, so neighbouring patches overlap."""


@dataclass(frozen=True)
class NetworkStage:
    """One network of the model.

    Attributes:
        name: Its subdirectory in a model directory.
        step_mm: The voxel size of its input.
        widths: The channel count at each level.
    """

    name: str
    step_mm: float
    patch_shape: tuple[int, int, int]
    widths: tuple[int, ...]

    def build_network(self) -> nn.Module:
        """Build the untrained network. Only this method imports torch."""
        from learners.ct.coronary.networks import EnhancedUNet, build_simple_unet

        return build_simple_unet(self.widths) if self is COARSE else EnhancedUNet(self.widths)

    def load_runtime(self, model_directory: Path) -> Runtime:
        """Load this stage's trained network from `model_directory`."""
        return open_runtime(model_directory / self.name, self.build_network)

    def tile_array(self, shape: tuple[int, ...]) -> Iterator[IndexArray]:
        """Return the corners of overlapping patches that cover an array of `shape`."""
        starts = []
        for size, patch_size in zip(shape, self.patch_shape, strict=True):
            last_start = max(0, size - patch_size)
            count = 1 + int(np.ceil(last_start / (patch_size * (1 - MARGIN_FRACTION))))
            starts.append(np.linspace(0, last_start, count).round().astype(int))
        return map(np.array, product(*starts))

    def tile_voxels(self, voxels: IndexArray) -> Iterator[IndexArray]:
        """Yield the corners of a greedy set of patches whose interiors cover `voxels`."""
        half_shape = np.array(self.patch_shape) // 2
        interior_radius = half_shape * (1 - 2 * MARGIN_FRACTION)
        while len(voxels):
            neighbours = voxels[(np.abs(voxels - voxels[0]) <= 2 * interior_radius).all(1)]
            middle = (neighbours.min(0) + neighbours.max(0)) / 2
            centre = np.clip(
                middle, voxels[0] - interior_radius + 1, voxels[0] + interior_radius - 1
            ).astype(int)
            voxels = voxels[(np.abs(voxels - centre) > interior_radius).any(1)]
            yield centre - half_shape

    def predict_probabilities(
        self,
        runtime: Runtime,
        values: Float32Array,
        corners: Iterator[IndexArray],
        fill_value: float,
    ) -> Float32Array:
        """Run the network on the patches at `corners`, and blend them with a Hann window.

        Patches are padded with `fill_value` outside `values`. Voxels in no patch get zero.
        """
        total = np.zeros(values.shape, np.float32)
        weights = np.zeros(values.shape, np.float32)
        window = reduce(
            np.multiply.outer, [np.hanning(patch_size + 2)[1:-1] for patch_size in self.patch_shape]
        )
        for batch in iterate_batches(
            [self._intersect_patch(corner, values.shape) for corner in corners]
        ):
            patches = np.full((len(batch), 1, *self.patch_shape), fill_value, np.float32)
            for patch, (block, patch_block) in zip(patches, batch, strict=True):
                patch[0][patch_block] = values[block]
            for probability, (block, patch_block) in zip(
                expit(runtime(patches)[0]), batch, strict=True
            ):
                total[block] += (probability[0] * window)[patch_block]
                weights[block] += window[patch_block]
        return np.divide(total, weights, out=total, where=weights > 0)

    def _intersect_patch(
        self, corner: IndexArray, shape: tuple[int, ...]
    ) -> tuple[VoxelBlock, VoxelBlock]:
        """Return the intersection of a patch and an array, as a block of each."""
        start = np.maximum(corner, 0)
        end = np.minimum(corner + self.patch_shape, shape)
        array_block = tuple(map(slice, start, end, strict=True))
        return array_block, tuple(map(slice, start - corner, end - corner, strict=True))


COARSE = NetworkStage("coarse", 1.5, (48, 48, 48), (16, 32, 40))
FINE = NetworkStage("fine", 0.5, (24, 24, 24), (16, 24, 32))
LUMEN = NetworkStage("lumen", 0.5, (24, 16, 16), FINE.widths)
STENOSIS = NetworkStage("stenosis", 1.0, (48, 8, 8), (8, 16, 24))
