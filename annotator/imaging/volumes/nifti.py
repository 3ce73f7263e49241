"""Reads and writes NIfTI-1 and NIfTI-2 files. Of the header, only the grid is kept."""

import logging
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from annotator.imaging.errors import sanitize_errors
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.intensities import check_hounsfield_units
from annotator.imaging.volumes.nifti_geometry import NiftiGeometry
from annotator.imaging.volumes.records import CtSeries, VolumeMask, round_to_hounsfield_units
from learners.ct.slices import UNLABELLED, LabelMap
from learners.ct.volume import Volume
from learners.errors import UserError

NIFTI_SUFFIXES = (".nii.gz", ".nii")
MAX_LABEL_COUNT = 128

# NiBabel logs each header field that it repairs.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)


def get_nifti_stem(path: PurePath) -> str | None:
    """Return the name of `path` without its NIfTI suffix, or None if it has none."""
    suffixes = (suffix for suffix in NIFTI_SUFFIXES if path.name.lower().endswith(suffix))
    return next((path.name[: -len(suffix)] for suffix in suffixes), None)


@dataclass(frozen=True, eq=False)
class NiftiFile:
    """A decoded file. `values` are scaled as the header says, and in canonical orientation."""

    name: str
    grid: VoxelGrid
    values: NDArray[Any]
    description: bytes

    @classmethod
    def read(cls, path: Path, name: str) -> NiftiFile:
        """Read the 3D file at `path`, whose name in messages is `name`."""
        with sanitize_errors():
            image = nibabel.load(path, mmap=False)
            if not isinstance(image, nibabel.Nifti1Image):
                raise UserError(f"the file holds a {type(image).__name__}, not a NIfTI volume")
            if (dtype := image.get_data_dtype()).kind not in "iuf":
                raise UserError(f"the voxels have type {dtype.name}, which is not plain numbers")
            shape = (*image.shape, 1, 1)[:3]
            if (volume_count := int(np.prod(image.shape[3:], dtype=float))) > 1:
                raise UserError(
                    f"the file is 4D, with {volume_count:,} volumes; save one phase as a 3D file"
                )
            geometry = NiftiGeometry.from_header(image.header)
            grid = VoxelGrid.from_affine(shape, geometry.convert_to_mm(image.affine), geometry)
            values = grid.to_canonical(np.asanyarray(image.dataobj).reshape(shape))
            return cls(name, grid, values, image.header["descrip"].item())

    @property
    def is_mask(self) -> bool:
        """Whether the values are a few integers from 0 to 255. A CT also has negative ones."""
        return self._find_label_values() is not None

    def to_series(self) -> CtSeries:
        """Return the CT series, or raise a `UserError` if the values are not Hounsfield units."""
        check_hounsfield_units(self.values)
        return CtSeries(
            self.name,
            Volume(round_to_hounsfield_units(self.values), self.grid.spacing_mm),
            self.grid,
        )

    def to_mask(self, names: Mapping[int, str], ignore_values: Collection[int] = ()) -> VolumeMask:
        """Return the mask, with its classes numbered from 1 in the order of their values.

        Args:
            names: The label of each value. A single label applies to a mask's single value,
                whichever that is. If `names` is empty, labels are generated.
            ignore_values: Values that become `UNLABELLED`. So does 255 if it fills a whole slice;
                otherwise it is a label, as in other tools' binary masks.
        """
        label_values = self._find_label_values()
        if label_values is None:
            raise UserError(
                f"a mask holds up to {MAX_LABEL_COUNT} whole numbers from 0 to 255, but this file "
                f"has other values, from {self.values.min():.5g} to {self.values.max():.5g}"
            )
        values = self.values.astype(np.uint8)
        unlabelled_values = label_values.intersection(ignore_values)
        if UNLABELLED in label_values and (values.min((1, 2)) == UNLABELLED).any():
            unlabelled_values.add(UNLABELLED)
        label_by_value = _assign_labels(label_values - unlabelled_values, names)
        class_by_value = np.zeros(256, np.uint8)
        class_by_value[list(unlabelled_values)] = UNLABELLED
        class_by_value[list(label_by_value)] = range(1, len(label_by_value) + 1)
        return VolumeMask(
            self.name,
            self.grid,
            class_by_value[values],
            tuple(label_by_value.values()),
            model_labelled=self.description == _build_model_description(values),
        )

    def _find_label_values(self) -> set[int] | None:
        if not 0 <= self.values.min() <= self.values.max() <= UNLABELLED:
            return None
        nonzero_values = np.unique(self.values[self.values > 0])
        are_integers = (nonzero_values == nonzero_values.astype(int)).all()
        return (
            set(map(int, nonzero_values))
            if are_integers and len(nonzero_values) <= MAX_LABEL_COUNT
            else None
        )


def write_volume(volume: Volume, grid: VoxelGrid, path: Path) -> None:
    """Write `volume` on `grid`, with no header field other than the geometry."""
    _write_nifti(volume.hu, grid, path, b"")


def write_mask(classes: LabelMap, grid: VoxelGrid, path: Path, *, model_labelled: bool) -> None:
    """Write `classes` on `grid`, with the qform, the sform and their codes of the source image."""
    _write_nifti(classes, grid, path, _build_model_description(classes) if model_labelled else b"")


def _assign_labels(values: set[int], names: Mapping[int, str]) -> dict[int, str]:
    """Return the label of each value and of each other entry of `names`, sorted by value."""
    if not names:
        return {value: f"label {value}" for value in sorted(values)}
    if len(names) == len(values) == 1:
        return dict(zip(values, names.values(), strict=True))
    if unnamed_values := values - names.keys():
        labels = ", ".join(f"{value} ({label})" for value, label in names.items())
        raise UserError(
            f"the mask has the value {min(unnamed_values)}, but the labels are {labels}"
        )
    return dict(sorted(names.items()))


def _write_nifti(values: NDArray[Any], grid: VoxelGrid, path: Path, description: bytes) -> None:
    image = nibabel.Nifti1Image(grid.from_canonical(values), None)
    if grid.nifti:
        grid.nifti.copy_to_header(image.header)
    else:
        image.set_qform(np.array(grid.affine), code="scanner")
        image.set_sform(np.array(grid.affine), code="scanner")
        image.header.set_xyzt_units("mm")
    image.header["descrip"] = description
    nibabel.save(image, path)


def _build_model_description(classes: LabelMap) -> bytes:
    """Return the header text of a model's mask.

    It has a checksum, because an editor may keep the text when a reader corrects the mask.
    """
    return b"model-labelled %08x" % zlib.crc32(np.ascontiguousarray(classes).data)
