"""Samples for online pseudo-labelling: a teacher's undistorted frame, and a student's crop."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.angiography.cine.motion import register_frames
from learners.angiography.unet.crops import CropSampler, build_targets
from learners.shapes import Float32Array, Homography, Image
from learners.transforms.intensity import augment_intensity, preprocess_image

NEIGHBOUR_PROBABILITY = 0.5


class UnlabelledCrop(NamedTuple):
    """A crop of a frame that no reader has annotated.

    Attributes:
        image: The student's input, with projective and intensity augmentation.
        maps: The targets from propagated regions, as in a `Crop`.
        segments: Likewise.
        frame: The teacher's input, which is prepared as for prediction.
        grid: The position in `frame` of each pixel of `maps`, as (x, y) from -1 to 1. It is NaN
            where `frame` is a neighbouring frame, and the pixel has no match in it.
    """

    image: Float32Array
    maps: Float32Array
    segments: NDArray[np.int64]
    frame: Float32Array
    grid: Float32Array


class CropPairSampler:
    """Samples the arrays of a `Crop` from `labelled`, then those of an `UnlabelledCrop`."""

    def __init__(self, labelled: CropSampler, unlabelled: CropSampler) -> None:
        self.labelled = labelled
        self.unlabelled = unlabelled

    def __call__(self, rng: np.random.Generator) -> Sequence[NDArray[np.generic]]:
        return *self.labelled(rng), *sample_unlabelled_crop(self.unlabelled, rng)


def sample_unlabelled_crop(sampler: CropSampler, rng: np.random.Generator) -> UnlabelledCrop:
    """Sample a crop. In a cine, the teacher often gets the neighbour of the student's frame."""
    example = sampler.examples[sampler.sample_index(rng)]
    image = example.load()
    view = sampler.sample_view(image, example.labels, rng)
    points_xy = _locate_map_pixels(view.homography, sampler.crop_size_px)
    if example.load_neighbour and rng.random() < NEIGHBOUR_PROBABILITY:
        neighbour = example.load_neighbour()
        image, points_xy = neighbour, register_frames(image, neighbour, points_xy)
    return UnlabelledCrop(
        augment_intensity(view.pixels, rng)[None],
        *build_targets(view.labels, (sampler.crop_size_px, sampler.crop_size_px)),
        preprocess_image(image, sampler.frame_px),
        _normalize_points(points_xy, image),
    )


def _locate_map_pixels(homography: Homography, crop_size_px: int) -> Float32Array:
    """Return the frame coordinates of the centre of each pixel of a half-resolution map."""
    centres = np.arange(1, crop_size_px, 2, dtype=np.float32)
    points_xy = np.dstack(np.meshgrid(centres, centres))
    return np.asarray(cv2.perspectiveTransform(points_xy, np.linalg.inv(homography)), np.float32)


def _normalize_points(points_xy: Float32Array, image: Image) -> Float32Array:
    """Scale frame coordinates to -1..1, and move those in the padding out of that range."""
    is_in_padding = (points_xy > image.shape[::-1]).any(axis=-1, keepdims=True)
    return np.asarray(np.where(is_in_padding, 2, 2 * points_xy / max(image.shape) - 1), np.float32)
