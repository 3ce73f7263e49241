from pathlib import Path

import cv2

from annotator.imaging.records import LabelledFrame
from annotator.prediction import Suggester
from annotator.prediction.files import FilePredictor
from annotator.prediction.labelled_frames import predict_labelled_frames
from annotator.prediction.series import predict_sequence
from learners.protocol import ignore_progress
from learners.registry import STARTER
from learners.tasks import Task
from tests.support.cines import draw_moving_phantom
from tests.support.factories import get_phantom
from tests.support.text import draw_text


def test_predict_labelled_frames_links_a_sequence_in_any_order():
    model, still = Suggester(STARTER, Task.STENOSIS), get_phantom(2).image
    images = draw_moving_phantom(1, 12)[:5]
    frames = [
        LabelledFrame("x", image.shape, image.copy, {}, file=Path(f"{number}.png"))
        for number, image in enumerate([*images, still], 8)
    ]
    single, *linked = predict_labelled_frames(model, frames[::-1], ignore_progress)
    assert [single] == model.predict_unmeasured([still])
    assert [each.regions for each in reversed(linked)] == predict_sequence(model, images)
    assert all(each.regions for each in linked)


def test_predict_labelled_frames_blanks_text_as_predict_does(tmp_path):
    model = Suggester(STARTER, Task.STENOSIS)
    image, _ = draw_text(get_phantom(1, lesions=1).image)
    cv2.imwrite(path := tmp_path / "1.png", image)
    [predicted] = FilePredictor(model).predict_files([path])
    frame = LabelledFrame(path.name, image.shape, image.copy, {}, file=path)
    [suggestion] = predict_labelled_frames(model, [frame], ignore_progress)
    expected = [(each.shape, each.score) for each in predicted.frame.labels[Task.STENOSIS]]
    assert expected
    assert [(each.shape, each.score) for each in suggestion.regions] == expected
