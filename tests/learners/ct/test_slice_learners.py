import cv2
import numpy as np
import pytest
import torch

from learners.angiography.classifier.settings import ClassifierSettings
from learners.ct.classifier.backbones import HARALICK_RESNET
from learners.ct.classifier.haralick import TEXTURE_FEATURE_COUNT, compute_haralick_features
from learners.ct.classifier.learner import (
    DeepConvNet,
    HaralickResNet,
    ResNetAlone,
)
from learners.ct.classifier.networks import build_network
from learners.ct.mask_rcnn.learner import StructureLearner
from learners.ct.mask_rcnn.network import GuidedMaskRCNN, filter_proposals
from learners.ct.mask_rcnn.region_growing import grow_regions
from learners.errors import UserError
from learners.inference.onnx_model import export_onnx
from learners.metrics.frame_scores import score_frame
from learners.protocol import Budget, Example, Run
from learners.regions import Region
from learners.shapes import Box, Mask
from learners.tasks import LESION, Task
from learners.transforms.intensity import preprocess_image

SIZE_HW = (64, 72)


def draw_disc(seed, intensity):
    rng, inside = np.random.default_rng(seed), np.zeros(SIZE_HW, np.uint8)
    cv2.circle(inside, rng.integers(18, 46, 2).tolist(), int(rng.integers(9, 14)), 1, -1)
    image = np.where(inside, intensity, 50) + rng.normal(0, 4, SIZE_HW)
    return image.astype(np.uint8), inside > 0


def test_grow_regions_stops_at_edges_and_seeds_only_in_range():
    image, inside = draw_disc(0, 160)
    prior = grow_regions(image, [(150, 170)])
    assert prior[inside].mean() > 0.7
    assert not prior[~inside].any()
    assert not grow_regions(image, [(200, 230)]).any()


def test_filter_proposals_drops_boxes_outside_the_prior():
    prior = torch.zeros(1, 64, 64)
    prior[:, 10:30, 40:60] = 1
    boxes = torch.tensor([[38.0, 8, 62, 32], [8, 38, 32, 62], [0, 0, 64, 64]])
    assert filter_proposals(boxes, prior).tolist() == boxes[:1].tolist()


@pytest.mark.parametrize("guided", [True, False])
def test_mask_rcnn_uses_the_prior_only_if_guided(guided):
    network = GuidedMaskRCNN(2, guided=guided).eval()
    images = torch.randn(1, 1, 64, 64)
    off, on = (network(images, torch.full_like(images, fill))[2] for fill in (0, 1))
    assert torch.equal(off, on) != guided


def test_structure_learner_learns_user_defined_labels(tmp_path):
    def build_example(seed):
        label, intensity = (("my atrium", 120), ("my aorta", 220))[seed % 2]
        image, inside = draw_disc(seed, intensity)
        return Example(
            lambda: image, {Task.CT_STRUCTURES: (Region(label, Mask.from_array(inside)),)}
        )

    empty = Example(lambda: draw_disc(0, 50)[0], {Task.CT_STRUCTURES: ()})
    learner = StructureLearner(frame_px=64)
    test = [build_example(seed) for seed in range(50, 56)]
    with pytest.raises(UserError, match="no slice has a structure"):
        learner.fit([empty], Task.CT_STRUCTURES, None, Run(tmp_path, Budget(1, 1)))
    learner.fit(
        [*map(build_example, range(20)), empty],
        Task.CT_STRUCTURES,
        None,
        Run(tmp_path, Budget(5, 70)),
    )
    found = learner.load(tmp_path).predict(
        [test_example.load() for test_example in test], Task.CT_STRUCTURES
    )
    scores = [
        score_frame(
            Task.CT_STRUCTURES, suggestion.regions, test_example.labels[Task.CT_STRUCTURES], SIZE_HW
        ).value
        for suggestion, test_example in zip(found, test, strict=True)
    ]
    assert np.mean(scores) > 0.6


def test_haralick_features_distinguish_noise_from_a_ramp():
    noise = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    (noise_contrast, _, noise_correlation), (ramp_contrast, _, correlation) = (
        compute_haralick_features(image)[:3]
        for image in (noise, np.sort(noise, axis=None).reshape(32, 32))
    )
    assert noise_contrast > 10 * ramp_contrast
    assert correlation > 0.9 > 0.1 > abs(noise_correlation)
    assert np.isfinite(compute_haralick_features(0 * noise)).all()


@pytest.mark.parametrize("learner_class", [HaralickResNet, ResNetAlone, DeepConvNet])
def test_slice_classifier_learns_to_detect_a_bright_disc(tmp_path, learner_class):
    def build_example(seed):
        image, _ = draw_disc(seed, 200 if seed % 2 else 50)
        found = (Region(LESION, Box(0, 0, *SIZE_HW[::-1])),) * (seed % 2)
        return Example(lambda: image, {Task.LESION: found})

    learner = learner_class(frame_px=64)
    learner.fit([*map(build_example, range(20))], Task.LESION, None, Run(tmp_path, Budget(5, 40)))
    found = learner.load(tmp_path).predict(
        [build_example(n).load() for n in range(50, 58)], Task.LESION
    )
    assert [len(suggestion.regions) for suggestion in found] == [0, 1] * 4


class SingleInputFusion(torch.nn.Module):
    """The graph that release 0.3.0 exported, with the textures in the image's last row."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, inputs):
        return self.network(inputs[:, :, :-1], inputs[:, 0, -1, :TEXTURE_FEATURE_COUNT])


def test_haralick_resnet_predicts_the_same_from_a_release_0_3_0_onnx_file(tmp_path):
    images = [draw_disc(seed, 50 + 40 * seed)[0] for seed in range(4)]
    network = build_network(HARALICK_RESNET).eval()
    ClassifierSettings(backbone=HARALICK_RESNET, frame_px=64).write(tmp_path)
    export_onnx(SingleInputFusion(network), torch.zeros(1, 1, 65, 64), tmp_path / "model.onnx")
    inputs = np.stack([preprocess_image(image, 64) for image in images])
    textures = np.stack([compute_haralick_features(image[0]) for image in inputs])
    with torch.no_grad():
        _, expected = network(torch.from_numpy(inputs), torch.from_numpy(textures))
    suggestions = HaralickResNet().load(tmp_path).predict(images, Task.LESION)
    actual = [suggestion.embedding for suggestion in suggestions]
    np.testing.assert_allclose(actual, expected.numpy(), atol=1e-4)
