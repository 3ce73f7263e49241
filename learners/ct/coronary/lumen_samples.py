"""Training samples for the lumen network: the scan, straightened along predicted vessels."""

from collections.abc import Sequence

import numpy as np

from learners.ct.coronary.patches import MAX_ZOOM, TrainingPatch, TrainingVolume
from learners.ct.coronary.stages import LUMEN
from learners.ct.measurement.centrelines import STEP_MM
from learners.ct.measurement.vessels import SECTION_PX, StraightenedVessel, build_section_grid
from learners.shapes import Float64Array

HEALTHY_SECTION_WEIGHT = 0.04
CENTRE_JITTER_MM = 0.2


class LumenSampler:
    """Samples straightened vessel segments, with random rotation, zoom and direction."""

    def __init__(self, vessels: Sequence[tuple[TrainingVolume, StraightenedVessel]]) -> None:
        self.vessels = vessels
        self.section_weights = [
            _compute_section_weights(training_volume, vessel) for training_volume, vessel in vessels
        ]
        self.vessel_weights = np.array([weights.sum() for weights in self.section_weights])

    def __call__(self, rng: np.random.Generator) -> TrainingPatch:
        if not self.vessels:
            empty = np.zeros((1, *LUMEN.patch_shape), np.float32)
            return empty, empty, empty
        vessel_index = rng.choice(
            len(self.vessels), p=self.vessel_weights / self.vessel_weights.sum()
        )
        (training_volume, vessel), length = self.vessels[vessel_index], LUMEN.patch_shape[0]
        section_index = rng.choice(
            len(vessel.sections),
            p=self.section_weights[vessel_index] / self.vessel_weights[vessel_index],
        )
        section_indices = (
            section_index - rng.integers(length // 6, length - length // 6) + np.arange(length)
        )
        centreline_mm = vessel.centreline.points_mm[
            section_indices.clip(0, len(vessel.sections) - 1)
        ]
        step_mm = STEP_MM * MAX_ZOOM ** rng.uniform(-1, 1)
        rotation_rad = rng.uniform(0, 2 * np.pi)
        points = build_section_grid(centreline_mm, SECTION_PX, step_mm, rotation_rad)[
            :: rng.choice([-1, 1])
        ]
        return training_volume.sample_patch(
            (points + rng.normal(0, CENTRE_JITTER_MM, 3)).astype(np.float32), rng
        )


def _compute_section_weights(
    training_volume: TrainingVolume, vessel: StraightenedVessel
) -> Float64Array:
    """Return each section's sampling weight, highest for stenoses in labelled slices."""
    slice_weights = training_volume.slice_weights[
        training_volume.load().to_index(vessel.centreline.points_mm)[:, 0]
    ]
    is_unshared = np.arange(len(slice_weights)) >= vessel.centreline.branch_start_index
    area_weight = np.minimum(vessel.reference_mm, 3) ** 2
    stenosis_weight = np.sqrt(vessel.stenosis_fraction.clip(0, 0.5)) * (
        vessel.stenosis_fraction > 0.1
    )
    return np.asarray(
        (HEALTHY_SECTION_WEIGHT + stenosis_weight) * area_weight * slice_weights * is_unshared
        + 1e-9
    )
