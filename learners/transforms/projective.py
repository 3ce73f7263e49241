"""Projective augmentation (SSASS): one homography moves the pixels and the outlines together.

An angiogram is a projection of a 3D tree, so a small change of perspective looks like another
position of the C-arm.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from learners.regions import Regions
from learners.shapes import Homography, SizeHW

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], dtype=np.float64)


@dataclass(frozen=True)
class RandomProjective:
    """The ranges of a random projective transform.

    Attributes:
        rotation_rad: The maximum rotation in either direction.
        zoom: The maximum scale factor, in or out.
        corner_jitter: The maximum shift of each corner, as a fraction of half the crop's size.
        flip_probability: The probability of a horizontal flip.
    """

    rotation_rad: float = 0.5
    zoom: float = 1.3
    corner_jitter: float = 0.13
    flip_probability: float = 0.35

    def sample_homography(
        self,
        rng: np.random.Generator,
        centre_xy: tuple[float, float],
        span_px: float,
        output_size_px: int,
    ) -> Homography:
        """Return a map from about `span_px` around `centre_xy` to a square of `output_size_px`."""
        angle = rng.uniform(-1, 1) * self.rotation_rad
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        flip = (-1 if rng.random() < self.flip_probability else 1, 1)
        quadrilateral = (
            (_CORNERS + rng.uniform(-1, 1, (4, 2)) * self.corner_jitter) * flip @ rotation
        )
        source = quadrilateral * span_px / 2 * self.zoom ** rng.uniform(-1, 1) + centre_xy
        target = (_CORNERS + 1) * output_size_px / 2
        matrix = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
        return np.asarray(matrix, dtype=np.float64)


CROP_ONLY = RandomProjective(rotation_rad=0, zoom=1, corner_jitter=0, flip_probability=0)


def warp_regions(regions: Regions, homography: Homography, size_hw: SizeHW) -> Regions:
    """Return `regions` transformed by `homography`, on a frame of `size_hw`."""
    return tuple(
        replace(region, shape=region.shape.warp(homography, size_hw)) for region in regions
    )
