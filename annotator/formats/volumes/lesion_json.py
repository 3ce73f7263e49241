"""The JSON schema of a CT scan's lesions and CAD-RADS category."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from annotator.imaging.volumes.grid import VoxelGrid
from learners.ct.measurement.lesions import CtLesion, compute_cad_rads


class LesionRecord(BaseModel):
    """One lesion. `position_ras_mm` is its minimal lumen, in RAS patient coordinates."""

    percent_stenosis: float
    position_ras_mm: list[float]
    from_ostium_mm: float
    length_mm: float
    minimal_lumen_area_mm2: float
    minimal_diameter_mm: float
    reference_diameter_mm: float
    score: float


class CtFindings(BaseModel):
    """A scan's findings. `cad_rads` is None, not 0, if no artery was found."""

    cad_rads: int | None
    lesions: list[LesionRecord]

    @classmethod
    def from_lesions(
        cls, lesions: Sequence[CtLesion], grid: VoxelGrid, *, has_arteries: bool
    ) -> Self:
        """Return the findings with rounded values, and positions in the coordinates of `grid`."""
        records = [
            LesionRecord(
                percent_stenosis=round(lesion.percent),
                position_ras_mm=grid.to_patient(lesion.position_mm).round(1).tolist(),
                from_ostium_mm=lesion.from_ostium_mm,
                length_mm=lesion.length_mm,
                minimal_lumen_area_mm2=round(lesion.minimal_area_mm2, 2),
                minimal_diameter_mm=round(lesion.minimal_diameter_mm, 2),
                reference_diameter_mm=round(lesion.reference_diameter_mm, 2),
                score=round(lesion.score, 3),
            )
            for lesion in lesions
        ]
        category = compute_cad_rads(lesion.percent for lesion in lesions) if has_arteries else None
        return cls(cad_rads=category, lesions=records)
