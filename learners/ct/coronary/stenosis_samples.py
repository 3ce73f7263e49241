"""Training samples for the stenosis network: straightened lumens with synthetic stenoses.

Coronary masks have no lesion labels, so the targets are the stenoses in the diameter profile
together with the synthetic ones.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_opening, map_coordinates

from learners.ct.coronary.stages import STENOSIS
from learners.ct.measurement.centrelines import STEP_MM
from learners.ct.measurement.lesions import MIN_STENOSIS_FRACTION
from learners.ct.measurement.vessels import SECTION_PX, StraightenedVessel, downsample_sections
from learners.shapes import Float32Array, Float64Array

SECTION_COUNT = 2 * STENOSIS.patch_shape[0]
STENOSIS_LENGTH_RANGE_MM = (4, 16)
MIN_STENOSIS_SECTIONS = 4


class StenosisSampler:
    """Samples vessel segments, and adds a synthetic stenosis to 70% of them."""

    def __init__(self, vessels: Sequence[StraightenedVessel]) -> None:
        self.vessels = vessels

    def __call__(self, rng: np.random.Generator) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return a lumen segment, the centre of its stenotic sections, and the loss weights."""
        if not self.vessels:
            empty = np.zeros((1, *STENOSIS.patch_shape), np.float32)
            return empty, empty, empty + 1
        vessel = self.vessels[int(rng.integers(len(self.vessels)))]
        start = rng.integers(-8, max(0, len(vessel.sections) - SECTION_COUNT) + 8)
        unclipped = np.arange(start, start + SECTION_COUNT)
        indices = unclipped.clip(0, len(vessel.sections) - 1)
        open_fraction = (
            _sample_stenosis_profile(rng) if rng.random() < 0.7 else np.ones(SECTION_COUNT)
        )
        lumen = _scale_and_rotate(
            vessel.sections[indices], open_fraction * rng.uniform(0.9, 1.25), rng
        )
        stenosis = (
            1 - (1 - vessel.stenosis_fraction[indices]) * open_fraction
        ) * vessel.is_measurable[indices]
        target = np.zeros_like(lumen)
        core = slice(SECTION_PX // 4, -SECTION_PX // 4)
        target[
            binary_opening(stenosis > MIN_STENOSIS_FRACTION, np.ones(MIN_STENOSIS_SECTIONS)),
            core,
            core,
        ] = 1
        lumen[indices != unclipped] = 0
        return (
            downsample_sections(lumen)[None],
            downsample_sections(target)[None],
            np.ones((1, *STENOSIS.patch_shape), np.float32),
        )


def _sample_stenosis_profile(rng: np.random.Generator) -> Float64Array:
    offsets_mm = (np.arange(SECTION_COUNT) - rng.uniform(10, SECTION_COUNT - 10)) * STEP_MM
    phase = np.clip(2 * offsets_mm / rng.uniform(*STENOSIS_LENGTH_RANGE_MM), -1, 1)
    return np.asarray(1 - rng.uniform(0.1, 0.97) * (1 + np.cos(np.pi * phase)) / 2)


def _scale_and_rotate(
    sections: Float32Array, scales: Float64Array, rng: np.random.Generator
) -> Float32Array:
    """Scale each section about its centre, and rotate all by one random angle."""
    indices, rows, columns = np.indices(sections.shape)
    centre = (SECTION_PX - 1) * (1 + 1j) / 2
    inverse_transform = np.exp(2j * np.pi * rng.random()) / scales[:, None, None]
    source = (rows + 1j * columns - centre) * inverse_transform + centre
    return np.asarray(map_coordinates(sections, (indices, source.real, source.imag), order=1))
