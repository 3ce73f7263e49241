"""The learner of `ct-structures`: user-defined structures, by region-guided Mask R-CNN."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import masks_to_boxes

from learners.ct.mask_rcnn.network import GuidedMaskRCNN, Instances
from learners.ct.mask_rcnn.region_growing import (
    IntensityRange,
    estimate_intensity_range,
    grow_regions,
)
from learners.ct.slice_augmentation import sample_slice_homography
from learners.errors import UserError
from learners.inference.device import get_device_name
from learners.inference.gpu import DeviceNetwork
from learners.inference.model_settings import ModelSettings
from learners.inference.weights import load_weights, save_weights
from learners.plurals import format_count
from learners.protocol import Example, Run
from learners.regions import Region, Regions, Suggestion
from learners.shapes import Float32Array, Image, Mask, SizeHW, get_size_hw, warp_image
from learners.tasks import Task
from learners.training.loop import TrainingConfig, train

SCORE_THRESHOLD = 0.5
MAX_INSTANCES = 32
MIN_INSTANCE_AREA_PX = 6
MAX_REGIONS_PER_LABEL = 200
TRAINING_CONFIG = TrainingConfig(learning_rate=3e-3, batch_size=4, weight_decay=0.01)


class StructureSettings(ModelSettings):
    """`seeds` maps each label, in the network's class order, to its seed intensity range."""

    seeds: dict[str, IntensityRange]
    guided: bool
    frame_px: int

    def build_network(self) -> GuidedMaskRCNN:
        return GuidedMaskRCNN(len(self.seeds), guided=self.guided)

    def build_inputs(self, square: Image) -> tuple[Float32Array, Float32Array]:
        """Return the normalised image and its prior.

        Intensities are windowed Hounsfield units, so the normalisation is fixed.
        """
        prior = grow_regions(square, [*self.seeds.values()]) if self.guided else 0 * square
        return (square[None] - np.float32(100)) / 50, prior[None].astype(np.float32)


class StructurePredictor:
    """Predicts one mask for each structure instance in a slice."""

    def __init__(self, directory: Path) -> None:
        self.settings = StructureSettings.read(directory)
        self.network = DeviceNetwork(
            load_weights(self.settings.build_network(), directory), get_device_name()
        )

    def predict(self, images: Sequence[Image], task: Task) -> list[Suggestion]:
        if not images:
            return []
        inputs = [
            self.settings.build_inputs(_resize_square(image, self.settings.frame_px))
            for image in images
        ]
        parts = self.network.run_batch(_detect_instances, *map(np.stack, zip(*inputs, strict=True)))
        suggestions = []
        for image, (instances, embedding) in zip(images, chain.from_iterable(parts), strict=True):
            regions = self._build_regions(instances, get_size_hw(image))
            scores = [region.score or 0 for region in regions]
            confident_count = sum(score >= SCORE_THRESHOLD for score in scores)
            uncertainty = max((1 - abs(2 * score - 1) for score in scores), default=0)
            suggestions.append(
                Suggestion(
                    regions[:confident_count], uncertainty, regions[confident_count:], embedding
                )
            )
        return suggestions

    def _build_regions(self, instances: Instances, size_hw: SizeHW) -> Regions:
        """Return disjoint masks by descending score, dropping those mostly covered already."""
        scale = torch.tensor(size_hw[::-1] * 2) / self.settings.frame_px
        masks = (
            paste_masks_in_image(instances["masks"], instances["boxes"] * scale, size_hw)[:, 0]
            > 0.5
        )
        labels = list(self.settings.seeds)
        occupied = np.zeros(size_hw, bool)
        regions = []
        for mask, label, score in zip(
            masks.numpy(), instances["labels"], instances["scores"], strict=True
        ):
            if (uncovered := mask & ~occupied).sum() > mask.sum() / 2:
                regions.append(
                    Region(labels[label - 1], Mask.from_array(uncovered), round(float(score), 3))
                )
                occupied |= uncovered
        return tuple(regions)


def _detect_instances(network: nn.Module, *batch: Tensor) -> list[tuple[Instances, Float32Array]]:
    detections, _, embeddings = network(*batch)
    return [
        ({name: values.cpu() for name, values in instances.items()}, embedding.cpu().numpy())
        for instances, embedding in zip(detections, embeddings, strict=True)
    ]


@dataclass(frozen=True)
class StructureLearner:
    """Learns the labels that the annotations use. A new label restarts from random weights."""

    guided: bool = True
    frame_px: int = 256

    def load(self, folder: Path) -> StructurePredictor:
        return StructurePredictor(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        labelled = [
            example for example in examples if task in example.labels and example.weight > 0
        ]
        seeds = _estimate_seed_ranges(labelled, task, np.random.default_rng(run.seed))
        settings = StructureSettings(seeds=seeds, guided=self.guided, frame_px=self.frame_px)
        torch.manual_seed(run.seed)
        network = settings.build_network()
        previous = start and StructureSettings.read(start)
        if start and previous and ([*previous.seeds], previous.guided) == ([*seeds], self.guided):
            load_weights(network, start)
        train(network, _SliceSampler(labelled, task, settings), _compute_loss, TRAINING_CONFIG, run)
        save_weights(network, run.folder)
        settings.write(run.folder)


def _estimate_seed_ranges(
    examples: Sequence[Example], task: Task, rng: np.random.Generator
) -> dict[str, IntensityRange]:
    intensities: defaultdict[str, list[float]] = defaultdict(list)
    for example in (examples[n] for n in rng.permutation(len(examples)).tolist()):
        for region in _filter_confident(example.labels[task]):
            if len(intensities[region.label]) < MAX_REGIONS_PER_LABEL:
                image = example.load()
                inside = image[region.shape.to_mask(get_size_hw(image))]
                intensities[region.label] += [float(np.median(inside))] if inside.size else []
    if not any(intensities.values()):
        raise UserError(
            f"no slice has a structure annotated for {task}; "
            f"got {format_count(len(examples), 'slice')}"
        )
    return {
        label: estimate_intensity_range(intensities[label])
        for label in sorted(intensities)
        if intensities[label]
    }


def _filter_confident(regions: Regions) -> Regions:
    return tuple(
        region for region in regions if region.score is None or region.score >= SCORE_THRESHOLD
    )


def _resize_square(image: Image, size_px: int) -> Image:
    return np.asarray(cv2.resize(image, (size_px, size_px), interpolation=cv2.INTER_AREA), np.uint8)


class _SliceSampler:
    """Samples an image, its prior, an instance map numbered from 1, and the instance classes."""

    def __init__(
        self, examples: Sequence[Example], task: Task, settings: StructureSettings
    ) -> None:
        self.examples, self.task, self.settings = examples, task, settings
        weights = np.array([example.weight for example in examples])
        self.probabilities = weights / weights.sum()

    def __call__(self, rng: np.random.Generator) -> tuple[Float32Array, Float32Array, Image, Image]:
        example = self.examples[rng.choice(len(self.examples), p=self.probabilities)]
        image = example.load()
        size_px = self.settings.frame_px
        labels = list(self.settings.seeds)
        warp = sample_slice_homography(rng, size_px)
        size_hw = (size_px, size_px)
        instances, classes = np.zeros(size_hw, np.uint8), list[int]()
        for region in (
            r for r in _filter_confident(example.labels[self.task]) if r.label in labels
        ):
            mask = _resize_square(region.shape.to_mask(get_size_hw(image)) * np.uint8(255), size_px)
            warped = warp_image(mask, warp, size_hw) > 127
            _, components, stats, _ = cv2.connectedComponentsWithStats(warped.view(np.uint8))
            large_components = 1 + np.flatnonzero(
                stats[1:, cv2.CC_STAT_AREA] >= MIN_INSTANCE_AREA_PX
            )
            for component in large_components[: MAX_INSTANCES - len(classes)]:
                classes.append(labels.index(region.label) + 1)
                instances[components == component] = len(classes)
        square = warp_image(_resize_square(image, size_px), warp, size_hw)
        padded = np.array(classes + [0] * (MAX_INSTANCES - len(classes)), np.uint8)
        return *self.settings.build_inputs(square), instances, padded


def _compute_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    images, priors, instance_maps, classes = batch
    targets = []
    for instances, instance_classes in zip(instance_maps, classes, strict=True):
        instance_ids = instances[instances > 0].unique().long()
        masks = instances == instance_ids[:, None, None]
        boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1], device=masks.device)
        targets.append(
            {"boxes": boxes, "labels": instance_classes[instance_ids - 1].long(), "masks": masks}
        )
    _, losses, _ = network(images, priors, targets)
    return torch.stack(list(losses.values())).sum()


unguided = partial(StructureLearner, guided=False)
