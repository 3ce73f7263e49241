import numpy as np
import pytest

from annotator.formats.volumes.lesion_json import CtFindings
from annotator.imaging.volumes.grid import VoxelGrid
from learners.ct.measurement.centrelines import CtCentreline
from learners.ct.measurement.lesions import measure_lesions
from learners.ct.measurement.vessels import StraightenedVessel


def test_findings_use_scanner_millimetres_and_have_no_category_without_arteries():
    sections = np.zeros((61, 16, 16), np.float32)
    sections[:, 5:11, 5:11] = 1
    sections[25:36] *= 0.16
    sections[30] *= 0.9
    vessel = StraightenedVessel(
        CtCentreline(np.linspace((0.5, 2.5, 3.5), (30.5, 2.5, 3.5), 61), 0, 0), sections
    )
    lesions = measure_lesions([vessel], [vessel.stenosis_fraction])
    grid = VoxelGrid.from_affine((10, 10, 40), np.eye(4))
    findings = CtFindings.from_lesions(lesions, grid, has_arteries=True)
    [lesion] = findings.lesions
    assert (findings.cad_rads, lesion.percent_stenosis) == (3, 61)
    assert lesion.position_ras_mm == pytest.approx([6, 7, 15])
    assert CtFindings.from_lesions([], grid, has_arteries=False).cad_rads is None
