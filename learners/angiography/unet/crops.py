"""Augmented crops of labelled frames, with a target for each of the U-Net's heads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.metrics.frame_scores import filter_positives
from learners.protocol import Example
from learners.regions import Regions
from learners.shapes import Float32Array, Homography, Image, SizeHW, get_size_hw, warp_image
from learners.tasks import SYNTAX_SEGMENTS, Task
from learners.transforms.intensity import augment_intensity, remove_arteries
from learners.transforms.projective import RandomProjective, warp_regions

CROP_FRACTION = 0.77
NEAR_LESION_PROBABILITY = 0.5
NO_ARTERY_PROBABILITY = 0.035
GAP_PX = 4
UNKNOWN = -1
MIN_VESSEL_COVERAGE = 0.15
"""The fraction of a cell that a segment must cover to be the cell's target class."""


class Crop(NamedTuple):
    """A training sample. `maps` and `segments` are the heads' targets, or UNKNOWN if unlabelled."""

    image: Float32Array
    maps: Float32Array
    segments: NDArray[np.int64]


class View(NamedTuple):
    """A projective crop, its labels in its own pixels, and the map from the frame to it."""

    pixels: Image
    labels: Mapping[Task, Regions]
    homography: Homography


class CropSampler:
    """Samples augmented crops at the scale of a frame whose longer side is `frame_px`."""

    def __init__(
        self,
        examples: Sequence[Example],
        frame_px: int,
        projective: RandomProjective,
        crop_fraction: float = CROP_FRACTION,
    ) -> None:
        self.examples = examples
        self.projective = projective
        self.frame_px = frame_px
        self.crop_size_px = 32 * round(crop_fraction * frame_px / 32)
        self.cumulative_weights = np.cumsum([example.weight for example in examples])

    def __call__(self, rng: np.random.Generator) -> Crop:
        image, labels = self.sample_labelled_crop(rng)
        return Crop(image, *build_targets(labels, (self.crop_size_px, self.crop_size_px)))

    def sample_labelled_crop(
        self, rng: np.random.Generator
    ) -> tuple[Float32Array, Mapping[Task, Regions]]:
        """Return an augmented crop with a channel axis, and its labels in the crop's pixels."""
        example = self.examples[self.sample_index(rng)]
        pixels, labels, _ = self.sample_view(example.load(), example.labels, rng)
        if rng.random() < NO_ARTERY_PROBABILITY:
            pixels = remove_arteries(pixels, rng)
            labels = {Task.STENOSIS: (), Task.SEGMENTS: ()}
        return augment_intensity(pixels, rng)[None], labels

    def sample_index(self, rng: np.random.Generator) -> int:
        """Return the index of an example, with a probability proportional to its weight."""
        total_weight = self.cumulative_weights[-1]
        return int(np.searchsorted(self.cumulative_weights, rng.random() * total_weight))

    def sample_view(
        self, image: Image, labels: Mapping[Task, Regions], rng: np.random.Generator
    ) -> View:
        """Return a random projective crop of `image`."""
        size_hw = (self.crop_size_px, self.crop_size_px)
        span_px = max(image.shape) * self.crop_size_px / self.frame_px
        centre_xy = _sample_centre(rng, get_size_hw(image), span_px, labels.get(Task.STENOSIS, ()))
        homography = self.projective.sample_homography(rng, centre_xy, span_px, self.crop_size_px)
        pixels = self._warp(
            image, homography, fill_value=int(rng.uniform(0.1, 1) * image[::8, ::8].mean())
        )
        warped_labels = {
            task: warp_regions(regions, homography, size_hw) for task, regions in labels.items()
        }
        return View(pixels, warped_labels, homography)

    def _warp(self, image: Image, homography: Homography, fill_value: int) -> Image:
        # A warp does not anti-alias, so a large frame is downsampled first, as for prediction.
        factor = max(image.shape) // self.frame_px
        if factor > 1:
            downsampled = cv2.resize(
                image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
            )
            image = np.asarray(downsampled, np.uint8)
            homography = homography @ np.diag([factor, factor, 1])
        return warp_image(image, homography, (self.crop_size_px, self.crop_size_px), fill_value)


def _sample_centre(
    rng: np.random.Generator, size_hw: SizeHW, span_px: float, lesions: Regions
) -> tuple[float, float]:
    frame_centre = np.array(size_hw[::-1]) / 2
    max_offset = np.maximum(frame_centre - 0.42 * span_px, 0)
    offset = rng.uniform(-1, 1, 2) * max_offset
    if lesions and rng.random() < NEAR_LESION_PROBABILITY:
        lesion = lesions[rng.integers(len(lesions))].shape.geometry()
        if not lesion.is_empty:
            offset = np.clip(
                lesion.centroid.coords[0] - frame_centre + offset, -max_offset, max_offset
            )
    x, y = frame_centre + offset
    return x, y


def build_targets(
    labels: Mapping[Task, Regions], size_hw: SizeHW
) -> tuple[Float32Array, NDArray[np.int64]]:
    """Rasterize `labels` into the `maps` and `segments` of a `Crop`."""
    segments = labels.get(Task.SEGMENTS)
    vessels = labels.get(Task.VESSELS, segments)
    lesions = _rasterize_coverage(labels.get(Task.STENOSIS), size_hw, separate_instances=True)
    maps = np.stack([lesions, _rasterize_coverage(vessels, size_hw, separate_instances=False)])
    classes = np.full((size_hw[0] // 8, size_hw[1] // 8), UNKNOWN)
    max_coverage = np.full(classes.shape, MIN_VESSEL_COVERAGE, np.float32)
    for region in segments or ():
        coverage = _downsample(region.shape.to_mask(size_hw).astype(np.float32), 8)
        classes[coverage > max_coverage] = SYNTAX_SEGMENTS.index(region.label)
        np.maximum(max_coverage, coverage, out=max_coverage)
    return maps, classes


def _rasterize_coverage(
    regions: Regions | None, size_hw: SizeHW, *, separate_instances: bool
) -> Float32Array:
    """Return a half-resolution target map, with each pseudo-label weighted by its score.

    `separate_instances` leaves a gap where regions touch.
    """
    target = np.full(size_hw, UNKNOWN if regions is None else 0, np.float32)
    overlap_count = np.zeros(size_hw, np.uint8)
    for region in filter_positives(regions or ()):
        mask = region.shape.to_mask(size_hw)
        strength = np.float32(1 if region.score is None else region.score)
        np.maximum(target, mask * strength, out=target)
        if separate_instances:
            overlap_count += (
                cv2.dilate(mask.view(np.uint8), np.ones((GAP_PX + 1,) * 2, np.uint8)) > 0
            )
    target[overlap_count > 1] = 0
    return _downsample(target, 2)


def _downsample(values: Float32Array, factor: int) -> Float32Array:
    downsampled = cv2.resize(
        values, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
    )
    return np.asarray(downsampled, np.float32)
