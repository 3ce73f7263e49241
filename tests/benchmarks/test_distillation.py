from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.distilled.distillation import (
    DEFORMATION_PX,
    TEACHER_WEIGHT,
    add_teacher_targets,
    deform_batch,
    resolve_boxes,
)
from benchmarks.distilled.samples import (
    BOX_MARGIN_PX,
    IN_BOX,
    Sampler,
    SourceExample,
    build_box_target,
)
from benchmarks.distilled.synthetic import estimate_vessel_darkness
from learners.angiography.unet.crops import UNKNOWN
from learners.angiography.unet.network import UNet, UNetHeads
from learners.tasks import Task
from tests.support.factories import get_phantom


def create_teacher(probability):
    """Return a teacher that sees a vessel of the third segment in the upper half."""
    maps, segments = torch.full((1, 2, 8, 8), probability), torch.zeros(1, 25, 2, 2)
    maps[:, 1, 4:], segments[:, 2] = 0, 1
    return lambda _: UNetHeads(maps.logit(), segments, torch.zeros(1, 1))


def test_add_teacher_targets_fills_unknown_targets_and_softens_labels():
    maps, segments = torch.ones(1, 2, 8, 8), torch.tensor([[[7, UNKNOWN], [UNKNOWN, UNKNOWN]]])
    maps[:, 1] = UNKNOWN
    teachers = [create_teacher(0.4), create_teacher(0.8)]
    _, maps, segments = add_teacher_targets(teachers, [None, maps, segments])
    assert maps[0, 0].unique().tolist() == pytest.approx([1 - 0.4 * TEACHER_WEIGHT])
    assert maps[0, 1].unique().tolist() == pytest.approx([0, 0.6])
    assert segments.tolist() == [[[7, 2], [UNKNOWN, UNKNOWN]]]


def test_an_encoder_without_the_finest_level_gives_maps_at_half_resolution():
    heads = UNet("test_convnext", (8,) * 5).eval()(torch.zeros(1, 1, 64, 64))
    assert heads.maps.shape == (1, 2, 32, 32)


def test_deform_batch_moves_a_third_of_the_crops_and_discards_only_their_labels():
    torch.manual_seed(0)
    columns, maps = torch.arange(96.0).expand(6, 1, 96, 96), torch.ones(6, 2, 48, 48)
    maps[1] = 0
    images, maps, segments = deform_batch([columns, maps, torch.ones(6, 12, 12)])
    shifts_px = (images - columns).abs().mean((1, 2, 3))
    assert [0 < shift_px < DEFORMATION_PX for shift_px in shifts_px] == [True] * 2 + [False] * 4
    assert [each.unique().item() for each in maps] == [UNKNOWN, 0, 1, 1, 1, 1]
    assert [each.unique().item() for each in segments] == [UNKNOWN] * 2 + [1] * 4


def test_a_box_is_positive_only_on_its_vessel_and_has_an_ignored_margin():
    is_in_box, margin = np.zeros((64, 64), bool), BOX_MARGIN_PX // 2
    is_in_box[28:36, 28:36] = True
    maps, probabilities = torch.zeros(2, 1, 2, 64, 64)
    maps[0, 0] = torch.from_numpy(build_box_target(is_in_box, has_background=True))
    probabilities[0, 1, 32] = 1
    target = resolve_boxes(maps, probabilities)[0, 0]
    assert target[32, 28:].tolist() == [1] * 8 + [UNKNOWN] * margin + [0] * (28 - margin)
    assert target[30, 30] == UNKNOWN


def test_sampler_marks_boxes_only_for_an_example_that_has_them():
    example = SourceExample(get_phantom(0).image.view, {Task.STENOSIS: get_phantom(0).stenoses})
    for has_boxes in (False, True):
        sampler = Sampler([replace(example, has_boxes=has_boxes)])
        targets = np.array([sampler(np.random.default_rng(seed)).maps[0] for seed in range(8)])
        assert ((targets == IN_BOX).any(), (targets > 0).any()) == (has_boxes, not has_boxes)


def test_estimate_vessel_darkness_is_concentrated_on_the_vessels():
    darkness = estimate_vessel_darkness(get_phantom(0).image.astype(np.float32))
    is_vessel = get_phantom(0).vessels[0].shape.to_mask(darkness.shape)
    assert darkness[is_vessel].mean() > 5 * darkness[~is_vessel].mean()
