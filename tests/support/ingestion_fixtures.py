"""Fixtures that write input files for `add`, and read back what it stored."""

import json
from pathlib import Path

import cv2
import pytest
from sqlalchemy import select

from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from tests.support.factories import draw_texture, fetch_rows


@pytest.fixture
def write_images(tmp_path):
    """Write an image for each relative path. The same seed gives the same pixels."""

    def write(directory, names, first_seed=0):
        for seed, name in enumerate(names, first_seed):
            path = tmp_path / directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(cv2.imencode(".png", draw_texture(seed))[1].tobytes())

    return write


@pytest.fixture
def write_coco(tmp_path, write_images):
    """Write a COCO set with one square on each image, whose left edge is `left`."""

    def write(directory, names, first_seed=0, left=5, file_name="labels.json"):
        write_images(Path(directory, "images"), names, first_seed)
        square = [left, 5, left + 15, 5, left + 15, 20, left, 20]
        document = {
            "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
            "annotations": [
                {"id": index, "image_id": index, "category_id": 1, "segmentation": [square]}
                for index in range(len(names))
            ],
            "categories": [{"id": 1, "name": "stenosis"}],
        }
        (tmp_path / directory / file_name).write_text(json.dumps(document))

    return write


@pytest.fixture
def list_frames(tmp_path):
    return lambda: fetch_rows(
        WorkspaceContext(tmp_path / "workspace"), select(Frame).order_by(Frame.id)
    )


@pytest.fixture
def export_frames(run, tmp_path_factory):
    """Export as COCO, and return each image's record with its `split` and box `lefts`."""

    def export():
        directory = tmp_path_factory.mktemp("export")
        assert run("export", "--out", directory)[0] == 0
        records = []
        for path in sorted(directory.glob("*/annotations/*.json")):
            document = json.loads(path.read_text())
            for image in document["images"]:
                boxes = [a["bbox"] for a in document["annotations"] if a["image_id"] == image["id"]]
                records.append(image | {"split": path.stem, "lefts": [box[0] for box in boxes]})
        return records

    return export
