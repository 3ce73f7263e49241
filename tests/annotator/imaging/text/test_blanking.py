import cv2
import numpy as np
import pytest

from annotator.imaging.text import blanking
from annotator.imaging.text.blanking import blank_text, find_text
from tests.support.factories import get_phantom
from tests.support.text import draw_text


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"size_px": 11},
        {"size_px": 48},
        {"intensity": 0, "origin_xy": (200, 300)},
        {"text": "1950-01-02", "origin_xy": (420, 494)},
    ],
)
@pytest.mark.parametrize("quarter_turns", range(4))
def test_find_text_covers_all_ink_and_little_else(style, quarter_turns):
    image, ink = (
        np.rot90(array, quarter_turns) for array in draw_text(get_phantom(1).image, **style)
    )
    text_mask = find_text([image])
    assert text_mask[ink].all()
    _, _, width, height = cv2.boundingRect(ink.astype(np.uint8))
    assert text_mask.sum() < 5 * width * height


def test_find_text_leaves_angiograms_unchanged():
    for seed in range(8):
        assert not find_text([get_phantom(seed).image]).any()


@pytest.mark.parametrize("size_hw", [(1, 1), (1, 70), (33, 2), (401, 403), (403, 803)])
def test_find_text_finds_none_in_noise_of_any_size(size_hw):
    noise = np.random.default_rng(0).normal(128, 20, size_hw).clip(0, 255).astype(np.uint8)
    text_mask = find_text([noise])
    assert (text_mask.shape, text_mask.any()) == (size_hw, False)


def test_find_text_finds_text_that_only_one_frame_shows():
    frames = [get_phantom(1).image] * 6
    frames[3], ink = draw_text(frames[3])
    assert find_text(frames)[ink].all()


def test_find_text_runs_the_network_no_more_for_a_cine_than_for_a_still(monkeypatch):
    crops, detect = [], blanking.detect_text_lines
    monkeypatch.setattr(
        blanking, "detect_text_lines", lambda crop: crops.append(crop) or detect(crop)
    )
    image, _ = draw_text(get_phantom(1).image)
    find_text([image])
    still_count = len(crops)
    find_text([image] * 10)
    assert len(crops) == 2 * still_count > 0


def test_blank_text_fills_only_the_mask():
    image, ink = draw_text(get_phantom(1).image)
    text_mask = find_text([image])
    blanked = blank_text(image, text_mask)
    assert np.ptp(blanked[text_mask > 0]) == 0 < np.ptp(image[ink])
    assert np.array_equal(blanked[text_mask == 0], image[text_mask == 0])
