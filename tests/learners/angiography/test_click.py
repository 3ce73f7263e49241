import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.click.training import (
    PromptSampler,
    sample_interior_point,
    train_click_network,
)
from benchmarks.real_stenoses import load_lesions
from learners.angiography.click.predictor import outline_at
from learners.angiography.phantom.angiogram import draw_phantom
from learners.protocol import Budget, Example, Run
from learners.registry import STARTER
from learners.shapes import Box, Polygon
from learners.tasks import Task

PHANTOM = draw_phantom(1, lesions=1)
LESION = PHANTOM.stenoses[0].shape
CLICK = LESION.geometry().representative_point().coords[0]
EXAMPLES = [Example(lambda: PHANTOM.image, {Task.STENOSIS: PHANTOM.stenoses})]


def compute_dice(outline, shape):
    first, second = outline.geometry(), shape.geometry()
    return 2 * (first & second).area / (first.area + second.area)


def test_outline_at_matches_real_lesions(shared_data):
    rng, lesions = np.random.default_rng(0), load_lesions(shared_data / "arcade/stenosis/val")
    pairs = [
        (outline_at(each.image, sample_interior_point(rng, each.region.shape)), each.region.shape)
        for each in lesions
    ]
    assert np.mean([compute_dice(*pair) if pair[0] else 0 for pair in pairs]) > 0.64


def test_outline_at_returns_the_artery_inside_a_loose_box():
    box = Box(*np.add(LESION.geometry().bounds, (-12, -12, 12, 12)))
    outline = outline_at(PHANTOM.image, box)
    assert box.geometry().buffer(0.01).contains(outline.geometry())
    assert outline.geometry().area < 0.4 * box.geometry().area
    assert compute_dice(outline, LESION) > 0.55


@pytest.mark.parametrize("size_px", [384, 1024])
def test_outline_at_is_invariant_to_frame_size(size_px):
    scale = size_px / 512
    outline = outline_at(
        draw_phantom(1, size_px, lesions=1).image, tuple(np.multiply(CLICK, scale))
    )
    reference = outline_at(PHANTOM.image, CLICK)
    assert compute_dice(reference, LESION) > 0.5
    assert compute_dice(Polygon.from_points(np.divide(outline.points_xy, scale)), reference) > 0.85


def test_outline_at_returns_none_without_a_vessel():
    for prompt in (CLICK, Box(200, 200, 260, 240)):
        assert outline_at(np.full((512, 512), 128, np.uint8), prompt) is None
    for prompt in ((470.0, 30.0), (-300.0, 100.0), (np.nan, 5.0), Box(600, 600, 650, 650)):
        assert outline_at(PHANTOM.image, prompt) is None


@given(
    st.tuples(st.floats(-20, 530), st.floats(-20, 530)),
    st.none() | st.tuples(st.floats(0.01, 600), st.floats(0.01, 600)),
    st.sampled_from([512, 300, 1]),
)
def test_outline_at_returns_an_editable_polygon_in_the_frame_or_none(point, extent, height):
    prompt = Box(*point, *np.add(point, extent)) if extent else point
    if outline := outline_at(PHANTOM.image[:height], prompt):
        assert len(outline.points_xy) <= 25
        assert Box(0, 0, 512, height).geometry().covers(outline.geometry())


def test_outline_at_does_not_import_torch():
    script = (
        "import sys, numpy; from learners.angiography.click.predictor import outline_at;"
        "outline_at(numpy.zeros((64, 64), 'uint8'), (9, 9)); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_prompt_sampler_puts_the_prompt_on_its_target():
    sampler, rng, hits = PromptSampler(EXAMPLES), np.random.default_rng(0), []
    for inputs, target in (sampler(rng) for _ in range(60)):
        prompt_mask = np.maximum(inputs[1], inputs[3])[::2, ::2] > 1.9
        hits.append(target[0][prompt_mask].any())
    assert np.mean(hits) > 0.85


def test_train_click_network_writes_a_servable_model(tmp_path):
    model = train_click_network(EXAMPLES, STARTER, Run(tmp_path, Budget(10, steps=10)))
    outline = outline_at(PHANTOM.image, Box(*LESION.geometry().bounds), model)
    assert compute_dice(outline, LESION) > 0.4
