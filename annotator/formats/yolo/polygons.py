"""Converts shapes to simple polygons, since YOLO has neither holes nor multi-part shapes."""

import numpy as np
import shapely

from learners.shapes import Box, Float64Array, Polygon, Shape, SizeHW

_SLIT_RADIUS_PX = 0.005


def split_into_polygons(shape: Shape, size_hw: SizeHW) -> list[Float64Array]:
    """Return one array of x, y rows for each connected part of `shape` that is on the frame.

    Parts are never joined, because rasterizers draw even a connection of zero width. A hole is
    opened by a slit through the shape, far narrower than a pixel, which they fill.
    """
    if isinstance(shape, Box | Polygon):
        points = np.array(
            (shape.to_polygon() if isinstance(shape, Box) else shape).points_xy, float
        )
        if points.min() >= 0 and (points <= size_hw[::-1]).all():
            return [points]
    clipped = shape.geometry().intersection(shapely.box(0, 0, size_hw[1], size_hw[0]))
    pending, polygons = list(shapely.get_parts(clipped)), []
    while pending:
        part = pending.pop(0)
        if part.area and part.interiors:
            slit = shapely.shortest_line(shapely.MultiLineString(part.interiors), part.exterior)
            pending += list(shapely.get_parts(part - slit.buffer(_SLIT_RADIUS_PX, quad_segs=1)))
        elif part.area:
            polygons.append(shapely.get_coordinates(part)[:-1])
    return polygons
