import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from learners.ct.coronary.stages import FINE
from learners.ct.metrics import score_labelled_slices, score_mask
from learners.ct.slices import (
    UNLABELLED,
    LazyVolume,
    Slice,
    apply_window,
    convert_label_map_to_regions,
    convert_regions_to_label_map,
    require_slice,
)
from learners.ct.volume import Volume
from learners.errors import UserError
from learners.metrics.frame_scores import compute_mask_dice
from learners.model_input import get_model_input, predict_inputs
from learners.tasks import Task


@pytest.mark.parametrize("seed", range(8))
def test_resample_preserves_physical_coordinates(seed):
    rng = np.random.default_rng(seed)
    grid = Volume(np.zeros((50, 60, 70), np.int16), tuple(rng.uniform(0.4, 1.2, 3)))
    centre = grid.extent_mm * rng.uniform(0.4, 0.6, 3)
    distances = np.linalg.norm(
        grid.to_mm(np.moveaxis(np.indices(grid.hu.shape), 0, -1)) - centre, axis=-1
    )
    blob = Volume((2000 * np.exp(-(distances**2) / 12)).astype(np.int16), grid.spacing_mm)
    resampled = blob.resample(rng.choice([0.5, 1.5]))
    assert resampled.to_mm(center_of_mass(resampled.hu)) == pytest.approx(centre, abs=0.1)


def test_label_map_round_trip_distinguishes_unlabelled_from_empty_slices():
    label_map = np.random.default_rng(0).integers(0, 3, (4, 5, 7)).astype(np.uint8)
    label_map[1], label_map[2] = UNLABELLED, 0
    regions_by_slice = convert_label_map_to_regions(label_map, ["a", "b"])
    assert (list(regions_by_slice), regions_by_slice[2]) == ([0, 2, 3], ())
    assert np.array_equal(
        convert_regions_to_label_map(regions_by_slice, ["a", "b"], label_map.shape), label_map
    )


def test_apply_window_separates_fat_muscle_contrast_and_calcium():
    intensities = apply_window(np.array([-1000, -100, 50, 400, 800, 3000], np.int16)).astype(int)
    assert (intensities[0], intensities[-1]) == (0, 255)
    assert np.diff(intensities[:-1]).min() > 30


def test_slice_refers_to_its_volume_and_its_pixels_do_not(phantom):
    lazy_volume = LazyVolume("a", lambda: phantom.volume)
    ct_slice = require_slice(get_model_input(Slice(lazy_volume, 9)))
    assert (ct_slice.volume, ct_slice.index) == (lazy_volume, 9)
    assert np.array_equal(ct_slice(), apply_window(phantom.volume.hu[9]))
    for pixels in (ct_slice(), ct_slice()[::-1], np.array(ct_slice())):
        with pytest.raises(UserError, match="needs a CT volume"):
            require_slice(pixels)


def test_predict_inputs_passes_slices_only_to_volume_predictors(phantom):
    class EchoImages:
        def predict(self, images, task):
            return images

    class EchoSlices:
        def predict_slices(self, slices, task):
            return slices

    ct_slice = Slice(LazyVolume("a", lambda: phantom.volume), 9)
    [pixels] = predict_inputs(EchoImages(), [ct_slice], Task.CT_STRUCTURES)
    assert np.array_equal(pixels, ct_slice())
    assert predict_inputs(EchoSlices(), [ct_slice], Task.CT_CORONARY) == [ct_slice]


@pytest.mark.parametrize("seed", range(6))
def test_predict_probabilities_covers_the_requested_voxels_in_position(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.integers(5, 70, 3)).astype(np.float32)
    voxels = rng.integers(values.shape, size=(20, 3))
    expected = 1 / (1 + np.exp(-values))
    sparse = FINE.predict_probabilities(lambda batch: [batch], values, FINE.tile_voxels(voxels), 0)
    dense = FINE.predict_probabilities(
        lambda batch: [batch], values, FINE.tile_array(values.shape), 0
    )
    assert np.allclose(sparse[tuple(voxels.T)], expected[tuple(voxels.T)], atol=1e-5)
    assert np.allclose(dense, expected, atol=1e-5)


def test_score_mask_penalises_a_missing_branch_in_centreline_dice():
    true = np.zeros((60, 20, 20), bool)
    true[2:30, 5:14, 5:14] = true[30:58, 9, 9] = True
    trunk = true & (np.arange(60) < 30)[:, None, None]
    score = score_mask(trunk, true, (1, 1, 1))
    assert score.dice > 0.99
    assert score.centreline_dice < 0.75
    assert score_mask(np.roll(true, 1, axis=1), true, (1, 0.4, 1)).hd95_mm == pytest.approx(0.4)


def test_score_labelled_slices_equals_3d_dice_despite_empty_slices():
    predicted, true = np.random.default_rng(0).random((2, 9, 6, 7)) < 0.4
    predicted[2:] = true[3:] = False
    regions = (
        convert_label_map_to_regions(mask.view(np.uint8), ["a"]).values()
        for mask in (predicted, true)
    )
    score = score_labelled_slices(zip(*regions, strict=True), (6, 7))
    assert score.value == pytest.approx(compute_mask_dice(predicted, true))
    assert score_labelled_slices([((), ())], (6, 7)).true == 0
