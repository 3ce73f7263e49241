"""Training samples from outlines, boxes and healthy frames, with cross-hospital augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from benchmarks.distilled.synthetic import add_devices, estimate_vessel_darkness, sample_negative
from learners.angiography.unet.crops import UNKNOWN, Crop, CropSampler, build_targets
from learners.protocol import Example
from learners.regions import Region, Regions
from learners.shapes import Box, Float32Array, Image, Polygon
from learners.tasks import Task
from learners.transforms.intensity import augment_intensity
from learners.transforms.projective import RandomProjective

FRAME_PX = 512
CROP_FRACTION = 0.875
IN_BOX = -2
"""The stenosis target inside a box. The loss replaces it with 1 on vessel pixels."""
BOX_MARGIN_PX = 25
"""Ignored around a box, because ARCADE's outlines are longer than the other sets' boxes."""
NEGATIVE_PROBABILITY = 0.07
_MARGIN_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (BOX_MARGIN_PX,) * 2)


@dataclass(frozen=True)
class SourceExample(Example):
    """An example with the properties of its data set.

    Attributes:
        has_boxes: The stenosis regions are ellipses inscribed in boxes, not outlines.
        background_probability: How often the pixels outside the boxes count as negative.
        is_equalized: CLAHE was applied to the pixels already.
    """

    has_boxes: bool = False
    background_probability: float = 1
    is_equalized: bool = False


def inscribe_ellipse(region: Region) -> Region:
    """Replace a region's box by its inscribed ellipse, which does not grow when rotated."""
    box = region.shape
    assert isinstance(box, Box)
    angles_rad = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    unit_xy = (np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=1) + 1) / 2
    points_xy = unit_xy * (box.right - box.left, box.bottom - box.top) + (box.left, box.top)
    return replace(region, shape=Polygon.from_points(points_xy))


class Sampler:
    """Samples an augmented `Crop` of the examples, in proportion to their weights."""

    def __init__(
        self,
        examples: Sequence[SourceExample],
        frame_px: int = FRAME_PX,
        crop_fraction: float = CROP_FRACTION,
    ) -> None:
        self.examples = examples
        self.crops = CropSampler(examples, frame_px, RandomProjective(), crop_fraction)

    def __call__(self, rng: np.random.Generator) -> Crop:
        example = self.examples[self.crops.sample_index(rng)]
        pixels, labels, _ = self.crops.sample_view(example.load(), example.labels, rng)
        image, size_hw = pixels.astype(np.float32), pixels.shape
        if rng.random() < NEGATIVE_PROBABILITY:
            image = sample_negative(image, rng)
            no_regions: dict[Task, Regions] = {Task.STENOSIS: (), Task.SEGMENTS: ()}
            maps, segments = build_targets(no_regions, size_hw)
        else:
            image = _vary_contents(image, rng)
            maps, segments = build_targets(labels, size_hw)
            if example.has_boxes:
                has_background = rng.random() < example.background_probability
                maps[0] = build_box_target(maps[0] > 0.5, has_background=has_background)
        # Equalizing the other sets, and shading this one, keeps CLAHE from meaning "healthy".
        if rng.random() < (0.55 if example.is_equalized else 0.2):
            image = self._add_shading(image, rng)
        pixels = np.clip(image, 0, 255).astype(np.uint8)
        if not example.is_equalized and rng.random() < 0.35:
            pixels = cv2.createCLAHE(rng.uniform(1.2, 3), (7, 7)).apply(pixels)
        if rng.random() < 0.08:
            _apply_round_shutter(pixels, maps, rng)
        if rng.random() < 0.4:
            pixels = compress_jpeg(pixels, int(rng.integers(65, 96)))
        return Crop(augment_intensity(pixels, rng)[None], maps, segments)

    def _add_shading(self, image: Float32Array, rng: np.random.Generator) -> Float32Array:
        """Blend in the diaphragm, spine and lung of another frame, without its vessels."""
        other = self.examples[self.crops.sample_index(rng)].load()
        small = cv2.resize(other, (128, 128), interpolation=cv2.INTER_AREA)
        shading = cv2.blur(cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((9, 9))), (5, 5))
        fraction = rng.uniform(0.2, 0.55)
        shading = cv2.resize(shading.astype(np.float32), image.shape[::-1])
        return cv2.addWeighted(image, 1 - fraction, shading, fraction, 0)


def build_box_target(is_in_box: np.ndarray, *, has_background: bool) -> Float32Array:
    """Return a stenosis target that is `IN_BOX` in the boxes and `UNKNOWN` in their margins."""
    target = np.full(is_in_box.shape, 0 if has_background else UNKNOWN, np.float32)
    # The target has half of the crop's resolution, so the kernel's radius is the margin.
    target[cv2.dilate(is_in_box.view(np.uint8), _MARGIN_KERNEL) > 0] = UNKNOWN
    target[is_in_box] = IN_BOX
    return target


def _vary_contents(image: Float32Array, rng: np.random.Generator) -> Float32Array:
    if rng.random() < 0.2:
        image = image + estimate_vessel_darkness(image) * np.float32(rng.uniform(-0.6, 0.45))
    return add_devices(image, rng) if rng.random() < 0.12 else image


def _apply_round_shutter(pixels: Image, maps: Float32Array, rng: np.random.Generator) -> None:
    offsets = np.linspace(-0.5, 0.5, len(pixels), dtype=np.float32) ** 2
    is_outside = offsets[:, None] + offsets > rng.uniform(0.5, 0.64) ** 2
    pixels[is_outside] = rng.integers(0, 30)
    maps[:, is_outside[::2, ::2]] = 0


def compress_jpeg(pixels: Image, quality: int) -> Image:
    _, encoded = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)
