import numpy as np
import pytest

from benchmarks.ct import compute_threshold_dice
from learners.ct.coronary.model import refine_segmentation
from learners.ct.measurement.lesions import measure_lesions
from learners.ct.metrics import match_lesions
from learners.ct.phantom.scan import STRUCTURES, draw_phantom
from learners.ct.volume import resize_volume


def test_phantom_arteries_are_not_separable_by_threshold(phantom):
    assert compute_threshold_dice(phantom) < 0.6


def test_phantom_has_two_trees_with_the_reported_stenoses(phantom):
    volume = phantom.volume
    block = volume.get_bounding_block(volume.to_mm(np.argwhere(phantom.lumen)), 5)
    heart = volume.crop(block).resample(0.5)
    lumen = resize_volume(phantom.lumen[block].astype(np.float32), heart.hu.shape)
    vessels = refine_segmentation(volume, block, heart, lumen).vessels
    lesions = measure_lesions(vessels, [vessel.stenosis_fraction > 0.2 for vessel in vessels])
    measured = [lesion.percent for lesion in match_lesions(lesions, phantom.narrowings)]
    assert {vessel.centreline.tree_index for vessel in vessels} == {0, 1}
    assert measured == pytest.approx(
        [true_lesion.percent for true_lesion in phantom.narrowings], abs=15
    )
    assert len(measured) == 4


def test_draw_phantom_is_deterministic():
    first, repeated, other = (draw_phantom(seed, spacing_mm=(2, 2, 2)) for seed in (1, 1, 2))
    assert np.array_equal(first.volume.hu, repeated.volume.hu)
    assert not np.array_equal(first.lumen, other.lumen)
    assert first.structures.max() == len(STRUCTURES)


def test_draw_phantom_omits_lesions_inside_the_aorta():
    phantom = draw_phantom(1005, spacing_mm=(1.5, 1.5, 1.5))
    voxels = phantom.volume.to_index([true_lesion.centre_mm for true_lesion in phantom.narrowings])
    assert [phantom.structures[tuple(voxel)] == 1 for voxel in voxels] == [False] * 4
