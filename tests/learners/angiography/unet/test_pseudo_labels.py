import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import default_collate

from learners.angiography.unet import unlabelled_crops
from learners.angiography.unet.crops import UNKNOWN, CropSampler, build_targets
from learners.angiography.unet.learner import UNetLearner
from learners.angiography.unet.network import UNetHeads
from learners.angiography.unet.pseudo_labels import (
    SemiSupervisedLoss,
    apply_cutmix,
    threshold_probabilities,
)
from learners.angiography.unet.retention import FrozenTeacher
from learners.angiography.unet.settings import UNetSettings
from learners.angiography.unet.unlabelled_crops import CropPairSampler, sample_unlabelled_crop
from learners.protocol import Budget, Example, Run
from learners.self_training import self_train
from learners.tasks import Task
from learners.training.loop import EmaTeacher
from learners.transforms.projective import RandomProjective
from tests.support.factories import get_phantom


class DarknessNetwork(nn.Module):
    """Predicts foreground where its input is dark, and segment 3 everywhere."""

    def forward(self, images):
        maps = -20 * (functional.avg_pool2d(images, 2) + 1).repeat(1, 2, 1, 1)
        segments = functional.avg_pool2d(images, 8).repeat(1, 25, 1, 1) * 0
        segments[:, 3] = 10
        return UNetHeads(maps, segments, images.mean((2, 3)))


def create_loss(tasks=(Task.STENOSIS, Task.VESSELS), needs_warmup=False):
    network = DarknessNetwork()
    teacher = EmaTeacher(network)
    loss = SemiSupervisedLoss(teacher, tasks, FrozenTeacher(network, ()), needs_warmup=needs_warmup)
    return loss, teacher


def draw_vessels(height, width):
    """Return a frame with a phantom's vessels in black, and their regions."""
    phantom = get_phantom(1)
    mask = np.any([region.shape.to_mask((512, 512)) for region in phantom.vessels], axis=0)
    return np.where(mask, 40, 200).astype(np.uint8)[:height, :width], phantom.vessels


def compute_pseudo_label_dice(example, vessels, seed):
    """Compare the pseudo-labels of a crop with the true regions in the same crop."""
    sampler = CropSampler([example], 256, RandomProjective())
    batch = default_collate([sample_unlabelled_crop(sampler, np.random.default_rng(seed))])
    predicted = create_loss()[0].add_pseudo_labels(batch)[1][0, 1].numpy()
    sampler.sample_index(rng := np.random.default_rng(seed))
    labels = sampler.sample_view(example.load(), {Task.VESSELS: vessels}, rng).labels
    true = build_targets(labels, (sampler.crop_size_px,) * 2)[0][1]
    is_compared = (predicted != UNKNOWN) & (batch[-1][0].abs().amax(-1) < 1).numpy()
    predicted, true = predicted[is_compared] == 1, true[is_compared] > 0.5
    return 2 * (predicted & true).sum() / (predicted.sum() + true.sum())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size_hw", [(512, 512), (400, 512), (512, 400)])
def test_pseudo_labels_lie_on_the_structures_of_the_augmented_crop(seed, size_hw):
    image, vessels = draw_vessels(*size_hw)
    assert compute_pseudo_label_dice(Example(image.view, {}), vessels, seed) > 0.8


def test_pseudo_labels_from_a_neighbour_follow_the_motion(monkeypatch):
    monkeypatch.setattr(unlabelled_crops, "NEIGHBOUR_PROBABILITY", 1)
    image, vessels = draw_vessels(512, 512)
    example = Example(image.view, {}, load_neighbour=np.roll(image, (6, -9), (0, 1)).view)
    assert compute_pseudo_label_dice(example, vessels, 0) > 0.8
    monkeypatch.setattr(unlabelled_crops, "register_frames", lambda start, end, points: points)
    assert compute_pseudo_label_dice(example, vessels, 0) < 0.6


def test_pseudo_labels_ignore_a_vessel_that_the_neighbour_lacks(monkeypatch):
    monkeypatch.setattr(unlabelled_crops, "NEIGHBOUR_PROBABILITY", 1)
    neighbour = np.full((256, 256), 200, np.uint8)
    image = cv2.line(neighbour.copy(), (128, 0), (128, 255), (40,), 5)
    sampler = CropSampler(
        [Example(image.view, {}, load_neighbour=neighbour.view)], 256, RandomProjective()
    )
    batch = default_collate([sample_unlabelled_crop(sampler, np.random.default_rng(0))])
    maps = create_loss()[0].add_pseudo_labels(batch)[1]
    assert 0.02 < (maps == UNKNOWN).float().mean() < 0.2


@pytest.mark.parametrize(
    ("probability", "propagated", "expected"),
    [
        (0.01, UNKNOWN, 0),
        (0.4, UNKNOWN, UNKNOWN),
        (0.55, UNKNOWN, 1),
        (torch.nan, UNKNOWN, UNKNOWN),
        (0.2, 0.9, 1),
        (0.01, 0.9, UNKNOWN),
        (0.9, 0, 0),
    ],
)
def test_threshold_probabilities_of_a_stenosis(probability, propagated, expected):
    probabilities, maps = (torch.full((1, 2, 1, 1), float(v)) for v in (probability, propagated))
    assert threshold_probabilities(probabilities, maps)[0, 0].item() == expected


@pytest.mark.parametrize("tasks", [(Task.STENOSIS,), (Task.VESSELS, Task.SEGMENTS)])
def test_only_trained_heads_get_pseudo_labels(tasks):
    sampler = CropSampler([Example(draw_vessels(512, 512)[0].view, {})], 256, RandomProjective())
    batch = default_collate([sample_unlabelled_crop(sampler, np.random.default_rng(0))])
    _, maps, segments = create_loss(tasks)[0].add_pseudo_labels(batch)
    has_foreground = [(maps[:, 0] == 1).any(), (maps[:, 1] == 1).any(), (segments == 3).any()]
    assert has_foreground == [t in tasks for t in (Task.STENOSIS, Task.VESSELS, Task.SEGMENTS)]


def test_apply_cutmix_moves_the_pixels_and_their_targets_together():
    torch.manual_seed(0)
    ids = torch.arange(16)[:, None, None]
    batch = ids[:, None].expand(-1, 1, 64, 64), ids[:, None].expand(-1, 2, 32, 32)
    images, maps, segments = apply_cutmix([*batch, ids.expand(-1, 8, 8)])
    assert 0 < (segments != ids).flatten(1).any(1).sum() < 16
    assert torch.equal(images[:, 0, ::2, ::2], maps[:, 1])
    assert torch.equal(images[:, 0, ::8, ::8], segments)


def test_an_untrained_teacher_is_not_used_during_the_warmup():
    image, vessels = draw_vessels(512, 512)
    labelled, unlabelled = (
        CropSampler([Example(image.view, labels)], 64, RandomProjective())
        for labels in ({Task.VESSELS: vessels}, {})
    )
    batch = default_collate([CropPairSampler(labelled, unlabelled)(np.random.default_rng(0))])
    loss, teacher = create_loss(needs_warmup=True)
    calls = []
    teacher.network.register_forward_hook(lambda *_: calls.append(teacher.spent_fraction))
    for teacher.spent_fraction in (0, 0.2, 0.5):
        loss(DarknessNetwork(), batch)
    assert calls == [0.5]


def test_self_train_gives_the_unet_its_unlabelled_frames_in_one_stage(tmp_path):
    phantom, load_counts = get_phantom(0), []

    def load_unlabelled():
        load_counts.append(1)
        return get_phantom(1).image

    examples = [
        Example(phantom.image.view, {Task.STENOSIS: phantom.stenoses}),
        Example(load_unlabelled, {}, is_read=False),
    ]
    run = Run(tmp_path, Budget(1, steps=4))
    model_directory = self_train(UNetLearner(frame_px=64), examples, Task.STENOSIS, None, run)
    assert list(tmp_path.iterdir()) == [model_directory]
    assert len(load_counts) >= 4 * 4
    settings = UNetSettings.read(model_directory)
    assert (settings.frames_learned, settings.samples_learned) == (1, 4 * 8)
