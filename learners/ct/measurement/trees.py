"""Coronary trees from lumen voxels: connected components, bridged across severe stenoses.

Everything operates on lists of voxels, since the arteries fill about a thousandth of a scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from learners.ct.volume import IndexArray, PointsZYX, VoxelMask

THICKNESS_RADIUS_MM = 2.5
MAX_GAP_MM = 10
HEADING_RADIUS_MM, END_RADIUS_MM = 4, 10
MIN_COMPONENT_MM3 = 12
MIN_TREE_MM3 = 30
EXTRA_TREE_FRACTION = 0.25
THICK_END_FRACTION = 0.5
MAX_COMPONENTS = 100

Gap = tuple[int, int]


@dataclass(frozen=True)
class CoronaryTree:
    """A graph of voxels. `thickness` counts those within `THICKNESS_RADIUS_MM` of each."""

    points_mm: PointsZYX
    edges: csr_array
    thickness: IndexArray


def find_trees(points: PointsZYX, step_mm: float) -> list[CoronaryTree]:
    """Return the two largest trees, left and right, and any other too large to be noise.

    `points` are the centres of the lumen's voxels, on an isotropic grid of `step_mm`.
    """
    if not len(points):
        return []
    kd_tree = KDTree(points)
    thickness = kd_tree.query_ball_point(points, THICKNESS_RADIUS_MM, return_length=True)
    pairs = kd_tree.query_pairs(1.8 * step_mm, output_type="ndarray")
    _, components = connected_components(_build_graph(points, pairs))
    bridges = np.array([*_find_bridges(points, components, thickness, step_mm)], int).reshape(-1, 2)
    edges = _build_graph(points, np.concatenate([pairs, bridges]))
    _, tree_labels = connected_components(edges)
    sizes_mm3 = np.bincount(tree_labels) * step_mm**3
    trees = list[CoronaryTree]()
    for tree_label in np.argsort(-sizes_mm3):
        min_fraction = EXTRA_TREE_FRACTION if len(trees) > 1 else 0
        if sizes_mm3[tree_label] >= max(MIN_TREE_MM3, min_fraction * sizes_mm3.max()):
            members = np.flatnonzero(tree_labels == tree_label)
            trees.append(
                CoronaryTree(points[members], edges[members][:, members], thickness[members])
            )
    return trees


def _build_graph(points: PointsZYX, pairs: IndexArray) -> csr_array:
    lengths = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    directed = csr_array((lengths, tuple(pairs.T)), shape=(len(points), len(points)))
    return directed + directed.T


def _find_bridges(
    points: PointsZYX, components: IndexArray, thickness: IndexArray, step_mm: float
) -> Iterator[Gap]:
    """Yield the gaps at which a severe stenosis has disconnected the distal vessel.

    The distal component meets such a gap with its thick end, and the proximal vessel is not much
    thinner. This distinguishes a stenosis from a tip that ends near the other tree. The thickest
    ends are joined first.
    """

    def get_thinner_end(gap: Gap) -> int:
        return min(
            int(thickness[_select_neighbourhood(points, components, end, END_RADIUS_MM)].max())
            for end in gap
        )

    groups = components.copy()
    for gap in sorted(_find_gaps(points, components, step_mm), key=get_thinner_end, reverse=True):
        if groups[gap[0]] == groups[gap[1]]:
            continue
        faces_gap, end_thickness, max_thickness = [], np.zeros(2), np.zeros(2)
        for side, (end, other) in enumerate((gap, gap[::-1])):
            tip = _select_neighbourhood(points, groups, end, HEADING_RADIUS_MM)
            heading = points[end] - points[tip].mean(0)
            faces_gap.append(_points_across_gap(heading, points[other] - points[end]))
            near_end = _select_neighbourhood(points, groups, end, END_RADIUS_MM)
            end_thickness[side] = thickness[near_end].max()
            max_thickness[side] = thickness[groups == groups[end]].max()
        is_thick_end = end_thickness > THICK_END_FRACTION * max_thickness
        has_thick_parent = end_thickness[::-1] > THICK_END_FRACTION * end_thickness
        if all(faces_gap) and (is_thick_end & has_thick_parent).any():
            groups[groups == groups[gap[1]]] = groups[gap[0]]
            yield gap


def _select_neighbourhood(
    points: PointsZYX, components: IndexArray, end: int, radius_mm: float
) -> VoxelMask:
    return np.asarray(
        (components == components[end]) & (np.linalg.norm(points - points[end], axis=1) < radius_mm)
    )


def _find_gaps(points: PointsZYX, components: IndexArray, step_mm: float) -> Iterator[Gap]:
    """Yield the closest pair of voxels of every two components within `MAX_GAP_MM`."""
    sizes_mm3 = np.bincount(components) * step_mm**3
    largest = np.argsort(-sizes_mm3)[:MAX_COMPONENTS]
    members = [
        np.flatnonzero(components == label)
        for label in largest
        if sizes_mm3[label] >= MIN_COMPONENT_MM3
    ]
    for next_index, component in enumerate(members, 1):
        kd_tree = KDTree(points[component])
        for other in members[next_index:]:
            distances, nearest = kd_tree.query(points[other], distance_upper_bound=MAX_GAP_MM)
            if np.isfinite(distances[closest := distances.argmin()]):
                yield int(component[nearest[closest]]), int(other[closest])


def _points_across_gap(heading: PointsZYX, gap: PointsZYX) -> bool:
    """Return whether a vessel ends at `gap` and points across it, instead of passing by."""
    return bool(
        heading @ gap / np.linalg.norm(gap) > max(0.8, 0.4 * float(np.linalg.norm(heading)))
    )
