"""Propagating regions between the frames of a cine, by template matching."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from learners.regions import Region, Regions
from learners.shapes import (
    Box,
    Float32Array,
    Float64Array,
    Image,
    Mask,
    Polygon,
    Shape,
    get_size_hw,
)

# Lengths are in the pixels of a working copy, whose longer side is this:
WORKING_SIZE_PX = 256
_CELL_PX = 36
_CONTEXT_PX = 8
_SEARCH_PX = 24
_MARGIN_PX = _CELL_PX + _CONTEXT_PX + _SEARCH_PX
_CLOSING_KERNEL = np.ones((13, 13), np.uint8)
_OFFSETS = np.arange(-_SEARCH_PX, _SEARCH_PX + 1) / _SEARCH_PX
# Matches along a straight vessel are ambiguous, so the smaller shift is preferred.
_DISTANCE_PENALTY = 0.15 * np.hypot(*np.meshgrid(_OFFSETS, _OFFSETS))
_MIN_CONFIDENCE = 0.6
_MIN_CONTRAST_RATIO = 0.75


def propagate_regions(
    regions: Regions, frames: Sequence[Image], frame_index: int, max_frame_distance: int = 3
) -> dict[int, Regions]:
    """Track `regions` from `frames[frame_index]` to the frames within `max_frame_distance`.

    Each direction stops when any region is lost, because a frame with only some of its lesions
    would be a false negative for the others.

    Returns:
        The regions by frame index, with the tracking confidence as their score.
    """
    regions_by_index: dict[int, Regions] = {}
    source_map = _VesselMap.from_image(frames[frame_index])
    for step in (-1, 1):
        current_map = source_map
        current_regions = tuple(replace(region, score=1.0, measurement=None) for region in regions)
        for next_index in range(
            frame_index + step, frame_index + step * (max_frame_distance + 1), step
        ):
            if not 0 <= next_index < len(frames):
                break
            next_map = _VesselMap.from_image(frames[next_index])
            current_regions = tuple(
                _track_region(region, current_map, next_map) for region in current_regions
            )
            if any((region.score or 0) < _MIN_CONFIDENCE for region in current_regions):
                break
            regions_by_index[next_index], current_map = current_regions, next_map
    return dict(sorted(regions_by_index.items()))


@dataclass(frozen=True)
class _VesselMap:
    """A frame's padded vessel response. It omits ribs and diaphragm, which move differently."""

    vessels: Float32Array
    scale: float
    frame_bounds: shapely.Geometry

    @classmethod
    def from_image(cls, image: Image) -> _VesselMap:
        height, width = get_size_hw(image)
        scale = WORKING_SIZE_PX / max(height, width)
        size_wh = max(1, round(width * scale)), max(1, round(height * scale))
        resized = cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA).astype(np.float32)
        blurred = cv2.GaussianBlur(resized, (0, 0), 0.8)
        closed = cv2.morphologyEx(blurred, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
        vessels = np.pad((closed - blurred) / (closed + 16), _MARGIN_PX).astype(np.float32)
        return cls(vessels, scale, shapely.box(0, 0, width, height))


def _track_region(region: Region, start: _VesselMap, end: _VesselMap) -> Region:
    """Move `region` from `start` to `end`. A large region is matched cell by cell, to bend."""
    cells = _split_into_cells(region.shape.geometry().intersection(start.frame_bounds), start.scale)
    if not cells:
        return replace(region, score=0.0)
    bounds = shapely.bounds(cells)
    matches = np.array(
        [_match_template(cell_bounds * start.scale, start, end) for cell_bounds in bounds]
    )
    centres, shifts = (bounds[:, :2] + bounds[:, 2:]) / 2, matches[:, :2] / start.scale
    shape = _displace_shape(region.shape, centres, shifts)
    is_in_view = shape.geometry().intersection(end.frame_bounds).area > sum(shapely.area(cells)) / 2
    confidence = (
        float(np.average(matches[:, 2], weights=shapely.area(cells))) if is_in_view else 0.0
    )
    # Errors accumulate, but the root keeps normal per-frame confidences from ending the track.
    score = min(confidence, float((region.score or 0) * confidence**0.25))
    return replace(region, shape=shape, score=score)


def _split_into_cells(geometry: shapely.Geometry, scale: float) -> list[shapely.Geometry]:
    if geometry.area == 0:
        return []
    left, top, right, bottom = geometry.bounds
    xs, ys = (
        np.linspace(low, high, int(np.ceil((high - low) * scale / _CELL_PX)) + 1)
        for low, high in ((left, right), (top, bottom))
    )
    cells = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
    return [part for part in shapely.intersection(geometry, cells) if part.area > 0]


def _match_template(
    bounds: Float64Array, start: _VesselMap, end: _VesselMap
) -> tuple[float, float, float]:
    """Return the x and y shift of `bounds`, and the match's confidence from 0 to 1."""
    context = np.array([-1, -1, 1, 1]) * _CONTEXT_PX
    left, top, right, bottom = (bounds + context + _MARGIN_PX).round().astype(int)
    template = start.vessels[top:bottom, left:right]
    if template.std() < 1e-4:
        return 0.0, 0.0, 0.0
    search_area = end.vessels[
        top - _SEARCH_PX : bottom + _SEARCH_PX, left - _SEARCH_PX : right + _SEARCH_PX
    ]
    correlation = np.asarray(
        cv2.matchTemplate(search_area, template, cv2.TM_CCOEFF_NORMED), np.float32
    )
    row, column = divmod(int((correlation - _DISTANCE_PENALTY).argmax()), correlation.shape[1])
    matched_patch = search_area[row : row + bottom - top, column : column + right - left]
    # Correlation alone would follow a vessel until the last of its contrast had washed out.
    contrast_factor = min(1.0, float(matched_patch.std() / template.std()) / _MIN_CONTRAST_RATIO)
    neighbourhood = correlation[row - 1 : row + 2, column - 1 : column + 2]
    x, y = np.array([column, row]) + _compute_subpixel_offset(neighbourhood)
    return (
        x - _SEARCH_PX,
        y - _SEARCH_PX,
        max(0.0, float(correlation[row, column])) * contrast_factor,
    )


def _compute_subpixel_offset(neighbourhood: Float32Array) -> Float64Array:
    """Return the x and y offset from the centre of 3 x 3 values to their quadratic's maximum.

    Both directions are solved together, because an oblique vessel makes an oblique ridge.
    """
    if neighbourhood.shape != (3, 3):
        return np.zeros(2)
    row, column = neighbourhood[1], neighbourhood[:, 1]
    gradient = np.array([row[2] - row[0], column[2] - column[0]]) / 2
    mixed_derivative = (
        neighbourhood[0, 0] + neighbourhood[2, 2] - neighbourhood[0, 2] - neighbourhood[2, 0]
    ) / 4
    hessian = np.array(
        [[np.diff(row, 2)[0], mixed_derivative], [mixed_derivative, np.diff(column, 2)[0]]],
        dtype=float,
    )
    if np.linalg.eigvalsh(hessian).max() > -1e-6:
        return np.zeros(2)
    return np.asarray(np.linalg.solve(hessian, -gradient).clip(-1, 1), dtype=float)


def _displace_shape(shape: Shape, centres: Float64Array, shifts: Float64Array) -> Shape:
    if isinstance(shape, Box):
        x, y = map(float, np.median(shifts, axis=0))
        return Box(shape.left + x, shape.top + y, shape.right + x, shape.bottom + y)
    if isinstance(shape, Polygon):
        points = np.array(shape.points_xy)
        return Polygon.from_points(points + _interpolate_shifts(points, centres, shifts))
    height, width = shape.size_hw
    mask = shape.to_mask(shape.size_hw).astype(np.uint8)
    # The shifts vary slowly, so they are computed on a coarse grid.
    steps = (np.arange(64) + 0.5) / 64
    grid = np.dstack(np.meshgrid(steps * width, steps * height))
    inverse_shifts = _interpolate_shifts(grid.reshape(-1, 2), centres + shifts, -shifts).reshape(
        grid.shape
    )
    source = cv2.resize(inverse_shifts, (width, height)) + np.mgrid[:width, :height].T
    xs, ys = source.astype(np.float32).transpose(2, 0, 1)
    return Mask.from_array(cv2.remap(mask, xs, ys, cv2.INTER_NEAREST) > 0)


def _interpolate_shifts(
    points: Float64Array, centres: Float64Array, shifts: Float64Array
) -> Float64Array:
    weights = 1 / (((points[:, None] - centres) ** 2).sum(axis=2) + 1) ** 2
    return np.asarray(weights @ shifts / weights.sum(axis=1, keepdims=True))
