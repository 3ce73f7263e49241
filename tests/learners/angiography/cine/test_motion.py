import numpy as np
import pytest

from learners.angiography.cine.motion import CineMotion, compute_agreement, compute_vessel_map
from learners.shapes import Box, Mask
from tests.support.cines import draw_moving_phantom, get_heartbeat_transform
from tests.support.factories import get_phantom


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(("start_index", "end_index"), [(0, 4), (4, 11), (11, 3), (5, 4)])
def test_move_shape_follows_a_lesion_in_both_directions(seed, start_index, end_index):
    frames = [frame[:448] for frame in draw_moving_phantom(seed, 12)]
    start, expected = (
        get_phantom(seed).stenoses[0].shape.warp(get_heartbeat_transform(index), frames[0].shape)
        for index in (start_index, end_index)
    )
    box, mask = Box(*start.geometry().bounds), Mask.from_array(start.to_mask(frames[0].shape))
    motion = CineMotion(frames)
    for shape in (start, box, mask):
        moved = motion.move_shape(shape, start_index, end_index)
        assert type(moved) is type(shape)
        assert (
            moved.geometry().envelope.centroid.distance(expected.geometry().envelope.centroid) < 6
        )


def test_compute_agreement_is_high_only_for_the_same_vessels():
    images = (*draw_moving_phantom(1, 12)[:2], get_phantom(2).image, np.zeros((9, 9), np.uint8))
    first, second, unrelated, blank = map(compute_vessel_map, images)
    assert compute_agreement(first, second) > 0.8
    assert compute_agreement(first, unrelated) < 0.5
    assert compute_agreement(blank, blank) == 0
