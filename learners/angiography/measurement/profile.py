"""The result of measuring a lesion on one frame: its profile, or the reason why it has none."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from learners.angiography.measurement.centreline import compute_normals
from learners.regions import Measurement
from learners.shapes import Float32Array

SHOULDER_FRACTION = 0.1


class UnmeasurableReason(Enum):
    """Why a lesion has no measurement. A value completes the text "not measurable: "."""

    EMPTY_SHAPE = "the outline is empty or outside the frame"
    NO_VESSEL = "no filled vessel inside the outline"
    UNCLEAR_LUMEN = "the lumen is faint or overlapped here"
    FRAME_EDGE = "the lesion is at the edge of the frame"
    NO_REFERENCE = "no healthy vessel on one side"


@dataclass(frozen=True)
class DiameterProfile:
    """The lumen and reference diameters of cross-sections along a centreline.

    Attributes:
        step_px: The distance between sections.
        lesion: The sections inside the lesion's shape.
    """

    centreline_xy: Float32Array
    diameters_px: Float32Array
    reference_px: Float32Array
    step_px: float
    lesion: slice

    @property
    def narrowest_index(self) -> int:
        """The index of the lesion's section with the lowest diameter relative to the reference."""
        relative_diameters = self.diameters_px / self.reference_px
        return int(self.lesion.start + relative_diameters[self.lesion].argmin())

    @property
    def measurement(self) -> Measurement:
        """The stenosis. Its length ends where the narrowing is a tenth of its maximum."""
        index, narrowing = self.narrowest_index, 1 - self.diameters_px / self.reference_px
        recovered_indices = np.flatnonzero(narrowing < SHOULDER_FRACTION * narrowing[index])
        first_index = recovered_indices[recovered_indices < index].max(initial=0)
        last_index = recovered_indices[recovered_indices > index].min(initial=len(narrowing) - 1)
        length_px = (last_index - first_index) * self.step_px
        return Measurement(
            float(self.diameters_px[index]), float(self.reference_px[index]), float(length_px)
        )

    @property
    def lumen_edges_xy(self) -> Float32Array:
        """The two edges of the lumen, with shape (2, section count, 2)."""
        return self._offset_centreline(self.diameters_px)

    @property
    def reference_edges_xy(self) -> Float32Array:
        """The two edges of the interpolated healthy vessel, with shape (2, section count, 2)."""
        return self._offset_centreline(self.reference_px)

    def _offset_centreline(self, diameters_px: Float32Array) -> Float32Array:
        points = self.centreline_xy @ np.array([1, 1j])
        edges = points + np.array([[-0.5], [0.5]]) * diameters_px * compute_normals(points, 2.5)
        return np.stack([edges.real, edges.imag], axis=-1).astype(np.float32)
