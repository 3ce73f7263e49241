"""Converting probability maps to polygons with few enough points to edit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np

from learners.shapes import BinaryMask, Float32Array, Polygon

MAX_POLYGON_POINTS = 25
UPSAMPLING_FACTOR = 4
LEVEL_STEP = 0.025


@dataclass(frozen=True)
class ConnectedComponent:
    """A connected component of a probability map.

    Attributes:
        window: The rows and columns of its bounding box in the map, with a margin of one pixel.
        mask: Its pixels within `window`.
        probability: The map within `window`, set to zero on other components.
    """

    window: tuple[slice, slice]
    mask: BinaryMask
    probability: Float32Array
    threshold: float

    def to_polygon(self, scale: float, max_point_count: int = MAX_POLYGON_POINTS) -> Polygon | None:
        """Return the outer contour in frame coordinates, or None if it is degenerate.

        Args:
            scale: The number of frame pixels per map pixel.
        """
        offset_xy = np.array([self.window[1].start, self.window[0].start])
        upsampled_mask = (
            cv2.resize(self.probability, None, fx=UPSAMPLING_FACTOR, fy=UPSAMPLING_FACTOR)
            > self.threshold
        )
        contours, _ = cv2.findContours(
            upsampled_mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        if not contours:
            return None
        contour = max(contours, key=len)
        tolerance = 0.3 * UPSAMPLING_FACTOR
        while len(points := cv2.approxPolyDP(contour, tolerance, closed=True)) > max_point_count:
            tolerance *= 1.25
        if len(points) < 3:
            return None
        return Polygon.from_points(
            (((points + 0.5) / UPSAMPLING_FACTOR + offset_xy) * scale).round(2)
        )

    def split_peaks(
        self, min_peak_area: float, max_threshold: float
    ) -> Iterator[ConnectedComponent]:
        """Yield each peak, thresholded at half of its height or at `max_threshold` if lower."""
        for peak_map in split_at_saddles(self.probability, self.threshold, min_peak_area):
            threshold = float(np.clip(peak_map.max() / 2, self.threshold, max_threshold))
            for peak in islice(find_components(peak_map, threshold), 1):
                rows, columns = (
                    slice(outer.start + inner.start, outer.start + inner.start + length)
                    for outer, inner, length in zip(
                        self.window, peak.window, peak.mask.shape, strict=True
                    )
                )
                yield replace(peak, window=(rows, columns))


def find_components(
    probability: Float32Array, threshold: float, min_area: float = 1
) -> Iterator[ConnectedComponent]:
    """Yield the components above `threshold` of at least `min_area` pixels, largest first."""
    _, label_map, statistics, _ = cv2.connectedComponentsWithStats(
        (probability > threshold).view(np.uint8)
    )
    for label in 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA]):
        left, top, width, height, area = statistics[label]
        if area < min_area:
            return
        window = slice(max(top - 1, 0), top + height + 1), slice(max(left - 1, 0), left + width + 1)
        mask = label_map[window] == label
        yield ConnectedComponent(
            window, mask, probability[window] * (mask | (label_map[window] == 0)), threshold
        )


def split_at_saddles(
    probability: Float32Array, level: float, min_area: float
) -> Iterator[Float32Array]:
    """Yield copies of the map, each with one peak above `level` of at least `min_area` pixels."""
    while np.count_nonzero(mask_above_level := probability > level) >= 2 * min_area:
        level += LEVEL_STEP
        label_count, label_map = cv2.connectedComponents(mask_above_level.view(np.uint8))
        if label_count == 2:  # The background and one component: the common case.
            continue
        peaks = 1 + np.flatnonzero(np.bincount(label_map.astype(np.intp).ravel())[1:] >= min_area)
        if len(peaks) > 1:
            background_masks = ((label_map != peak).view(np.uint8) for peak in peaks)
            nearest_peak = np.argmin(
                [cv2.distanceTransform(mask, cv2.DIST_L2, 3) for mask in background_masks], axis=0
            )
            for peak_index in range(len(peaks)):
                yield from split_at_saddles(
                    probability * (nearest_peak == peak_index), level, min_area
                )
            return
    yield probability


def trace_largest_component(
    probability: Float32Array,
    threshold: float,
    scale: float,
    max_point_count: int = MAX_POLYGON_POINTS,
) -> Polygon | None:
    """Return the polygon of the largest component above `threshold`, if there is one."""
    largest = next(find_components(probability, threshold), None)
    return largest.to_polygon(scale, max_point_count) if largest else None
