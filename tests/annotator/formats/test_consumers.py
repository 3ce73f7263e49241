"""Exports, loaded by the libraries that users give them to."""

from importlib import import_module

import cv2
import numpy as np
import pytest
from scipy import ndimage
from torchvision.datasets import VOCDetection

from annotator.formats.registry import export
from annotator.imaging.records import Split
from learners.regions import Region
from learners.shapes import Box, Mask
from learners.tasks import Task


@pytest.fixture
def load_with_ultralytics(monkeypatch):
    # Our module sets the variables that keep Ultralytics offline. The font would be downloaded.
    import_module("learners.angiography.yolo.network")
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda _: None)

    def load(directory, task):
        data = utils.check_det_dataset(str(directory / "data.yaml"), autodownload=False)
        settings = get_cfg(overrides={"mask_ratio": 1, "overlap_mask": False})
        return YOLODataset(
            data["train"], data=data, task=task, imgsz=100, augment=False, hyp=settings
        )

    return load


def test_yolo_export_keeps_mask_components_separate_in_ultralytics(
    make_frame, tmp_path, load_with_ultralytics
):
    pixels = np.zeros((80, 100), np.uint8)
    cv2.circle(pixels, (25, 25), 15, 1, thickness=4)
    cv2.line(pixels, (60, 70), (95, 50), 1, thickness=3)
    vessel = Region("vessel", Mask.from_array(pixels > 0))
    export([make_frame("a.png", vessel, task=Task.VESSELS)], Task.VESSELS, "yolo", tmp_path)
    masks = load_with_ultralytics(tmp_path, "segment")[0]["masks"].numpy()
    actual = masks.any(axis=0)[10:90]  # Without the letterbox's padding.
    assert len(masks) == 2
    assert actual[pixels > 0].all()
    # Its rasterizer includes the pixels under the outline, which adds at most one.
    assert ndimage.distance_transform_edt(pixels == 0)[actual].max() < 2


def test_yolo_export_loads_boxes_and_negatives_in_ultralytics(
    make_frame, tmp_path, load_with_ultralytics
):
    frames = [
        make_frame("a.png", Region("stenosis", Box(10, 20, 30, 60)), split=Split.TRAIN),
        make_frame("b.png", split=Split.TRAIN),
        make_frame("c.png", split=Split.VALIDATION),
    ]
    export(frames, Task.STENOSIS, "yolo", tmp_path)
    positive, negative = load_with_ultralytics(tmp_path, "detect").labels
    assert positive["bboxes"] == pytest.approx(np.array([[0.2, 0.5, 0.2, 0.5]]))
    assert len(negative["bboxes"]) == 0


def test_voc_export_loads_in_torchvision(make_frame, tmp_path):
    regions = Region("stenosis", Box(0, 19.6, 30.2, 80)), Region("stenosis", Box(5.1, 5, 5.3, 6))
    frames = [
        make_frame("a.png", *regions, split=Split.TRAIN),
        make_frame("b.png", split=Split.VALIDATION),
    ]
    export(frames, Task.STENOSIS, "voc", tmp_path)
    (image, target), (_, negative) = VOCDetection(tmp_path, image_set="trainval")
    corners = [
        list(map(int, dataset["bndbox"].values())) for dataset in target["annotation"]["object"]
    ]
    assert corners == [[1, 21, 30, 80], [5, 6, 5, 6]]
    assert np.asarray(image)[..., 0] == pytest.approx(frames[0].load().astype(int), abs=2)
    assert negative["annotation"]["object"] == []
    assert len(VOCDetection(tmp_path, image_set="val")) == 1
