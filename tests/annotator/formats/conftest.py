import json

import cv2
import numpy as np
import pytest

from annotator.formats.registry import find_data_sets
from annotator.imaging.records import LabelledFrame
from learners.tasks import Task

SIZE_HW = (80, 100)
PIXELS = np.random.default_rng(0).integers(60, 200, SIZE_HW, dtype=np.uint8)


@pytest.fixture(scope="session")
def make_frame():
    """Return a factory of 100 x 80 frames whose `regions` are the labels for `task`."""

    def build_frame(name, *regions, task=Task.STENOSIS, **fields):
        return LabelledFrame(name, SIZE_HW, lambda: PIXELS, {task: regions}, **fields)

    return build_frame


@pytest.fixture(scope="session")
def find_datasets():
    """Return `find_data_sets` for paths that may be directories."""

    def find_under(*paths):
        entries = [entry for path in paths for entry in sorted([path, *path.rglob("*")])]
        return find_data_sets([entry for entry in entries if entry.is_file()])

    return find_under


@pytest.fixture
def write_file(tmp_path):
    """Return a writer of text, bytes, pixels (the default) or JSON to a file under `tmp_path`."""

    def write(name, content=PIXELS):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            assert cv2.imwrite(str(path), content)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            path.write_bytes(text.encode())
        return path

    return write
