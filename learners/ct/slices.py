"""CT slices as 8-bit frames, and the conversion between their regions and a 3D label map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from learners.ct.volume import Volume
from learners.errors import UserError
from learners.regions import Region, Regions
from learners.shapes import Image, Mask

WINDOW_HU = (-250, 850)
"""Wide enough to separate calcium from contrast agent, and fat from air."""
UNLABELLED = 255

LabelMap = NDArray[np.uint8]
"""0 for background, 1 for the first label and so on, and `UNLABELLED` in unlabelled slices."""


@dataclass(frozen=True)
class LazyVolume:
    """A volume that is loaded on demand. Instances with the same `key` are the same volume."""

    key: str
    load: Callable[[], Volume] = field(compare=False)

    def get_slice(self, slice_index: int) -> Image:
        """Return one slice's 8-bit pixels."""
        return apply_window(self.load().hu[slice_index])


@dataclass(frozen=True)
class Slice:
    """A reference to one slice of a volume.

    Calling it loads the slice's pixels, so it is the `load` of a CT frame or training example.
    A 3D learner reads `volume` instead.
    """

    volume: LazyVolume
    index: int

    def __call__(self) -> Image:
        return self.volume.get_slice(self.index)


def require_slice(source: Image | Callable[[], Image]) -> Slice:
    """Return `source`, which is a model input or a frame's `load`, if it is a `Slice`."""
    if not isinstance(source, Slice):
        raise UserError(
            f"this task needs a CT volume, but got a single image ({type(source).__name__})"
        )
    return source


def apply_window(hu: NDArray[np.int16] | NDArray[np.float32]) -> Image:
    """Map `WINDOW_HU` linearly to 0-255, clipping the values outside it."""
    low_hu, high_hu = WINDOW_HU
    intensities = (hu.astype(np.float32) - low_hu) * np.float32(255 / (high_hu - low_hu))
    return np.asarray(intensities.clip(0, 255).round(), np.uint8)


def convert_label_map_to_regions(label_map: LabelMap, labels: Sequence[str]) -> dict[int, Regions]:
    """Return one mask for each label, by slice index. Slices with `UNLABELLED` are omitted."""
    regions_by_slice = {}
    for slice_index, plane in enumerate(label_map):
        if (max_value := int(plane.max())) != UNLABELLED:
            masks = ((label, plane == value) for value, label in enumerate(labels[:max_value], 1))
            regions_by_slice[slice_index] = tuple(
                Region(label, Mask.from_array(mask)) for label, mask in masks if mask.any()
            )
    return regions_by_slice


def convert_regions_to_label_map(
    regions_by_slice: Mapping[int, Regions], labels: Sequence[str], shape: tuple[int, ...]
) -> LabelMap:
    """Rasterize regions into a label map of `shape`. Where they overlap, the later one wins."""
    label_map = np.full(shape, UNLABELLED, np.uint8)
    for slice_index, regions in regions_by_slice.items():
        label_map[slice_index] = 0
        for region in regions:
            mask = region.shape.to_mask((shape[1], shape[2]))
            label_map[slice_index, mask] = labels.index(region.label) + 1
    return label_map
