import numpy as np
import pytest

from annotator.imaging.cine_storage import read_cine, write_cine
from annotator.imaging.lazy_frames import LazyFrames
from learners.errors import UserError


@pytest.mark.parametrize("size_hw", [(1, 1), (33, 70)])
def test_read_cine_returns_any_written_frame_exactly(tmp_path, size_hw):
    frames = list(np.random.default_rng(0).integers(0, 256, (6, *size_hw), np.uint8))
    write_cine(frames, tmp_path / "cine")
    stored_frames = read_cine(tmp_path / "cine")
    assert len(stored_frames) == 6
    for index in (4, 0, -1, slice(1, 3)):
        assert np.array_equal(stored_frames[index], frames[index])


def test_write_cine_leaves_no_file_after_a_failure(tmp_path, ramp_image):
    with pytest.raises(UserError):
        write_cine(LazyFrames(lambda: 3, lambda index: [ramp_image][index]), tmp_path / "cine")
    assert not list(tmp_path.iterdir())
