import av
import cv2
import numpy as np
import pytest
from skimage import data

from annotator.imaging.discovery.scan import COLOUR_PHOTOGRAPH, scan_files
from annotator.ingestion.add import add_paths
from tests.support.factories import get_phantom


def write_file(path, pixels):
    if path.suffix != ".mp4":
        cv2.imwrite(path, pixels)
        return path
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 15, width=pixels.shape[1], height=pixels.shape[0])
        for frame in [av.VideoFrame.from_ndarray(pixels, format="bgr24")] * 2 + [None]:
            video.mux(stream.encode(frame))
    return path


def draw_colour_angiogram(tint):
    pixels = np.clip(get_phantom(0).image[..., None] * np.array(tint), 0, 255).astype(np.uint8)
    cv2.rectangle(pixels, (0, 0), (512, 50), (200, 80, 0), cv2.FILLED)
    return cv2.circle(pixels, (250, 250), 40, (0, 0, 255), 4)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".mp4"])
@pytest.mark.parametrize("load_photograph", [data.astronaut, data.coffee])
def test_scan_skips_a_colour_photograph_unless_any_modality(tmp_path, suffix, load_photograph):
    path = write_file(tmp_path / f"holiday{suffix}", load_photograph())
    assert list(scan_files([path])) == [COLOUR_PHOTOGRAPH]
    [series] = scan_files([path], any_modality=True)
    assert series.frames[0].shape == load_photograph().shape[:2]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".mp4"])
@pytest.mark.parametrize("tint", [(1, 1, 1), (1.15, 1, 0.85), (0.7, 0.9, 1.07)])
def test_scan_reads_a_tinted_angiogram_with_coloured_marks(tmp_path, suffix, tint):
    [series] = scan_files([write_file(tmp_path / f"run{suffix}", draw_colour_angiogram(tint))])
    assert series.frames[0].shape == (512, 512)


def test_add_paths_reports_a_skipped_photograph(workspace, tmp_path):
    paths = [
        write_file(tmp_path / "run.jpg", get_phantom(0).image),
        write_file(tmp_path / "holiday.jpg", data.coffee()),
    ]
    result = add_paths(workspace, paths)
    assert result.counts.new_frames == 1
    assert "Skipped: colour photograph or video (1)" in result.notes
