import cv2
import numpy as np
import pydicom
import pytest

from learners.angiography.measurement.catheter import measure_catheter_width
from learners.angiography.phantom.tube import Tube, sample_smooth_wave

LENGTH_PX = 300


def draw_tube(width_px, size_px=512, start_xy=(180, 0), tortuosity_rad=0.0, seed=0):
    """Return a frame with a round tube that runs downwards from `start_xy`."""
    rng = np.random.default_rng(seed)
    headings = np.linspace(1.4, 1.9, LENGTH_PX)
    headings += tortuosity_rad * sample_smooth_wave(rng, LENGTH_PX, 40)
    tube = Tube.from_headings(np.array(start_xy, float), headings, np.full(LENGTH_PX, width_px))
    path_lengths = np.zeros(size_px**2, np.float32)
    pixels, lengths = tube.project(size_px)
    path_lengths[pixels] = lengths
    transmission = np.exp(-0.4 * path_lengths / width_px).reshape(size_px, size_px)
    intensity = 150 * cv2.GaussianBlur(transmission, (0, 0), size_px / 512)
    return (intensity + rng.normal(0, 3, intensity.shape)).astype(np.uint8)


@pytest.mark.parametrize(("width_px", "size_px"), [(6, 512), (8, 512), (12, 512), (16, 1024)])
def test_measure_catheter_width_is_in_frame_pixels(width_px, size_px):
    measured_px = measure_catheter_width([draw_tube(width_px, size_px)])
    assert measured_px == pytest.approx(width_px, rel=0.07)


def test_measure_catheter_width_returns_none_without_a_catheter():
    assert measure_catheter_width([]) is None
    for frame in (
        np.zeros((512, 512), np.uint8),
        np.full((8, 8), 128, np.uint8),
        np.random.default_rng(0).normal(128, 12, (512, 512)).astype(np.uint8),
        draw_tube(8, start_xy=(180, 120)),
        draw_tube(8, tortuosity_rad=0.4),
        draw_tube(24),
    ):
        assert measure_catheter_width([frame]) is None


def test_measure_catheter_width_needs_most_frames_to_agree():
    thin, thick = draw_tube(7), draw_tube(12)
    assert measure_catheter_width([thin, thick, thin]) == pytest.approx(7, rel=0.07)
    assert measure_catheter_width([thin, thick]) is None


def test_measure_catheter_width_is_the_same_on_both_halves_of_a_real_cine(shared_data):
    frames = pydicom.dcmread(shared_data / "dicom" / "cine_96_frames.dcm").pixel_array
    first, second = measure_catheter_width(frames[:48]), measure_catheter_width(frames[48:])
    assert 5 < first < 8
    assert second == pytest.approx(first, rel=0.1)
