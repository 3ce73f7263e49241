"""The records that the volume readers return: a CT series and its mask."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annotator.imaging.records import LabelledFrame, Split
from annotator.imaging.volumes.grid import VoxelGrid
from learners.ct.slices import LabelMap, LazyVolume, Slice, convert_label_map_to_regions
from learners.ct.volume import AIR_HU, Volume
from learners.regions import Regions
from learners.tasks import VESSEL, Task


@dataclass(frozen=True, eq=False)
class VolumeMask:
    """A mask in canonical orientation.

    Attributes:
        classes: 0 for the background, 1 for `labels[0]` and so on, or `UNLABELLED`.
        model_labelled: Whether a model wrote the mask and nobody has changed it since.
        patient: The raw patient id in the name of `file`.
    """

    name: str
    grid: VoxelGrid
    classes: LabelMap
    labels: tuple[str, ...]
    model_labelled: bool = False
    file: Path | None = field(default=None, repr=False)
    patient: str | None = field(default=None, repr=False)

    @property
    def task(self) -> Task:
        """The task that `labels` imply."""
        return Task.CT_CORONARY if self.labels == (VESSEL,) else Task.CT_STRUCTURES

    def align_to_image(self, image: VoxelGrid) -> VolumeMask:
        """Return the mask on the grid `image`, or raise a `UserError` if it lies elsewhere."""
        self.grid.check_fits_image(image)
        if not self.grid.describe_difference(image):
            return replace(self, grid=image)
        in_itk = self.grid.get_itk_grid().to_canonical(self.grid.from_canonical(self.classes))
        classes = image.to_canonical(image.get_itk_grid().from_canonical(in_itk))
        return replace(self, grid=image, classes=classes)


@dataclass(frozen=True, eq=False)
class CtSeries:
    """A CT volume from an input file, with its mask if it has one.

    Attributes:
        name: The name for messages, without identifiers.
        patient: A raw id, like `study`. Only its keyed hash is stored.
        case: The non-identifying part of a NIfTI file's name, without "img" and the suffix.
        file: The NIfTI file, or the first DICOM file.
        declares_text: Whether a DICOM header declares burned-in text.
        must_contain_text: Whether the volume is withheld unless that text is detected.
    """

    name: str
    volume: Volume
    grid: VoxelGrid
    patient: str | None = field(default=None, repr=False)
    mask: VolumeMask | None = None
    split: Split | None = None
    case: str | None = None
    file: Path | None = field(default=None, repr=False)
    study: str | None = field(default=None, repr=False)
    attribution: str | None = None
    declares_text: bool = False
    must_contain_text: bool = False

    def to_labelled_frames(self, stem: str) -> list[LabelledFrame]:
        """Return one frame for each slice, with regions where a person labelled the slice."""
        lazy_volume = LazyVolume(self.identity, lambda: self.volume)
        depth, height, width = self.volume.hu.shape
        labels_by_slice: dict[int, dict[Task, Regions]] = {}
        if self.mask and not self.mask.model_labelled:
            slice_regions = convert_label_map_to_regions(self.mask.classes, self.mask.labels)
            for index, regions in slice_regions.items():
                labels_by_slice[index] = {self.mask.task: regions}
        return [
            LabelledFrame(
                f"{stem}_slice{index:03}.png",
                (height, width),
                Slice(lazy_volume, index),
                labels_by_slice.get(index, {}),
                patient=self.patient,
                series=lazy_volume.key,
            )
            for index in range(depth)
        ]

    @cached_property
    def identity(self) -> str:
        """A digest that is equal for equal voxels, in any file format and axis order."""
        hu = np.ascontiguousarray(self.volume.hu)
        return f"{hu.shape} {hashlib.sha256(hu.data).hexdigest()}"


def round_to_hounsfield_units(values: NDArray[Any]) -> NDArray[np.int16]:
    """Return `values` as `int16`. NaN marks voxels outside the field of view, and becomes air."""
    if values.dtype == np.int16:
        return values
    limits = np.iinfo(np.int16)
    finite = np.nan_to_num(values.astype(np.float32), nan=AIR_HU, copy=False)
    return np.asarray(finite.round(out=finite).clip(limits.min, limits.max, out=finite), np.int16)
