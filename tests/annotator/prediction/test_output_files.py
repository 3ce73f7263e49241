import json
from pathlib import Path

import cv2
import pytest

from tests.support.factories import get_phantom


@pytest.fixture
def predict(run):
    cv2.imwrite("lesion.png", get_phantom(1).image)
    return lambda name: run("predict", "lesion.png", "--out", name)


def assert_refused(predict, path):
    content = path.read_bytes()
    code, _, errors = predict(path)
    assert (code, path.read_bytes()) == (1, content)
    assert f"{path} exists and is not an earlier prediction" in " ".join(errors.split())


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
def test_predict_replaces_an_empty_file_and_an_earlier_prediction(predict, name):
    Path(name).touch()
    assert [predict(name)[0], predict(name)[0]] == [0, 0]
    assert "lesion.png" in Path(name).read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.json", b'{"images": [{"id": 1}], "annotations": [], "categories": []}'),
        ("out.json", b"[1, 2]"),
        ("out.json", b"\xff\xfe not JSON"),
        ("out.csv", b"patient,age\n1,70\n"),
        ("out.csv", b"patient,age\n"),
    ],
)
def test_predict_keeps_another_file(predict, name, content):
    Path(name).write_bytes(content)
    assert_refused(predict, Path(name))


@pytest.mark.parametrize(("table", "key"), [("images", "model_labelled"), ("annotations", "score")])
def test_predict_keeps_a_coco_file_with_a_persons_labels(predict, table, key):
    predict(path := Path("out.json"))
    document = json.loads(path.read_text())
    del document[table][0][key]
    path.write_text(json.dumps(document))
    assert_refused(predict, path)


def test_predict_keeps_a_table_with_a_persons_labels(predict):
    predict(path := Path("out.csv"))
    path.write_text(path.read_text().replace(",model,", ",person,", 1))
    assert_refused(predict, path)
