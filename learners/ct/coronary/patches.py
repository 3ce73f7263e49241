"""Partly labelled training volumes, and the sampling of augmented 3D patches from them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch.nn import functional

from learners.ct.coronary.contrast import estimate_blood_hu, standardise_hu
from learners.ct.coronary.stages import COARSE, NetworkStage
from learners.ct.measurement.trees import THICKNESS_RADIUS_MM
from learners.ct.slices import LazyVolume, require_slice
from learners.ct.volume import AIR_HU, IndexArray, PointsZYX, Volume, VoxelBlock
from learners.protocol import Example
from learners.regions import Regions
from learners.shapes import Float32Array, rasterize_union
from learners.tasks import Task

MAX_ROTATION_RAD = np.radians(30)
MAX_ZOOM = 1.15
ON_VESSEL_PROBABILITY = 0.92
HARD_NEGATIVE_PROBABILITY = 0.3
BRIGHT_HU = 150
CONFIDENCE_THRESHOLD = 0.5
SHOULDER_MM = 7

TrainingPatch = tuple[Float32Array, Float32Array, Float32Array]
"""Standardised voxels, their targets, and their loss weights."""


@dataclass(frozen=True)
class TrainingVolume:
    """A volume whose labels are lists of voxel indices, so that hundreds fit in memory.

    Attributes:
        slice_weights: Each slice's sample weight, which is zero for an unlabelled slice.
        vessel_voxels: The foreground, sorted by slice.
        ignored_voxels: Voxels that are neither foreground nor background, sorted by slice.
        hard_negatives_mm: The coarse network's false positives, such as veins.
    """

    load: Callable[[], Volume]
    blood_hu: float
    slice_weights: Float32Array
    vessel_voxels: IndexArray
    ignored_voxels: IndexArray
    hard_negatives_mm: PointsZYX = field(default_factory=lambda: np.zeros((0, 3)))

    def downsample(self) -> TrainingVolume:
        """Resample to the coarse grid, and dilate the vessels so that no stenosis vanishes."""
        volume = self.load()
        coarse_volume = volume.resample(COARSE.step_mm)

        def dilate_voxels(voxels: IndexArray) -> IndexArray:
            mask = np.zeros(coarse_volume.hu.shape, bool)
            mask[tuple(coarse_volume.to_index(volume.to_mm(voxels)).T)] = True
            return np.argwhere(binary_dilation(mask))

        coarse_indices = coarse_volume.to_index(
            volume.to_mm(np.arange(len(self.slice_weights))[:, None])
        )[:, 0]
        weights = np.zeros(len(coarse_volume.hu), np.float32)
        np.maximum.at(weights, coarse_indices, self.slice_weights)
        return TrainingVolume(
            lambda: coarse_volume,
            self.blood_hu,
            weights,
            dilate_voxels(self.vessel_voxels),
            self.ignored_voxels[:0],
        )

    def get_block_labels(self, block: VoxelBlock) -> tuple[Float32Array, Float32Array]:
        """Return the vessel mask and the loss weights of `block`."""
        weights = self.slice_weights[block[0], None, None] * (
            1 - _rasterize_voxels(self.ignored_voxels, block)
        )
        return _rasterize_voxels(self.vessel_voxels, block), weights / self.slice_weights.max()

    def sample_patch(self, points_mm: Float32Array, rng: np.random.Generator) -> TrainingPatch:
        """Interpolate a patch at `points_mm`, with random gain, offset and noise.

        `points_mm` has shape (depth, height, width, 3), and each of its sections must be planar.
        """
        volume, corners_mm = self.load(), points_mm[:, [0, -1]][:, :, [0, -1]]
        block = volume.get_bounding_block(corners_mm.reshape(-1, 3).astype(float), 1)
        vessel, weights = self.get_block_labels(block)
        channels = np.stack([volume.hu[block] - np.float32(AIR_HU), vessel * weights, weights])
        above_air, vessel, weights = _interpolate_channels(channels, points_mm, volume, block)
        noise = rng.standard_normal(above_air.shape, np.float32) * rng.uniform(0, 15)
        hu = (above_air + AIR_HU) * rng.uniform(0.9, 1.1) + rng.normal(0, 12) + noise
        # Between a labelled and an unlabelled slice, only the labelled one sets the target.
        target = vessel / np.maximum(weights, 1e-6)
        return standardise_hu(hu, self.blood_hu)[None], target[None], weights[None]


def build_training_volumes(examples: Sequence[Example], task: Task) -> list[TrainingVolume]:
    """Group the slices that are labelled for `task` by their volume."""
    examples_by_volume: defaultdict[LazyVolume, dict[int, Example]] = defaultdict(dict)
    for example in examples:
        if task in example.labels and example.weight > 0:
            source = require_slice(example.load)
            examples_by_volume[source.volume][source.index] = example
    return [
        _build_training_volume(lazy_volume, slices, task)
        for lazy_volume, slices in examples_by_volume.items()
    ]


def _build_training_volume(
    lazy_volume: LazyVolume, slices: dict[int, Example], task: Task
) -> TrainingVolume:
    depth, height, width = lazy_volume.load().hu.shape
    weights = np.zeros(depth, np.float32)
    weights[list(slices)] = [example.weight for example in slices.values()]

    def collect_voxels(is_confident: bool) -> IndexArray:
        parts: list[IndexArray] = [np.zeros((0, 3), np.int32)]
        for slice_index, example in sorted(slices.items()):
            if regions := _filter_by_confidence(example.labels[task], is_confident):
                pixels = np.argwhere(rasterize_union((r.shape for r in regions), (height, width)))
                parts.append(np.insert(pixels, 0, slice_index, axis=1).astype(np.int32))
        return np.concatenate(parts)

    blood_hu = estimate_blood_hu(lazy_volume.load().resample(COARSE.step_mm))
    return TrainingVolume(
        lazy_volume.load,
        blood_hu,
        weights,
        collect_voxels(is_confident=True),
        collect_voxels(is_confident=False),
    )


def _filter_by_confidence(regions: Regions, is_confident: bool) -> Regions:
    return tuple(
        r for r in regions if (r.score is None or r.score > CONFIDENCE_THRESHOLD) == is_confident
    )


def _rasterize_voxels(voxels: IndexArray, block: VoxelBlock) -> Float32Array:
    start, end = np.array([(axis.start, axis.stop) for axis in block]).T
    in_slices = voxels[slice(*np.searchsorted(voxels[:, 0], (start[0], end[0])))]
    mask = np.zeros([axis.stop - axis.start for axis in block], np.float32)
    is_inside = ((in_slices >= start) & (in_slices < end)).all(axis=1)
    mask[tuple((in_slices[is_inside] - start).T)] = 1
    return mask


class PatchSampler:
    """Samples patches with random rotation, flip and zoom."""

    def __init__(self, training_volumes: Sequence[TrainingVolume], stage: NetworkStage) -> None:
        self.training_volumes, self.stage = training_volumes, stage
        self.centres = [_compute_patch_centres(volume) for volume in training_volumes]
        weights = np.array([volume.slice_weights.sum() for volume in training_volumes], float)
        self.volume_probabilities = weights / weights.sum()
        offsets = (
            np.moveaxis(np.indices(stage.patch_shape), 0, -1)
            - np.subtract(stage.patch_shape, 1) / 2
        )
        self.offsets_mm = (offsets * stage.step_mm).astype(np.float32)

    def __call__(self, rng: np.random.Generator) -> TrainingPatch:
        volume_index = rng.choice(len(self.training_volumes), p=self.volume_probabilities)
        training_volume = self.training_volumes[volume_index]
        volume = self.training_volumes[volume_index].load()
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * MAX_ROTATION_RAD).as_matrix()
        warp = rotation * (1, 1, rng.choice([-1, 1])) * MAX_ZOOM ** rng.uniform(-1, 1)
        centre = self._sample_centre(training_volume, volume, self.centres[volume_index], rng)
        points = self.offsets_mm @ warp.astype(np.float32) + centre.astype(np.float32)
        return training_volume.sample_patch(points, rng)

    def _sample_centre(
        self,
        training_volume: TrainingVolume,
        volume: Volume,
        centres: tuple[PointsZYX, NDArray[np.float64]],
        rng: np.random.Generator,
    ) -> PointsZYX:
        """Sample a point near a hard negative or a vessel, or else a bright background voxel."""
        points, probabilities = centres
        shift = rng.uniform(-0.6, 0.6, 3) * self.offsets_mm[-1, -1, -1]
        if len(training_volume.hard_negatives_mm) and rng.random() < HARD_NEGATIVE_PROBABILITY:
            return np.asarray(rng.choice(training_volume.hard_negatives_mm) + shift)
        if len(points) and rng.random() < ON_VESSEL_PROBABILITY:
            return np.asarray(points[rng.choice(len(points), p=probabilities)] + shift)
        voxels = rng.integers(volume.hu.shape, size=(12, 3))
        voxels[:, 0] = rng.choice(np.flatnonzero(training_volume.slice_weights), len(voxels))
        return volume.to_mm(voxels[np.argmax(volume.hu[tuple(voxels.T)] > BRIGHT_HU)])


def _compute_patch_centres(
    training_volume: TrainingVolume,
) -> tuple[PointsZYX, NDArray[np.float64]]:
    """Return points on the vessels and their sampling probabilities, half of it on stenoses."""
    points = training_volume.load().to_mm(training_volume.vessel_voxels)
    if not len(points):
        return points, np.zeros(0)
    centres = points[np.unique((points / 1.5).astype(int), axis=0, return_index=True)[1]]
    thickness = KDTree(points).query_ball_point(centres, THICKNESS_RADIUS_MM, return_length=True)
    weights = training_volume.slice_weights[training_volume.load().to_index(centres)[:, 0]] + 1e-9
    thin_weights = weights / thickness
    stenosis_weights = weights * (_compute_narrowing(centres, thickness) ** 2 + 1e-9)
    return centres, (
        thin_weights / thin_weights.sum() + stenosis_weights / stenosis_weights.sum()
    ) / 2


def _compute_narrowing(points: PointsZYX, thickness: IndexArray) -> NDArray[np.float64]:
    """Return how much thinner each point is than the vessel on both sides, from 0 to 1."""
    narrowing = np.zeros(len(points))
    for index, neighbours in enumerate(KDTree(points).query_ball_point(points, SHOULDER_MM)):
        offsets = points[neighbours] - points[index]
        thickest_offset = offsets[thickness[neighbours].argmax()]
        is_opposite = offsets @ thickest_offset < -0.5 * SHOULDER_MM * np.linalg.norm(
            thickest_offset
        )
        narrowing[index] = 1 - thickness[index] / max(
            thickness[neighbours][is_opposite].max(initial=0), thickness[index]
        )
    return narrowing


def _interpolate_channels(
    channels: Float32Array, points_mm: Float32Array, volume: Volume, block: VoxelBlock
) -> Float32Array:
    origin_mm = np.multiply([axis.start for axis in block], volume.spacing_mm).astype(np.float32)
    extent_mm = np.multiply(channels.shape[1:], volume.spacing_mm).astype(np.float32)
    grid = torch.from_numpy(2 * (points_mm - origin_mm) / extent_mm - 1).flip(-1)
    sampled = functional.grid_sample(
        torch.from_numpy(channels)[None], grid[None], align_corners=False
    )
    return sampled[0].numpy()
