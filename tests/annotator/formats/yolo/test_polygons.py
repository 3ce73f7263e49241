import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from annotator.formats.yolo.polygons import split_into_polygons
from learners.shapes import Mask, Polygon, rasterize_union


@given(st.integers(0, 10_000))
def test_split_into_polygons_covers_each_component_and_preserves_holes(seed):
    pixels = np.kron(np.random.default_rng(seed).random((6, 7)) < 0.7, np.ones((6, 6), bool))
    polygons = [
        Polygon.from_points(points)
        for points in split_into_polygons(Mask.from_array(pixels), pixels.shape)
    ]
    assert len(polygons) == ndimage.label(pixels)[1]
    assert np.array_equal(rasterize_union(polygons, pixels.shape), pixels)
    assert sum(polygon.geometry().area for polygon in polygons) == pytest.approx(
        pixels.sum(), 0.002
    )
