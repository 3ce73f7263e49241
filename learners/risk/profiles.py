"""Diameter profiles along the main vessels of an angiogram's vessel mask."""

import cv2
import numpy as np
from scipy.ndimage import median_filter
from skimage.graph import MCP_Geometric
from skimage.morphology import skeletonize

from learners.risk.cohort import PROFILE_STEPS, IntpArray, VesselProfile
from learners.shapes import BinaryMask, Float64Array

VESSELS_PER_FRAME = 3
MIN_WIDTH_FRACTION = 0.45
"""A path ends at the last point where it has this fraction of the tree's width."""
MAX_GAP_FRACTION = 1 / 128
"""The gap that is bridged, relative to the frame size: a mask may break at a severe stenosis."""


def extract_vessel_profiles(vessel_mask: BinaryMask) -> list[VesselProfile]:
    """Return diameters in pixels from the tree's widest point outwards, largest vessel first."""
    if not vessel_mask.any():
        return []
    mask = np.pad(vessel_mask, 1).astype(np.uint8)
    radii = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    diameters = np.maximum(2 * np.asarray(radii, float) - 1, 0)
    paths = _trace_paths(mask > 0, diameters)
    profiles: list[VesselProfile] = []
    uncovered = diameters.copy()
    while paths and len(profiles) < VESSELS_PER_FRAME:
        path = max(paths, key=lambda path: uncovered[tuple(path.T)].sum())
        if np.count_nonzero(uncovered[tuple(path.T)]) < PROFILE_STEPS:
            break
        profiles.append(median_filter(diameters[tuple(path.T)], 5))
        uncovered[tuple(path.T)] = 0
    return profiles


def _trace_paths(vessel_mask: BinaryMask, diameters: Float64Array) -> list[IntpArray]:
    """Return the pixel coordinates of the path from the root to each tip."""
    kernel_size = 2 * round(MAX_GAP_FRACTION * max(vessel_mask.shape)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
    _, components = cv2.connectedComponents(cv2.dilate(vessel_mask.astype(np.uint8), disc))
    tree = components == np.bincount(components[vessel_mask].astype(int)).argmax()
    skeleton = skeletonize(tree & vessel_mask)
    # The cost falls with the diameter, so a path stays central and avoids thin branches.
    path_finder = MCP_Geometric(np.where(tree, (diameters + 1) ** -2, -1))
    path_finder.find_costs([np.unravel_index((diameters * tree).argmax(), tree.shape)])
    neighbours = cv2.boxFilter(skeleton.astype(np.uint8), -1, (3, 3), normalize=False) - 1
    min_diameter = MIN_WIDTH_FRACTION * np.percentile(diameters[skeleton], 95)
    paths = []
    for tip in np.argwhere(skeleton & (neighbours <= 1)):
        path = np.array(path_finder.traceback(tip))
        # The long median filter suppresses crossings, where a thin branch appears wide.
        path_diameters = median_filter(diameters[tuple(path.T)], 3 * kernel_size)
        paths.append(path[: np.flatnonzero(path_diameters >= min_diameter).max(initial=0) + 1])
    return paths
