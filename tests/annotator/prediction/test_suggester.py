import cv2
import numpy as np
import pytest

from annotator.prediction import Suggester
from annotator.prediction.files import FilePredictor
from learners.errors import UserError
from learners.registry import STARTER
from learners.tasks import Task
from tests.support.factories import get_phantom


@pytest.fixture(scope="module")
def suggester():
    return Suggester(STARTER, Task.STENOSIS)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.uint8, 1), (np.uint16, 4), (np.uint16, 257), (np.float32, 1 / 255)]
)
def test_suggest_gives_the_same_regions_for_an_array_as_for_its_file(
    suggester, tmp_path, dtype, scale
):
    array = (get_phantom(1).image.astype(np.float64) * scale).astype(dtype)
    path = tmp_path / "frame.tiff"
    cv2.imwrite(path, array)
    [predicted] = FilePredictor(suggester).predict_files([path])
    [regions] = suggester.suggest([array])
    assert regions
    assert regions == predicted.frame.labels[Task.STENOSIS]


def test_suggest_rejects_a_stack_of_frames_as_one_image(suggester):
    with pytest.raises(UserError, match=r"shape \(2, 64, 64\) has 2"):
        suggester.suggest([np.zeros((2, 64, 64), np.uint8)])
