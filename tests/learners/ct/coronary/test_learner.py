import cv2
import numpy as np
import pytest
import torch

from learners.ct.coronary import training as coronary_training
from learners.ct.coronary.contrast import standardise_hu
from learners.ct.coronary.learner import CoronaryLearner
from learners.ct.coronary.model import CoronaryModel
from learners.ct.coronary.patches import PatchSampler, build_training_volumes
from learners.ct.coronary.stages import FINE
from learners.ct.measurement.plots import draw_straightened_vessel
from learners.ct.metrics import match_lesions
from learners.ct.slices import (
    LazyVolume,
    Slice,
    convert_label_map_to_regions,
    convert_regions_to_label_map,
)
from learners.ct.volume import Volume
from learners.metrics.frame_scores import compute_mask_dice
from learners.model_input import get_model_input
from learners.protocol import Budget, Example, Run
from learners.registry import CT_PHANTOM_MODEL
from learners.self_training import add_pseudo_labels
from learners.tasks import VESSEL, Task

TASK = Task.CT_CORONARY


def build_examples(volume, lumen, labelled_indices):
    lazy_volume = LazyVolume("a", lambda: volume)
    regions = convert_label_map_to_regions(lumen.view(np.uint8), [VESSEL])
    return [
        Example(
            Slice(lazy_volume, index),
            {TASK: regions[index]} if index in labelled_indices else {},
            is_read=index in labelled_indices,
        )
        for index in range(len(lumen))
    ]


@pytest.fixture(scope="module")
def predictor():
    return CoronaryLearner().load(CT_PHANTOM_MODEL)


def test_phantom_model_segments_arteries_and_measures_lesions(phantom, tmp_path):
    model = CoronaryModel(CT_PHANTOM_MODEL)
    segmentation = model.measure_lumen(model.segment(phantom.volume))
    lesions = model.detect_lesions(segmentation)
    severe = [true_lesion for true_lesion in phantom.narrowings if true_lesion.percent >= 50]
    assert compute_mask_dice(segmentation.mask, phantom.lumen) > 0.8
    assert severe
    measured = [lesion.percent for lesion in match_lesions(lesions, severe)]
    assert measured == pytest.approx([true_lesion.percent for true_lesion in severe], abs=15)
    draw_straightened_vessel(phantom.volume, lesions[0].vessel, lesions, tmp_path / "vessel.png")
    blue, _, red = cv2.split(cv2.imread(str(tmp_path / "vessel.png")).astype(int))
    assert (red > blue + 100).any()


@pytest.mark.parametrize("shape", [(2, 2, 2), (40, 60, 50)])
def test_predict_returns_no_regions_without_arteries(predictor, shape):
    lazy_volume = LazyVolume(str(shape), lambda: Volume(np.full(shape, -80, np.int16), (1, 1, 1)))
    [suggestion] = predictor.predict([Slice(lazy_volume, 1)], TASK)
    assert (suggestion.regions, suggestion.uncertainty) == ((), 0)


def test_pseudo_label_fills_only_unlabelled_slices(phantom, predictor):
    labelled_indices = range(90, 110)
    negative_examples = build_examples(
        phantom.volume, np.zeros_like(phantom.lumen), labelled_indices
    )
    [training_volume] = build_training_volumes(
        add_pseudo_labels(predictor, negative_examples, TASK), TASK
    )
    vessel, weights = training_volume.get_block_labels(
        tuple(slice(0, size) for size in phantom.lumen.shape)
    )
    assert phantom.lumen[labelled_indices].any()
    assert not vessel[labelled_indices].any()
    assert compute_mask_dice(vessel[:90] > 0, phantom.lumen[:90]) > 0.7
    assert weights[labelled_indices].all()
    assert not weights.all()


def test_patch_sampler_warps_labels_with_voxels_and_masks_unlabelled_slices():
    lumen = np.zeros((40, 50, 60), bool)
    lumen[:, 20:28, 10:17] = True
    hu = np.where(lumen, 700, 0).astype(np.int16)
    hu[25:] = 700
    examples = build_examples(Volume(hu, (0.8, 0.5, 0.4)), lumen, range(20))
    sampler = PatchSampler(build_training_volumes(examples, TASK), FINE)
    rng = np.random.default_rng(0)
    images, targets, weights = map(np.stack, zip(*(sampler(rng) for _ in range(12)), strict=True))
    bright = images > standardise_hu(np.array([350]), 700)
    assert compute_mask_dice(bright[weights > 0.99], targets[weights > 0.99] > 0.5) > 0.95
    assert (bright & (weights == 0)).any()


def test_masked_loss_has_no_gradient_at_unlabelled_voxels():
    logits = torch.zeros(1, 1, 2, 2, 2, requires_grad=True)
    weights = torch.ones(1, 1, 2, 2, 2)
    weights[:, :, 1] = 0
    coronary_training.compute_masked_loss(
        torch.nn.Identity(), (logits, torch.ones_like(weights), weights)
    ).backward()
    assert logits.grad[:, :, 0].all()
    assert not logits.grad[:, :, 1].any()


def test_fit_resumes_after_interruption(phantom, tmp_path):
    def interrupt(stage, done):
        if stage == FINE.name:
            raise KeyboardInterrupt

    examples = build_examples(phantom.volume, phantom.lumen, range(60, 130, 5))
    with pytest.raises(KeyboardInterrupt):
        CoronaryLearner().fit(
            examples, TASK, CT_PHANTOM_MODEL, Run(tmp_path, Budget(1, 4), 0, interrupt)
        )
    stages = set()
    run = Run(tmp_path, Budget(1, 4), progress=lambda stage, _: stages.add(stage))
    CoronaryLearner().fit(examples, TASK, CT_PHANTOM_MODEL, run)
    suggestions = (
        CoronaryLearner()
        .load(tmp_path)
        .predict([get_model_input(example.load) for example in examples], TASK)
    )
    mask = convert_regions_to_label_map(
        dict(enumerate(suggestion.regions for suggestion in suggestions)),
        [VESSEL],
        phantom.lumen.shape,
    )
    assert stages == {"fine", "lumen", "stenosis"}
    assert compute_mask_dice(mask == 1, phantom.lumen) > 0.7
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".onnx", ".safetensors", ".csv"}
