"""The shapes of regions (`Polygon`, `Box` and `Mask`), and the array type aliases.

Coordinates are continuous, as in COCO: the pixel in row 0, column 0 covers (0, 0) to (1, 1).
The `repr` of a shape is hashed into stored annotations, so class and field names must not change.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as rle
from shapely import affinity

Image = NDArray[np.uint8]
BinaryMask = NDArray[np.bool_]
BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
Homography = NDArray[np.float64]
SizeHW = tuple[int, int]


@dataclass(frozen=True)
class Polygon:
    """A closed polygon of three or more points."""

    points_xy: tuple[tuple[float, float], ...]

    def __post_init__(self) -> None:
        if len(self.points_xy) < 3:
            raise ValueError(f"a polygon needs 3 points or more, not {len(self.points_xy)}")
        if not math.isfinite(sum(map(sum, self.points_xy))):
            raise ValueError("a polygon's coordinates must be finite numbers, not NaN or infinity")

    @classmethod
    def from_points(cls, points_xy: ArrayLike) -> Self:
        """Create a polygon from rows of x, y or from a flat x, y, x, y list."""
        rows = np.asarray(points_xy, dtype=float).reshape(-1, 2).tolist()
        return cls(tuple((x, y) for x, y in rows))

    def geometry(self) -> shapely.Geometry:
        """Return the enclosed area as a valid Shapely geometry."""
        return shapely.make_valid(shapely.Polygon(self.points_xy), method="structure")

    def to_mask(self, size_hw: SizeHW) -> BinaryMask:
        """Rasterize the polygon by COCO's rule, on a frame of `size_hw`."""
        encoding = rle.frPyObjects([np.ravel(self.points_xy).tolist()], *size_hw)
        return np.asarray(rle.decode(encoding[0]), dtype=bool, order="C")

    def warp(self, homography: Homography, size_hw: SizeHW) -> Polygon:
        """Return the polygon transformed by `homography`. It is not clipped to `size_hw`."""
        return Polygon.from_points(
            cv2.perspectiveTransform(np.array([self.points_xy], float), homography)
        )


@dataclass(frozen=True)
class Box:
    """An axis-aligned rectangle with a positive area."""

    left: float
    top: float
    right: float
    bottom: float

    def __post_init__(self) -> None:
        is_finite = math.isfinite(self.left + self.top + self.right + self.bottom)
        if not (is_finite and self.left < self.right and self.top < self.bottom):
            raise ValueError(f"a box needs a finite width and height above zero, not {self}")

    def to_polygon(self) -> Polygon:
        """Return the four corners, clockwise from the top left."""
        left, top, right, bottom = self.left, self.top, self.right, self.bottom
        return Polygon(((left, top), (right, top), (right, bottom), (left, bottom)))

    def rotate(self, clockwise_deg: float) -> Box | Polygon:
        """Return the box rotated about its centre, as on a screen."""
        if clockwise_deg % 180 == 0:
            return self
        # The y axis points down, so Shapely's counter-clockwise angle is clockwise here.
        rotated = affinity.rotate(shapely.Polygon(self.to_polygon().points_xy), clockwise_deg)
        return Polygon.from_points(shapely.get_coordinates(rotated)[:-1])

    def geometry(self) -> shapely.Geometry:
        """Return the box as a Shapely geometry."""
        return shapely.box(self.left, self.top, self.right, self.bottom)

    def to_mask(self, size_hw: SizeHW) -> BinaryMask:
        """Rasterize the box by COCO's rule, on a frame of `size_hw`."""
        return self.to_polygon().to_mask(size_hw)

    def warp(self, homography: Homography, size_hw: SizeHW) -> Box:
        """Return the bounding box of the corners transformed by `homography`."""
        return Box(*self.to_polygon().warp(homography, size_hw).geometry().bounds)


@dataclass(frozen=True)
class Mask:
    """A binary mask of a frame, stored in COCO's compressed run-length encoding."""

    size_hw: SizeHW
    counts: str

    @classmethod
    def from_array(cls, mask: BinaryMask) -> Self:
        """Encode a 2D boolean array."""
        encoding = rle.encode(np.asfortranarray(mask, dtype=np.uint8))
        return cls((mask.shape[0], mask.shape[1]), encoding["counts"].decode())

    def geometry(self) -> shapely.Geometry:
        """Return the union of the mask's pixels as a Shapely geometry."""
        transitions = np.diff(
            self.to_mask(self.size_hw).astype(np.int8), axis=1, prepend=0, append=0
        )
        rows, starts = np.nonzero(transitions == 1)
        _, ends = np.nonzero(transitions == -1)
        return shapely.union_all(shapely.box(starts, rows, ends, rows + 1)).simplify(0)

    def to_mask(self, size_hw: SizeHW) -> BinaryMask:
        """Decode the mask. `size_hw` must equal its own."""
        if size_hw != self.size_hw:
            raise ValueError(f"a mask of {self.size_hw} pixels does not fit a frame of {size_hw}")
        encoding = {"size": list(self.size_hw), "counts": self.counts}
        return np.asarray(rle.decode(encoding), dtype=bool, order="C")

    def warp(self, homography: Homography, size_hw: SizeHW) -> Mask:
        """Return the mask transformed by `homography`, on a frame of `size_hw`."""
        pixels = self.to_mask(self.size_hw).astype(np.uint8) * np.uint8(255)
        return Mask.from_array(warp_image(pixels, homography, size_hw) > 127)


Shape = Polygon | Box | Mask


def get_size_hw(image: NDArray[np.generic]) -> SizeHW:
    """Return the height and width of `image`."""
    return image.shape[0], image.shape[1]


def rasterize_union(shapes: Iterable[Shape], size_hw: SizeHW) -> BinaryMask:
    """Return the mask of the pixels that any of `shapes` covers."""
    union = np.zeros(size_hw, dtype=bool)
    for shape in shapes:
        union |= shape.to_mask(size_hw)
    return union


def warp_image(image: Image, homography: Homography, size_hw: SizeHW, fill_value: int = 0) -> Image:
    """Transform `image` by `homography`, which is in the continuous coordinates of shapes.

    Args:
        size_hw: The size of the result.
        fill_value: The intensity of pixels that map outside `image`.
    """
    # OpenCV puts whole numbers at pixel centres; shapes put them at pixel corners.
    to_corners = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    pixel_homography = np.linalg.inv(to_corners) @ homography @ to_corners
    warped = cv2.warpPerspective(image, pixel_homography, size_hw[::-1], borderValue=(fill_value,))
    return np.asarray(warped, dtype=np.uint8)
