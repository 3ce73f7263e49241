from itertools import combinations

import cv2
import numpy as np
import pydicom
import pytest

from learners.angiography.cine.key_frames import find_filled_range, select_key_frames

FILLED_RANGE = range(14, 29)


def draw_cine(*, contrast=True, pan_px=0, noise=3.0, blurred=(), size=256):
    """Contrast flows in over frames 8 to 16 and fades from 27 on, under a moving diaphragm."""
    rng, frames = np.random.default_rng(0), []
    for frame_index in range(40):
        light = np.full((256, 256), 170, np.float32)
        cv2.circle(light, (170, 380 - 2 * frame_index), 170, 90, -1)
        for rib in range(-200, 400, 60):
            cv2.line(
                light,
                (0, rib + pan_px * frame_index),
                (255, rib + 40 + pan_px * frame_index),
                150,
                16,
            )
        light = cv2.GaussianBlur(light, (0, 0), 3)
        attenuation = np.zeros_like(light)
        cv2.line(attenuation, (60, 0), (70, 40), 0.3, 2)
        fractions = np.linspace(0, np.clip((frame_index - 8) / 8, 0, 1) * contrast, 40)
        for bend in (60, 140):
            x = 70 + (bend + 15 * np.sin(frame_index / 1.7)) * np.sin(2 * fractions)
            path = np.c_[x, 40 + 170 * fractions].astype(np.int32)
            cv2.polylines(
                attenuation, [path], False, 0.4 * np.clip((35 - frame_index) / 8, 0, 1), 4
            )
        light *= 1 - cv2.GaussianBlur(attenuation, (0, 0), 2.2 if frame_index in blurred else 0.7)
        light = cv2.resize(light, (size, size)) + rng.normal(0, noise, (size, size))
        frames.append(light.clip(0, 255).astype(np.uint8))
    return frames


@pytest.fixture(scope="module")
def real_cine(shared_data):
    return list(pydicom.dcmread(shared_data / "dicom" / "cine_96_frames.dcm").pixel_array)


def test_select_key_frames_handles_zero_or_one_frame():
    assert select_key_frames([]) == []
    assert select_key_frames([np.zeros((5, 9), np.uint8)]) == [0]


def test_select_key_frames_returns_separated_filled_frames_of_a_real_cine(real_cine):
    indices = select_key_frames(real_cine)
    assert len(indices) == 3
    assert min(indices) >= 36
    assert all(later - earlier >= 4 for earlier, later in combinations(indices, 2))
    assert max(select_key_frames(real_cine[::-1])) < 96 - 36
    assert len(select_key_frames(real_cine[:16])) == 1


@pytest.mark.parametrize("options", [{}, {"pan_px": 3}, {"noise": 12}, {"size": 300}])
def test_select_key_frames_returns_only_filled_frames(options):
    indices = select_key_frames(draw_cine(**options))
    assert len(indices) > 1
    assert set(indices) <= set(FILLED_RANGE)


def test_select_key_frames_skips_unstable_exposure_and_artifacts():
    frames = draw_cine()
    frames[:4] = [frames[0] * 0, frames[1] // 12, frames[2] // 4, frames[3] | 0xF0]
    frames[6][:, ::12] = 0
    assert set(select_key_frames(frames)) <= set(FILLED_RANGE)


def test_select_key_frames_prefers_sharp_frames():
    sharp = {18, 23}
    assert set(select_key_frames(draw_cine(blurred=set(range(40)) - sharp), max_count=2)) <= sharp


def test_select_key_frames_skips_near_duplicates():
    frames = draw_cine()
    assert len(select_key_frames(frames[:8] + [frames[20]] * 30)) == 1


@pytest.mark.parametrize("frames", [draw_cine(contrast=False), [np.zeros((3, 700), np.uint8)] * 2])
def test_select_key_frames_returns_one_frame_without_contrast(frames):
    assert len(select_key_frames(frames)) == 1


def test_find_filled_range_excludes_wash_in_and_wash_out():
    frames = draw_cine()
    filled = find_filled_range(frames)
    assert filled.start in range(12, 18)
    assert filled.stop in range(27, 32)
    assert set(select_key_frames(frames)) <= set(filled)


def test_find_filled_range_keeps_a_cine_that_is_filled_throughout():
    assert find_filled_range(draw_cine()[17:27]) == range(10)


def test_find_filled_range_starts_when_a_real_artery_is_nearly_full(real_cine):
    filled = find_filled_range(real_cine)
    assert filled.start in range(31, 38)
    assert filled.stop == len(real_cine)
