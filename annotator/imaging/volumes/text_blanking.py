"""Finds and blanks text that is burned into a volume's slices."""

import numpy as np
from numpy.typing import NDArray

from annotator.imaging.text.blanking import blank_text, find_text
from annotator.imaging.volumes.grid import VoxelGrid
from learners.ct.volume import Volume
from learners.shapes import Image

# The whole 12-bit range, in which noise is too faint to be taken for strokes.
MIN_HU, HU_PER_LEVEL = -1024, 16


def blank_volume_text(volume: Volume, grid: VoxelGrid) -> Volume | None:
    """Return `volume` with its text blanked on every slice, or None if it has no text.

    Text lies in the source file's own planes, which need not be axial.
    """
    planes = grid.from_canonical(volume.hu).T
    text_mask = find_text([_convert_to_8_bit(plane) for plane in planes])
    if not text_mask.any():
        return None
    blanked = np.stack([blank_text(plane, text_mask) for plane in planes])
    return Volume(grid.to_canonical(blanked.T), volume.spacing_mm)


def _convert_to_8_bit(hu: NDArray[np.int16]) -> Image:
    levels = hu // HU_PER_LEVEL - MIN_HU // HU_PER_LEVEL
    return np.ascontiguousarray(levels.clip(0, 255), np.uint8)
