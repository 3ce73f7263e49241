"""Random voxel grids for tests."""

import numpy as np
from scipy.spatial.transform import Rotation

from annotator.imaging.volumes.grid import VoxelGrid


def sample_grid(seed):
    """Return a grid with a random axis order and direction, anisotropic voxels and a small tilt."""
    rng = np.random.default_rng(seed)
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3) * rng.uniform(0.3, 2, 3)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(rng.uniform(-0.2, 0.2, 3)).as_matrix() @ axes
    affine[:3, 3] = rng.uniform(-200, 200, 3)
    return VoxelGrid.from_affine(tuple(rng.permutation([6, 8, 11])), affine)
