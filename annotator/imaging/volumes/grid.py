"""A file's voxel grid, and conversion between its axis order and the canonical orientation."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from nibabel import orientations
from numpy.typing import ArrayLike, NDArray

from annotator.imaging.volumes.nifti_geometry import NiftiGeometry
from learners.ct.volume import PointsZYX
from learners.errors import UserError
from learners.shapes import Float64Array

MAX_VOXEL_COUNT = 512 * 512 * 2048
SPACING_RANGE_MM = (0.05, 20)
MAX_EXTENT_MM = 2200
MAX_SKEW_DEG = 1
POSITION_TOLERANCE_VOXELS = 0.05

_CANONICAL_ORIENTATION = orientations.axcodes2ornt(("S", "P", "L"))


@dataclass(frozen=True)
class VoxelGrid:
    """The shape and position of a volume's voxels, in the axis order of its file.

    The canonical orientation has the axes superior, posterior and left. Conversion to it only
    transposes and flips axes, so no voxel is interpolated. The field names are stored as JSON.

    Attributes:
        affine: Maps the file's voxel indices to RAS millimetres (right, anterior, superior).
        nifti: The header's transforms, if the grid was read from a NIfTI file.
    """

    shape: tuple[int, ...]
    affine: tuple[tuple[float, ...], ...]
    nifti: NiftiGeometry | None = field(default=None, compare=False)

    @classmethod
    def from_affine(
        cls, shape: tuple[int, ...], affine: ArrayLike, nifti: NiftiGeometry | None = None
    ) -> Self:
        """Return a validated grid. Call this before reading the voxels.

        Raises:
            UserError: The grid is 2D, past a size limit or skewed, or its spacing is implausible.
        """
        matrix, size = np.asarray(affine, float), " x ".join(map(str, shape))
        if min(shape) < 2:
            raise UserError(f"{size} voxels is a single slice and not a volume")
        if np.prod(shape, dtype=float) > MAX_VOXEL_COUNT:
            raise UserError(f"{size} voxels is past the limit of {MAX_VOXEL_COUNT:,} a volume")
        steps_mm = np.linalg.norm(matrix[:3, :3], axis=0)
        min_spacing_mm, max_spacing_mm = SPACING_RANGE_MM
        if not (
            np.isfinite(matrix).all()
            and min_spacing_mm <= steps_mm.min() <= steps_mm.max() <= max_spacing_mm
        ):
            raise UserError(
                f"the voxel spacing is {_format_dimensions(steps_mm)} mm, "
                f"outside {min_spacing_mm} to {max_spacing_mm} mm"
            )
        if (steps_mm * shape).max() > MAX_EXTENT_MM:
            raise UserError(
                f"the volume spans {_format_dimensions(steps_mm * shape)} mm, "
                f"past {MAX_EXTENT_MM} mm a side"
            )
        axes = matrix[:3, :3] / steps_mm
        skew = np.abs(axes.T @ axes - np.eye(3)).max()
        if skew > np.sin(np.radians(MAX_SKEW_DEG)):
            raise UserError(
                "the axes are not at right angles, but skewed by "
                f"{np.degrees(np.arcsin(min(skew, 1))):.1f} degrees (gantry tilt); resample first"
            )
        return cls(tuple(map(int, shape)), tuple(map(tuple, matrix.tolist())), nifti)

    @classmethod
    def from_spacing(
        cls, shape_zyx: tuple[int, ...], spacing_mm: tuple[float, float, float]
    ) -> Self:
        """Return an axis-aligned grid in DICOM's axis order, for a volume that has no file."""
        z, y, x = spacing_mm
        return cls.from_affine(shape_zyx[::-1], np.diag([-x, -y, z, 1]))

    def __str__(self) -> str:
        size = _format_dimensions(self.canonical_shape[::-1])
        return f"{size} voxels of {_format_dimensions(self.spacing_mm[::-1])} mm"

    @cached_property
    def _orientation(self) -> Float64Array:
        return np.asarray(orientations.io_orientation(np.array(self.affine)))

    @cached_property
    def _canonical_transform(self) -> Float64Array:
        return np.asarray(orientations.ornt_transform(self._orientation, _CANONICAL_ORIENTATION))

    @cached_property
    def canonical_affine(self) -> Float64Array:
        """The matrix that maps canonical voxel indices to RAS millimetres."""
        return np.asarray(
            self.affine @ orientations.inv_ornt_aff(self._canonical_transform, self.shape)
        )

    @property
    def canonical_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self._canonical_transform[:, 0].argsort())

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        """The voxel size along the canonical axes z, y and x."""
        z, y, x = np.linalg.norm(self.canonical_affine[:3, :3], axis=0).tolist()
        return z, y, x

    def to_canonical(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reorient `values` from the file's axis order to the canonical orientation."""
        return np.ascontiguousarray(
            orientations.apply_orientation(values, self._canonical_transform)
        )

    def from_canonical(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reorient `values` from the canonical orientation to the file's axis order."""
        inverse_transform = orientations.ornt_transform(_CANONICAL_ORIENTATION, self._orientation)
        return np.asarray(orientations.apply_orientation(values, inverse_transform))

    def to_patient(self, points_mm: PointsZYX) -> PointsZYX:
        """Map points from the canonical volume's millimetres to the scanner's RAS millimetres."""
        affine = self.canonical_affine
        return np.asarray((points_mm / self.spacing_mm - 0.5) @ affine[:3, :3].T + affine[:3, 3])

    def get_itk_grid(self) -> VoxelGrid:
        """Return the grid that ITK reads from the same file."""
        affine = self.nifti.get_itk_affine() if self.nifti else None
        if affine is None:
            return self
        return VoxelGrid(self.shape, tuple(map(tuple, affine.tolist())))

    def fits_image(self, image: VoxelGrid) -> bool:
        """Return whether a mask on this grid lies on `image`, as NiBabel or as ITK reads both."""
        return not (
            self.describe_difference(image)
            and self.get_itk_grid().describe_difference(image.get_itk_grid())
        )

    def check_fits_image(self, image: VoxelGrid) -> None:
        """Raise a `UserError` that describes the difference unless `fits_image(image)`."""
        if not self.fits_image(image):
            raise UserError(
                f"the mask is on another grid: {self.describe_difference(image)}; "
                "save it on the image's grid"
            )

    def describe_difference(self, image: VoxelGrid) -> str | None:
        """Return how a mask on this grid differs from `image`, or None if only in axis order."""
        spacings = self.spacing_mm, image.spacing_mm
        if self.canonical_shape != image.canonical_shape or not np.allclose(*spacings, rtol=1e-3):
            return f"the mask has {self}, but the image has {image}"
        corners = np.array(list(np.ndindex(2, 2, 2))) * self.canonical_shape * self.spacing_mm
        distance_mm = np.linalg.norm(
            self.to_patient(corners) - image.to_patient(corners), axis=1
        ).max()
        if distance_mm > POSITION_TOLERANCE_VOXELS * max(self.spacing_mm):
            return f"the mask's voxels lie up to {distance_mm:.3g} mm from the image's"
        return None


def _format_dimensions(numbers: ArrayLike) -> str:
    return " x ".join(f"{number:.4g}" for number in np.ravel(numbers))
