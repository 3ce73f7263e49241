"""Lesion measurements in millimetres, and a scan's CAD-RADS 2.0 category."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import find_objects, label

from learners.ct.measurement.centrelines import STEP_MM
from learners.ct.measurement.vessels import StraightenedVessel
from learners.shapes import Float64Array

MIN_STENOSIS_FRACTION = 0.2
"""A milder stenosis is indistinguishable from the noise in a healthy vessel's mask."""
MIN_VESSEL_DIAMETER_MM = 1.5
SHOULDER_FRACTION = 0.1
TIE_TOLERANCE = 0.02
MIN_OCCLUSION_LENGTH_MM = 4
DUPLICATE_DISTANCE_MM = 4


@dataclass(frozen=True)
class CtLesion:
    """A stenosis. `section_index` is its narrowest section, and `span` all its sections."""

    vessel: StraightenedVessel = field(repr=False)
    section_index: int
    span: slice
    score: float

    @property
    def position_mm(self) -> Float64Array:
        return np.asarray(self.vessel.centreline.points_mm[self.section_index])

    @property
    def from_ostium_mm(self) -> float:
        return self.section_index * STEP_MM

    @property
    def length_mm(self) -> float:
        return float((self.span.stop - self.span.start) * STEP_MM)

    @property
    def minimal_diameter_mm(self) -> float:
        return float(self.vessel.diameters_mm[self.section_index])

    @property
    def minimal_area_mm2(self) -> float:
        return np.pi / 4 * self.minimal_diameter_mm**2

    @property
    def reference_diameter_mm(self) -> float:
        return float(self.vessel.reference_mm[self.section_index])

    @property
    def percent(self) -> float:
        """The diameter stenosis. A short gap is a lumen below the resolution, so at most 99."""
        gap_mm = STEP_MM * np.count_nonzero(~self.vessel.sections[self.span].any((1, 2)))
        stenosis = 100 * float(self.vessel.stenosis_fraction[self.section_index])
        return 100.0 if gap_mm >= MIN_OCCLUSION_LENGTH_MM else min(99.0, stenosis)


def measure_lesions(
    vessels: Sequence[StraightenedVessel], scores: Sequence[Float64Array]
) -> list[CtLesion]:
    """Return a lesion for each run of sections with a score above 0.5, the most severe first.

    `scores` has one array for each vessel, with one score for each section.
    """
    candidates = []
    for vessel, score in zip(vessels, scores, strict=True):
        for (run,) in find_objects(label(score > 0.5)[0]):
            stenosis = vessel.stenosis_fraction[run]
            narrowest = np.flatnonzero(stenosis >= stenosis.max() - TIE_TOLERANCE)
            index = run.start + int(narrowest[len(narrowest) // 2])
            if (
                index >= vessel.centreline.branch_start_index
                and vessel.stenosis_fraction[index] >= MIN_STENOSIS_FRACTION
                and vessel.reference_mm[index] > MIN_VESSEL_DIAMETER_MM
            ):
                candidates.append(
                    CtLesion(
                        vessel, index, _find_lesion_span(vessel, index), float(score[run].max())
                    )
                )
    lesions: list[CtLesion] = []
    for lesion in sorted(candidates, key=lambda lesion: -lesion.percent):
        if not any(_is_duplicate(lesion, accepted) for accepted in lesions):
            lesions.append(lesion)
    return lesions


def compute_cad_rads(percents: Iterable[float]) -> int:
    """Return the category of the highest rounded percentage. 4A and 4B are both 4."""
    max_percent = round(max(percents, default=0))
    return sum(max_percent >= lower_bound for lower_bound in (1, 25, 50, 70, 100))


def _find_lesion_span(vessel: StraightenedVessel, index: int) -> slice:
    """Return the sections up to where the vessel has recovered 90% of the lost diameter."""
    recovered = np.flatnonzero(
        vessel.stenosis_fraction < SHOULDER_FRACTION * vessel.stenosis_fraction[index]
    )
    return slice(
        int(recovered[recovered < index].max()) + 1, int(recovered[recovered > index].min())
    )


def _is_duplicate(first: CtLesion, second: CtLesion) -> bool:
    distance_mm = float(np.linalg.norm(first.position_mm - second.position_mm))
    return distance_mm < max(
        DUPLICATE_DISTANCE_MM, second.length_mm / 2 * (first.vessel is second.vessel)
    )
