"""Finding the vessel's centreline through a lesion and beyond both of its ends.

Points are complex numbers, x + iy, in a patch's pixels, with whole numbers at pixel centres.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from learners.shapes import BoolArray, Float32Array, Float64Array

ComplexPoints = NDArray[np.complex128]

EXTENSION_PX = 48
STEP_PX = 3.0
MIN_ELONGATION = 2.2
RIDGE_WIDTHS_PX = np.geomspace(2.5, 32, 10)
LATERAL_OFFSETS_PX = np.arange(-14, 15)
STRIP_OFFSETS_PX = np.arange(-36, 37)
_LATERAL_MOVE_COST = (
    0.015 * np.subtract.outer(LATERAL_OFFSETS_PX, LATERAL_OFFSETS_PX) ** 2
).astype(np.float32)


@dataclass(frozen=True)
class Centreline:
    """A vessel's centreline in a patch.

    Attributes:
        lesion_ends: The two points of the line at which the lesion begins and ends.
        width_px: An initial estimate of the healthy vessel's width.
    """

    points: ComplexPoints
    lesion_ends: ComplexPoints
    width_px: float


def find_centreline(patch: Float32Array, border: ComplexPoints, is_box: bool) -> Centreline:
    """Return the centreline of the vessel through the polygon `border` in `patch`.

    The search starts from the polygon's medial axis, or from the darkest arc across it if
    `is_box` or the polygon is not elongated.
    """
    darkness = _compute_darkness(patch)
    axis, width_px = estimate_medial_axis(border)
    if is_box or _compute_length(axis) < (MIN_ELONGATION - 1) * width_px:
        axis = _find_darkest_arc(darkness, border)
    head = _extend_axis(darkness, axis[::-1])
    tail = _extend_axis(darkness, axis)
    initial_curve = resample_curve(np.concatenate([head[::-1], axis, tail]), STEP_PX)
    initial_curve = smooth_curve(initial_curve, 1.5)
    # A curve that doubles back can pass the axis's end before its start.
    first_index, last_index = sorted(find_nearest_indices(initial_curve, axis[[0, -1]]))
    tolerance_px = np.full(len(initial_curve), 12.0)
    tolerance_px[first_index : last_index + 1] = max(5.0, min(12.0, 0.6 * width_px))
    points, widths_px = _follow_ridge(patch, initial_curve, tolerance_px)
    sorted_widths_px = np.sort(widths_px[max(0, first_index - 10) : last_index + 11])
    return Centreline(
        points,
        points[[first_index, last_index]],
        float(sorted_widths_px[int(0.7 * len(sorted_widths_px))]),
    )


def estimate_medial_axis(border: ComplexPoints) -> tuple[ComplexPoints, float]:
    """Return a polygon's axis and mean width, from the split into the two closest sides."""
    closed = np.append(border, border[0])
    ring = resample_curve(closed, _compute_length(closed) / 48)[:48]
    split_indices = np.arange(24)[:, None]
    offsets = np.arange(25)
    first_side, second_side = ring[(split_indices + offsets) % 48], ring[split_indices - offsets]
    best_split = (np.abs(first_side - second_side) ** 2).sum(1).argmin()
    midpoints = (first_side[best_split] + second_side[best_split]) / 2
    width_px = float(np.abs(first_side[best_split] - second_side[best_split])[4:-4].mean())
    # At a blunt end the midpoints coincide and their direction is noise, so they are trimmed.
    trim_count = min(9, int(width_px / 2 / (_compute_length(closed) / 48) + 1))
    return midpoints[trim_count:-trim_count], width_px


def resample_curve(points: ComplexPoints, step_px: float) -> ComplexPoints:
    """Return evenly spaced points along the curve, about `step_px` apart, including both ends."""
    arc_lengths = np.concatenate([[0], np.abs(points[1:] - points[:-1]).cumsum()])
    step_count = max(2, round(arc_lengths[-1] / step_px))
    return np.asarray(
        np.interp(np.arange(step_count + 1) * (arc_lengths[-1] / step_count), arc_lengths, points)
    )


def smooth_curve(points: ComplexPoints, sigma: float) -> ComplexPoints:
    """Return the Gaussian-smoothed curve. Odd reflection at the ends keeps it from shrinking."""
    radius = min(len(points) - 1, int(2.5 * sigma + 1))
    before, after = points[radius:0:-1], points[-2 : -radius - 2 : -1]
    padded = np.concatenate([2 * points[0] - before, points, 2 * points[-1] - after])
    kernel = np.asarray(cv2.getGaussianKernel(2 * radius + 1, sigma)[:, 0], np.float64)
    return np.asarray(np.convolve(padded, kernel, "valid"), np.complex128)


def compute_normals(points: ComplexPoints, sigma: float) -> ComplexPoints:
    """Return the unit normal at each point, after smoothing by `sigma` points."""
    smoothed = smooth_curve(points, sigma)
    tangents = smoothed[2:] - smoothed[:-2]
    tangents = np.concatenate([tangents[:1], tangents, tangents[-1:]])
    return np.asarray(1j * tangents / (np.abs(tangents) + 1e-9))


def find_nearest_indices(line: ComplexPoints, points: ComplexPoints) -> NDArray[np.intp]:
    """Return the index into `line` of the nearest point to each of `points`."""
    return np.asarray(np.abs(line - points[:, None]).argmin(1))


def interpolate_at(values: Float32Array, points: ComplexPoints) -> Float32Array:
    """Return `values` interpolated bilinearly at a 2D array of `points`."""
    coordinates = points.astype(np.complex64).view(np.float32).reshape(*points.shape, 2)
    interpolated = cv2.remap(
        values, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(interpolated, np.float32)


def find_min_cost_path(
    costs: NDArray[np.floating], transition_costs: Float32Array
) -> NDArray[np.intp]:
    """Return a column for each row of `costs`, by the Viterbi algorithm.

    Args:
        transition_costs: The symmetric cost of moving between two columns in adjacent rows.
    """
    totals = costs.astype(np.float32)
    buffer = np.empty_like(transition_costs)
    for previous_row, row in zip(totals[:, :, None], totals[1:, None], strict=False):
        row += cv2.reduce(np.add(transition_costs, previous_row, out=buffer), 0, cv2.REDUCE_MIN)
    path = [totals[-1].argmin()]
    for row in totals[-2::-1]:
        path.append((row + transition_costs[path[-1]]).argmin())
    return np.array(path[::-1])


def refine_path(path: NDArray[np.intp], costs: NDArray[np.floating]) -> Float64Array:
    """Return `path` in fractional columns, from a parabola through three costs of each row."""
    columns = path.clip(1, costs.shape[1] - 2)
    left, centre, right = costs[np.arange(len(costs))[:, None], columns[:, None] + (-1, 0, 1)].T
    offsets = (left - right) / (2 * np.maximum(left + right - 2 * centre, 1e-6))
    return np.asarray(path + offsets.clip(-0.5, 0.5), np.float64)


def _compute_length(points: ComplexPoints) -> float:
    return float(np.abs(points[1:] - points[:-1]).sum())


def _compute_darkness(patch: Float32Array) -> Float32Array:
    """Return the square root of the black top-hat of `patch`, at half the resolution."""
    downsampled = cv2.resize(patch, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    downsampled = cv2.GaussianBlur(downsampled, (5, 5), 1.2)
    black_hat = cv2.morphologyEx(downsampled, cv2.MORPH_BLACKHAT, np.ones((17, 17), np.uint8))
    return np.asarray(np.sqrt(black_hat), np.float32)


def _interpolate_darkness(darkness: Float32Array, points: ComplexPoints) -> Float32Array:
    return interpolate_at(darkness, points * 0.5 - (0.25 + 0.25j))


def _find_darkest_arc(darkness: Float32Array, border: ComplexPoints) -> ComplexPoints:
    """Return the darkest arc near the centre of `border`, clipped to its convex hull."""
    top_left = complex(border.real.min(), border.imag.min())
    extent = complex(border.real.max(), border.imag.max()) - top_left
    arcs, off_centre = _build_arc_templates()
    shorter_side = min(extent.real, extent.imag)
    # The arcs are stretched with the outline, so that they favour its longer way.
    stretched = arcs.real * (extent.real / 2 + 16) + 1j * arcs.imag * (extent.imag / 2 + 16)
    arcs = np.asarray(stretched + top_left + extent / 2, np.complex128)
    arc_darkness = _interpolate_darkness(darkness, arcs)
    half_means = arc_darkness.reshape(len(arcs), 2, -1).mean(2)
    scores = (half_means.sum(1) + half_means.min(1)) * (
        1 - 0.25 * off_centre * min(1, shorter_side / 30)
    )
    arc = resample_curve(arcs[scores.argmax()], 2)
    is_inside = _is_inside_hull(border, arc)
    return arc[is_inside] if is_inside.sum() > 2 else arc[len(arc) // 2 - 1 : len(arc) // 2 + 2]


def _is_inside_hull(border: ComplexPoints, points: ComplexPoints) -> BoolArray:
    hull = cv2.convexHull(np.stack([border.real, border.imag], 1).astype(np.float32))
    return np.array(
        [cv2.pointPolygonTest(hull, (point.real, point.imag), False) >= 0 for point in points]
    )


@cache
def _build_arc_templates() -> tuple[ComplexPoints, Float64Array]:
    """Return arcs across the square from -1 to 1, and their deviation from a line through 0."""
    abscissas = np.linspace(-1.1, 1.1, 14)
    grid = np.meshgrid(
        np.arange(20) * np.pi / 20, np.linspace(-0.5, 0.5, 7), (-0.4, -0.2, 0, 0.2, 0.4)
    )
    angle, offset, curvature = (values.reshape(-1, 1) for values in grid)
    arcs = np.exp(1j * angle) * (abscissas + 1j * (offset + curvature * abscissas**2))
    return arcs, (2 * offset**2 + curvature**2)[:, 0]


def _extend_axis(darkness: Float32Array, axis: ComplexPoints) -> ComplexPoints:
    """Return the darkest curve that continues from the end of `axis`."""
    anchor = axis[max(0, len(axis) - 2 - int(np.argmax(np.abs(axis[-2::-1] - axis[-1]) > 8)))]
    curves, straightness, weights = _build_extension_templates()
    curves = axis[-1] + curves * np.exp(1j * np.angle(axis[-1] - anchor))
    return np.asarray(
        curves[(_interpolate_darkness(darkness, curves) @ weights * straightness).argmax()]
    )


@cache
def _build_extension_templates() -> tuple[ComplexPoints, Float64Array, Float32Array]:
    """Return curves that start along the x axis, their straightness, and point weights."""
    fractions = np.linspace(0, 1, 12)
    grid = np.meshgrid(np.linspace(-0.75, 0.75, 7), np.linspace(-1, 1, 7), np.linspace(-1, 1, 5))
    initial_angle, early_turn, late_turn = (values.reshape(-1, 1) for values in grid)
    headings = (
        initial_angle
        + early_turn * np.minimum(2 * fractions, 1)
        + late_turn * np.maximum(2 * fractions - 1, 0)
    )
    curves = np.exp(1j * headings).cumsum(1) * (EXTENSION_PX + 6) / len(fractions)
    straightness = 1 - 0.1 * initial_angle**2 - 0.05 * early_turn**2 - 0.03 * late_turn**2
    return curves, straightness[:, 0], (1 - 0.5 * fractions).astype(np.float32)


def _follow_ridge(
    patch: Float32Array, initial_curve: ComplexPoints, tolerance_px: Float64Array
) -> tuple[ComplexPoints, Float64Array]:
    """Return the best smooth path along the straightened vessel, and rough widths on it."""
    normals = compute_normals(initial_curve, 2)
    strip = interpolate_at(patch, initial_curve[:, None] + normals[:, None] * STRIP_OFFSETS_PX)
    left, right = (
        (strip @ _build_ridge_filters()).reshape(len(initial_curve), 2, -1).transpose(1, 0, 2)
    )
    # A vessel is darker than both of its sides, which the edge of a rib or the heart is not.
    ridges = (left + right + 2 * np.minimum(left, right)).reshape(
        len(initial_curve), -1, len(LATERAL_OFFSETS_PX)
    )
    response = np.sqrt(np.maximum(ridges.max(1), 0))
    response /= response[:, len(LATERAL_OFFSETS_PX) // 2].max() + 1e-6
    path = find_min_cost_path(
        0.2 * (LATERAL_OFFSETS_PX / tolerance_px[:, None]) ** 2 - response, _LATERAL_MOVE_COST
    )
    widths_px = RIDGE_WIDTHS_PX[ridges[np.arange(len(path)), :, path].argmax(1)]
    return smooth_curve(
        initial_curve + normals * (LATERAL_OFFSETS_PX[0] + refine_path(path, -response)), 0.55
    ), widths_px


@cache
def _build_ridge_filters() -> Float32Array:
    """Return a filter for each side, width and offset: flank minus centre intensity."""
    widths = RIDGE_WIDTHS_PX[:, None, None]
    offsets = STRIP_OFFSETS_PX - LATERAL_OFFSETS_PX[:, None]

    def build_band(
        centre: NDArray[np.floating], width: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        weights = np.clip(width / 2 + 0.5 - np.abs(offsets - centre), 0, 1)
        return np.asarray(weights / weights.sum(-1, keepdims=True))

    flank_widths = np.maximum(3, 0.4 * widths)
    sides = [
        build_band(side * (widths + flank_widths) / 2, flank_widths)
        - build_band(0 * widths, widths)
        for side in (-1, 1)
    ]
    filters = np.array(sides) * widths**0.3
    return np.ascontiguousarray(filters.reshape(-1, len(STRIP_OFFSETS_PX)).T, np.float32)
