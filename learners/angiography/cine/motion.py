"""Moving shapes through a cine, by optical flow between consecutive frames."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from learners.angiography.cine.key_frames import WORKING_SIZE_PX, downsample_frame
from learners.shapes import Float32Array, Homography, Image, Shape, get_size_hw

_CLOSING_KERNEL = np.ones((7, 7), np.uint8)
_FINE_SIZE_PX = 256
_FINE_CLOSING_KERNEL = np.ones((13, 13), np.uint8)
_MAX_RESIDUAL = 40
_SATURATION_PERCENTILE = 99.5
_INVERSION_STEP_COUNT = 3
_POINT_COUNT = 32
_MIN_MEDIAN_AGREEMENT = 0.45
# Unrelated frames share the edges of their shutters.
_INTERIOR = np.s_[8:-8, 8:-8]

type ComplexPoints = NDArray[np.complex128]
"""Points as x + iy."""


class CineMotion:
    """The motion of the vessels in `frames`. Each flow field is computed on first use."""

    def __init__(self, frames: Sequence[Image]) -> None:
        self._frames = frames
        self.size_hw = get_size_hw(frames[0])
        self._vessel_maps: dict[int, Image] = {}
        self._flows: dict[int, Float32Array] = {}

    def move_shape(self, shape: Shape, start_index: int, end_index: int) -> Shape:
        """Return `shape`, shifted and rotated from the frame `start_index` to `end_index`."""
        if start_index == end_index or (geometry := shape.geometry()).area == 0:
            return shape
        boundary = geometry.convex_hull.boundary
        fractions = np.arange(_POINT_COUNT) / _POINT_COUNT
        samples = shapely.line_interpolate_point(boundary, fractions, normalized=True)
        start_points = points = shapely.get_coordinates(samples) @ [1, 1j]
        for index in range(start_index, end_index):
            points = points + self._sample_flow(index, points)
        for index in reversed(range(end_index, start_index)):
            points = self._invert_flow(index, points)
        return shape.warp(_fit_rigid_transform(start_points, points), self.size_hw)

    def is_continuous(self, frame_indices: Sequence[int]) -> bool:
        """Return whether most of the frames `frame_indices` agree with the frames before them."""
        agreements = [
            compute_agreement(self._get_vessel_map(index - 1), self._get_vessel_map(index))
            for index in frame_indices
            if index > 0
        ]
        return not agreements or bool(np.median(agreements) >= _MIN_MEDIAN_AGREEMENT)

    def is_in_view(self, shape: Shape) -> bool:
        """Return whether more than half of `shape` lies inside the frame."""
        geometry, (height, width) = shape.geometry(), self.size_hw
        return bool(
            geometry.intersection(shapely.box(0, 0, width, height)).area > geometry.area / 2
        )

    def _invert_flow(self, index: int, points: ComplexPoints) -> ComplexPoints:
        """Return the points of frame `index` that move to `points`, by fixed-point iteration."""
        sources = points
        for _ in range(_INVERSION_STEP_COUNT):
            sources = points - self._sample_flow(index, sources)
        return sources

    def _sample_flow(self, index: int, points: ComplexPoints) -> ComplexPoints:
        """Return the displacement of `points` from frame `index` to the next, in frame pixels."""
        if index not in self._flows:
            self._flows[index] = _compute_flow(*map(self._get_vessel_map, (index, index + 1)))
        scale_yx = np.array(self.size_hw) / WORKING_SIZE_PX
        rows, columns = (
            (np.array([points.imag, points.real]) / scale_yx[:, None])
            .clip(0, WORKING_SIZE_PX - 1)
            .astype(int)
        )
        return np.asarray(self._flows[index][rows, columns] * scale_yx[::-1] @ [1, 1j])

    def _get_vessel_map(self, index: int) -> Image:
        if index not in self._vessel_maps:
            self._vessel_maps[index] = compute_vessel_map(self._frames[index])
        return self._vessel_maps[index]


def compute_vessel_map(frame: Image) -> Image:
    """Return a square thumbnail of the thin, dark structures in `frame`, at full contrast.

    It omits the ribs and the diaphragm, which move differently from the arteries.
    """
    return _compute_darkness(downsample_frame(frame), _CLOSING_KERNEL)


def compute_agreement(start_map: Image, end_map: Image) -> float:
    """Return the correlation of two vessel maps after motion compensation; 0 if one is flat."""
    grid_xy = np.indices(start_map.shape, np.float32)[::-1]
    xs, ys = grid_xy + _compute_flow(start_map, end_map).transpose(2, 0, 1)
    first, second = start_map[_INTERIOR], cv2.remap(end_map, xs, ys, cv2.INTER_LINEAR)[_INTERIOR]
    if not (first.std() and second.std()):
        return 0.0
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def register_frames(start: Image, end: Image, points_xy: Float32Array) -> Float32Array:
    """Return where the (H, W, 2) points of the frame `start` lie in the adjacent frame `end`.

    A point is NaN where the frames' vessels differ after the registration.
    """
    start_map, end_map = (_compute_fine_vessel_map(frame) for frame in (start, end))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = np.asarray(estimator.calc(start_map, end_map, np.zeros(0, np.float32)), np.float32)
    target_xs, target_ys = np.indices(start_map.shape, np.float32)[::-1] + flow.transpose(2, 0, 1)
    registered_map = cv2.remap(end_map, target_xs, target_ys, cv2.INTER_LINEAR)
    residual = cv2.blur(cv2.absdiff(start_map, registered_map), (5, 5))
    flow[residual > _MAX_RESIDUAL] = np.nan
    scale_xy = np.array(start.shape[::-1], np.float32) / _FINE_SIZE_PX
    xs, ys = cv2.split(points_xy / scale_xy - np.float32(0.5))
    shifts_xy = cv2.remap(flow, xs, ys, cv2.INTER_NEAREST) * scale_xy
    return np.asarray(points_xy + shifts_xy, np.float32)


def _compute_fine_vessel_map(frame: Image) -> Image:
    thumbnail = cv2.resize(frame, (_FINE_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA)
    blurred = np.asarray(cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 0.8), np.float32)
    return _compute_darkness(blurred, _FINE_CLOSING_KERNEL)


def _compute_darkness(thumbnail: Float32Array, closing_kernel: Image) -> Image:
    closed = cv2.morphologyEx(thumbnail, cv2.MORPH_CLOSE, closing_kernel)
    darkness = (closed - thumbnail) / (closed + 16)
    saturation = max(float(np.percentile(darkness[::2, ::2], _SATURATION_PERCENTILE)), 1e-3)
    return np.asarray(255 * np.minimum(darkness / saturation, 1), np.uint8)


def _compute_flow(start_map: Image, end_map: Image) -> Float32Array:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    # An empty array stands for no initial flow.
    return np.asarray(estimator.calc(start_map, end_map, np.zeros(0, np.float32)), np.float32)


def _fit_rigid_transform(start_points: ComplexPoints, end_points: ComplexPoints) -> Homography:
    """Return the least-squares rotation and shift from `start_points` to `end_points`."""
    start_centre, end_centre = start_points.mean(), end_points.mean()
    angle = np.angle(np.vdot(start_points - start_centre, end_points - end_centre))
    rotation = np.exp(1j * angle)
    shift = end_centre - rotation * start_centre
    return np.array(
        [
            [rotation.real, -rotation.imag, shift.real],
            [rotation.imag, rotation.real, shift.imag],
            [0, 0, 1],
        ]
    )
