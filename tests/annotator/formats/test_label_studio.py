import json

import pytest

from annotator.formats.registry import export
from backend.label_config.controls import LabelControl
from backend.label_config.rendering import render_label_config
from backend.results.serializer import serialize_regions
from learners.regions import Grade, Region
from learners.shapes import Box
from learners.tasks import Task

REGION = Region("stenosis", Box(25, 20, 75, 60))
RESULT = serialize_regions({"a": REGION}, (80, 100))


@pytest.fixture
def import_tasks(write_file, find_datasets, tmp_path):
    """Import an export in which task 1 has a valid annotation and task 2 has `fields`."""

    def import_export(**fields):
        write_file("a.png")
        write_file("b b.png")
        baseline = {
            "data": {"image": "/data/upload/1/0f3a9c21-a.png"},
            "annotations": [{"result": RESULT}],
        }
        write_file(
            "export.json",
            [baseline, {"data": {"x": "/data/local-files/?d=in/b%20b.png"}, **fields}],
        )
        (dataset,) = find_datasets(tmp_path)
        assert dataset.frames[0].labels == {Task.STENOSIS: (REGION,)}
        return dataset

    return import_export


@pytest.mark.parametrize("annotations", [[], [{"result": RESULT, "was_cancelled": True}]])
def test_find_leaves_a_skipped_or_unannotated_task_unlabelled(import_tasks, tmp_path, annotations):
    dataset = import_tasks(annotations=annotations, predictions=[17])
    assert (len(dataset.frames), dataset.errors) == (1, [])
    assert tmp_path / "b b.png" not in dataset.files


@pytest.mark.parametrize(
    "fields",
    [
        {"predictions": [{"result": RESULT}]},
        {"annotations": [{"result": [{**RESULT[0], "score": 0.9}], "lead_time": None}]},
        {"annotations": [{"result": RESULT, "parent_prediction": 4, "lead_time": None}]},
    ],
)
def test_find_marks_unreviewed_predictions_model_labelled(import_tasks, fields):
    assert [frame.model_labelled for frame in import_tasks(**fields).frames] == [False, True]


def test_find_selects_the_ground_truth_then_the_newest_annotation(import_tasks):
    old, new = {"result": RESULT, "updated_at": "2026-01"}, {"result": [], "updated_at": "2026-02"}
    assert import_tasks(annotations=[new, old]).frames[1].labels == {Task.STENOSIS: ()}
    truth = {**old, "ground_truth": True}
    assert import_tasks(annotations=[new, truth]).frames[1].labels == {Task.STENOSIS: (REGION,)}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"type": "ellipselabels", "value": {}}, "not a polygon, rectangle or brush"),
        ({"type": "polygonlabels", "value": {"points": [[1, 1], [2, 2]]}}, "3 points"),
        ({"type": "choices", "value": {"choices": ["Unreadable"]}}, "choice 'Unreadable'"),
        ({"type": "choices", "value": {"choices": ["Blurred"]}}, "choice 'Blurred'"),
        ({"type": "choices", "value": {"choices": ["Stenosis"]}}, "no stenosis is outlined"),
        ({"type": "textarea", "value": {"text": ["see LAD"]}}, "nothing is outlined"),
        ({"type": "keypoint", "from_name": "prompt_point", "value": {"x": 9, "y": 9}}, "click"),
    ],
)
def test_find_withholds_the_frame_of_an_invalid_result(import_tasks, tmp_path, item, cause):
    dataset = import_tasks(annotations=[{"result": [item]}])
    assert (len(dataset.frames), tmp_path / "b b.png" in dataset.files) == (1, True)
    assert str(dataset.errors[0]).startswith("export.json: entry 2: ")
    assert cause in dataset.errors[0].cause


@pytest.fixture
def import_two_images(write_file, find_datasets, tmp_path):
    """Import one task whose data refers to a.png and b.png."""

    def import_task(data, *items):
        write_file("a.png")
        write_file("b.png")
        write_file("export.json", [{"data": data, "annotations": [{"result": list(items)}]}])
        (dataset,) = find_datasets(tmp_path)
        return dataset

    return import_task


def get_labels(dataset):
    return {frame.name: frame.labels[Task.STENOSIS] for frame in dataset.frames}


@pytest.mark.parametrize(
    ("data", "target"),
    [
        ({"left": "a.png", "right": "b.png"}, {"to_name": "right"}),
        ({"images": ["a.png", "b.png"]}, {"item_index": 1}),
    ],
)
def test_find_assigns_a_region_to_its_target_image(import_two_images, tmp_path, data, target):
    dataset = import_two_images(data, {**RESULT[0], **target})
    assert (get_labels(dataset), dataset.errors) == ({"b.png": (REGION,)}, [])
    assert tmp_path / "a.png" not in dataset.files


def test_find_requires_the_config_if_tag_names_differ_from_data_keys(import_two_images, tmp_path):
    other_region = Region("stenosis", Box(50, 40, 75, 60))
    items = [
        {**RESULT[0], "to_name": "second"},
        {**serialize_regions({"b": other_region}, (80, 100))[0], "to_name": "first"},
    ]
    dataset = import_two_images({"lao": "a.png", "rao": "b.png"}, *items)
    assert dataset.frames == []
    assert "label_config.xml" in dataset.errors[0].cause
    (tmp_path / "label_config.xml").write_text(
        '<View><Image name="first" value="$lao"/><Image name="second" value="$rao"/></View>'
    )
    dataset = import_two_images({"lao": "a.png", "rao": "b.png"}, *items)
    assert get_labels(dataset) == {"a.png": (other_region,), "b.png": (REGION,)}


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize(
    ("items", "expected"),
    [(RESULT, {"a.png": (REGION,)}), ([{**RESULT[0], "item_index": 1}], {"b.png": (REGION,)})],
)
def test_find_labels_only_the_marked_frames_of_a_managed_cine(
    import_two_images, tmp_path, has_config, items, expected
):
    if has_config:
        (tmp_path / "label_config.xml").write_text(render_label_config(Task.STENOSIS))
    data = {"image": "a.png", "images": ["a.png", "b.png", "c.png"], "frame_numbers": [2, 3, 1]}
    dataset = import_two_images(data, *items)
    assert (get_labels(dataset), dataset.errors) == (expected, [])


def test_find_makes_only_the_opening_frame_of_an_empty_cine_a_negative(import_tasks, write_file):
    write_file("c.png")
    data = {"image": "b b.png", "images": ["b b.png", "c.png"], "frame_numbers": [2, 1]}
    superseded = {"result": [{**RESULT[0], "item_index": 1}], "updated_at": "2026-01"}
    annotations = [superseded, {"result": [], "updated_at": "2026-02"}]
    dataset = import_tasks(data=data, annotations=annotations)
    assert get_labels(dataset) == {"a.png": (REGION,), "b b.png": ()}


def test_find_treats_a_url_and_its_file_name_as_one_image(import_two_images):
    data = {"url": "/data/upload/1/0f3a9c21-a.png", "file": "a.png"}
    assert get_labels(import_two_images(data, *RESULT)) == {"a.png": (REGION,)}


def test_write_config_declares_the_controls_of_the_results(make_frame, tmp_path):
    mild_polygon = Region("stenosis", Box(5, 5, 9, 9).to_polygon(), grade=Grade.P20_50)
    export([make_frame("a.png", REGION, mild_polygon)], Task.STENOSIS, "label-studio", tmp_path)
    config = (tmp_path / "label_config.xml").read_text()
    [task] = json.loads((tmp_path / "tasks.json").read_text())
    control_names = {item["from_name"] for item in task["annotations"][0]["result"]}
    assert control_names == {"box", "polygon", "grade"}
    assert all(f'name="{name}"' in config for name in control_names)
    assert LabelControl.from_config(config, Task.STENOSIS).data_key in task["data"]
