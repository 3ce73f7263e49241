from dataclasses import replace

import cv2
import numpy as np
import pytest

from annotator.overlays.canvas import REFERENCE_COLOUR
from annotator.overlays.lesion import CLOSE_UP_SIZE_UNITS, PX_PER_UNIT, render_lesion_png
from annotator.overlays.panel import LesionCard
from learners.angiography.measurement import UnmeasurableReason
from learners.angiography.phantom.angiogram import draw_phantom
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box, Mask
from learners.tasks import STENOSIS

PHANTOM = draw_phantom(1, lesions=1)
(LESION,) = PHANTOM.stenoses
CLOSE_UP_SIZE_PX = CLOSE_UP_SIZE_UNITS * PX_PER_UNIT


def render_lesion(image, region):
    png = render_lesion_png(image, region)
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR).astype(int)


def test_render_lesion_png_shows_edges_beside_a_profile():
    close_up, panel = np.split(render_lesion(PHANTOM.image, LESION), [CLOSE_UP_SIZE_PX], axis=1)
    assert (close_up[..., 2] - close_up[..., 0] > 80).sum() > CLOSE_UP_SIZE_PX
    assert (np.abs(panel - REFERENCE_COLOUR).max(axis=2) < 30).any()


@pytest.mark.parametrize(
    "shape", [LESION.shape, Box(900, 900, 950, 950), Mask.from_array(np.zeros((512, 512), bool))]
)
def test_render_lesion_png_draws_no_edges_for_an_unmeasurable_lesion(shape):
    image = render_lesion(np.full_like(PHANTOM.image, 128), Region(STENOSIS, shape))
    assert not np.ptp(image[:, :CLOSE_UP_SIZE_PX], axis=2).any()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("60%", "")),
        ({"grade": Grade.P70_90}, ("60%", "read as 70-89%")),
        ({"grade": Grade.P70_90, "reader_percent": 80}, ("80%", "read; measured 60%")),
        ({"grade": Grade.P100}, ("occluded", "")),
        ({"measurement": None}, ("not measurable", "")),
    ],
)
def test_lesion_card_prefers_the_readers_figure(changes, expected):
    region = replace(Region(STENOSIS, LESION.shape, measurement=Measurement(4, 10, 30)), **changes)
    card = LesionCard(1, region, UnmeasurableReason.NO_REFERENCE)
    assert (card.percent_text, card.comparison_text) == expected
