"""The CT volume type, its coordinate conversions, and resampling.

Axes are z, y, x: slices run from feet to head, rows from anterior to posterior, and columns from
the patient's right to left (the radiological convention). The origin of millimetre coordinates is
the volume's corner, so they do not change when the volume is resampled.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

VoxelMask = NDArray[np.bool_]
PointsZYX = NDArray[np.float64]
"""Rows of z, y, x in millimetres."""
IndexArray = NDArray[np.integer[Any]]
VoxelBlock = tuple[slice, ...]

AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels in Hounsfield units, and their spacing along z, y and x."""

    hu: NDArray[np.int16]
    spacing_mm: tuple[float, float, float]

    def __post_init__(self) -> None:
        if self.hu.ndim != 3 or not self.hu.size:
            raise ValueError(f"hu must be a non-empty 3D array, got shape {self.hu.shape}")
        if not all(0 < step < np.inf for step in self.spacing_mm):
            raise ValueError(f"spacing_mm must be positive and finite, got {self.spacing_mm}")

    @property
    def extent_mm(self) -> PointsZYX:
        return np.asarray(np.multiply(self.hu.shape, self.spacing_mm))

    def to_mm(self, indices: ArrayLike) -> PointsZYX:
        """Return the centres of the voxels at `indices`, in millimetres."""
        return np.asarray((np.asarray(indices, float) + 0.5) * self.spacing_mm)

    def to_index(self, points_mm: ArrayLike) -> IndexArray:
        """Return the index of the voxel that contains each point, clipped to the volume."""
        indices = np.floor(np.divide(points_mm, self.spacing_mm)).astype(int)
        return np.asarray(indices.clip(0, np.subtract(self.hu.shape, 1)))

    def get_bounding_block(self, points_mm: PointsZYX, margin_mm: float) -> VoxelBlock:
        """Return the block that contains `points_mm` with a margin, clipped to the volume."""
        corners = self.to_index([points_mm.min(0) - margin_mm, points_mm.max(0) + margin_mm])
        return tuple(slice(int(first), int(last) + 1) for first, last in corners.T)

    def crop(self, block: VoxelBlock) -> Volume:
        """Return a view of `block`, whose corner becomes the origin."""
        return Volume(self.hu[block], self.spacing_mm)

    def resample(self, step_mm: float) -> Volume:
        """Resample to voxels of about `step_mm`, keeping the extent exactly."""
        shape = np.maximum(1, np.rint(self.extent_mm / step_mm)).astype(int)
        z, y, x = (self.extent_mm / shape).tolist()
        return Volume(resize_volume(self.hu, tuple(shape.tolist())), (z, y, x))


def resize_volume(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Resize a 3D array to `shape`, by linear interpolation or, if it shrinks much, by area.

    OpenCV is twenty times as fast at this as SciPy.
    """
    depth, height, width = shape
    slices = np.stack([_resize_plane(plane, height, width) for plane in values])
    return np.stack([_resize_plane(slices[:, row], depth, width) for row in range(height)], axis=1)


def _resize_plane(plane: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    scale_factor = min(plane.shape[0] / height, plane.shape[1] / width)
    is_downsampling = scale_factor >= 1 and plane.size > 1.7 * height * width
    interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_LINEAR
    return cv2.resize(plane, (width, height), interpolation=interpolation)
