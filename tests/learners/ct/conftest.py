import numpy as np
import pytest
from scipy.spatial import KDTree

from learners.ct.coronary.model import refine_segmentation
from learners.ct.phantom.scan import draw_phantom
from learners.ct.volume import Volume


@pytest.fixture(scope="session")
def phantom():
    return draw_phantom(7, lesions=4, spacing_mm=(0.7, 0.6, 0.6))


@pytest.fixture(scope="session")
def segment_tubes():
    """Refines the exact lumen of straight tubes: (start, end, diameter by path fraction)."""

    def segment(*tubes):
        volume = Volume(np.zeros((140, 70, 70), np.int16), (0.5, 0.5, 0.5))
        voxels = volume.to_mm(np.argwhere(volume.hu == 0))
        lumen = np.zeros(len(voxels), np.float32)
        fractions = np.linspace(0, 1, 400)
        for start, end, diameter in tubes:
            axis = KDTree(np.linspace(start, end, len(fractions)))
            distances, nearest = axis.query(voxels, distance_upper_bound=3)
            radii = np.append(np.broadcast_to(diameter(fractions), fractions.shape) / 2, 0)[nearest]
            coverage = np.clip(0.5 + (radii - distances) / 0.5, 0, 1) * (radii > 0)
            lumen = np.maximum(lumen, coverage, dtype=np.float32)
        whole_block = tuple(slice(0, size) for size in volume.hu.shape)
        return refine_segmentation(volume, whole_block, volume, lumen.reshape(volume.hu.shape))

    return segment
