"""The coronary trees as centrelines, from each ostium to each tip."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from learners.ct.measurement.trees import THICK_END_FRACTION, CoronaryTree, find_trees
from learners.ct.volume import IndexArray, PointsZYX
from learners.shapes import Float64Array

STEP_MM = 0.5
MIN_BRANCH_LENGTH_MM = 6
MAX_BRANCHES = 60
SMOOTHING_MM = 1.0


@dataclass(frozen=True)
class CtCentreline:
    """A path from an ostium to a tip, with points `STEP_MM` apart.

    The points before `branch_start_index` are shared with an earlier, longer centreline.
    """

    points_mm: PointsZYX
    tree_index: int
    branch_start_index: int


def trace_centrelines(voxels_mm: PointsZYX, step_mm: float) -> list[CtCentreline]:
    """Trace every branch of the voxels on a grid of `step_mm`. Tree 0 is the largest."""
    centrelines = []
    for tree_index, tree in enumerate(find_trees(voxels_mm, step_mm)):
        points = tree.points_mm
        wall_distances_mm = _compute_wall_distances(tree.edges, step_mm)
        for path, branch_index in _trace_paths(
            tree, wall_distances_mm, _find_ostium(tree, wall_distances_mm)
        ):
            branch_start_index = round(_compute_arc_lengths(points[path])[branch_index] / STEP_MM)
            centrelines.append(
                CtCentreline(smooth_centreline(points[path]), tree_index, branch_start_index)
            )
    return centrelines


def smooth_centreline(points_mm: PointsZYX) -> PointsZYX:
    """Smooth a curve, and resample it at intervals of `STEP_MM`."""
    smooth = gaussian_filter1d(
        _resample_curve(points_mm), SMOOTHING_MM / STEP_MM, 0, mode="nearest"
    )
    return _resample_curve(smooth)


def _resample_curve(points: PointsZYX) -> PointsZYX:
    arc_lengths = _compute_arc_lengths(points)
    steps = np.arange(0, max(arc_lengths[-1], 2 * STEP_MM), STEP_MM)
    return np.column_stack([np.interp(steps, arc_lengths, axis) for axis in points.T])


def _compute_arc_lengths(points: PointsZYX) -> Float64Array:
    return np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])


def _compute_wall_distances(edges: csr_array, step_mm: float) -> Float64Array:
    """Return each voxel's distance from the vessel wall, in millimetres."""
    wall_voxels = np.flatnonzero(np.diff(edges.indptr) < 26)
    return np.asarray(dijkstra(edges, indices=wall_voxels, min_only=True) + step_mm / 2)


def _find_ostium(tree: CoronaryTree, wall_distances_mm: Float64Array) -> int:
    """Return the tree's thickest end, or its thickest voxel if the trunk is too short."""
    thickest = int(tree.thickness.argmax())
    far_end = int(dijkstra(tree.edges, indices=thickest).argmax())
    paths = [path for path, _ in _trace_paths(tree, wall_distances_mm, far_end)]
    paths += [path[::-1] for path in paths[:1]]
    ends = {int(path[-1]): int(tree.thickness[path[-8:]].max()) for path in paths}
    has_trunk = max(ends.values(), default=0) > THICK_END_FRACTION * tree.thickness.max()
    return max(ends, key=ends.__getitem__) if has_trunk else thickest


def _trace_paths(
    tree: CoronaryTree, wall_distances_mm: Float64Array, root: int
) -> list[tuple[IndexArray, int]]:
    """Trace the most central path to the farthest uncovered voxel, until all are covered.

    Returns:
        Each path, with the index at which it branches from the earlier paths.
    """
    points, edges = tree.points_mm, tree.edges
    costs = edges.multiply(1 / (wall_distances_mm * (np.diff(edges.indptr) + 1)) ** 2).tocsr()
    _, predecessors = dijkstra(costs, indices=root, return_predecessors=True)
    distances = dijkstra(edges, indices=root)
    is_traced = np.zeros(len(points), bool)
    kd_tree, paths = KDTree(points), list[tuple[IndexArray, int]]()
    while distances.max() > 0 and len(paths) < MAX_BRANCHES:
        reversed_path = [int(distances.argmax())]
        while reversed_path[-1] != root:
            reversed_path.append(predecessors[reversed_path[-1]])
        path = np.array(reversed_path[::-1])
        branch_index = max(0, int(is_traced[path].sum()) - 1)
        branch = path[branch_index:]
        if _compute_arc_lengths(points[branch])[-1] >= MIN_BRANCH_LENGTH_MM:
            paths.append((path, branch_index))
            is_traced[path] = True
        neighbours = kd_tree.query_ball_point(points[branch], 1.5 * wall_distances_mm[branch] + 1.5)
        distances[np.concatenate(neighbours)] = 0
    return paths
