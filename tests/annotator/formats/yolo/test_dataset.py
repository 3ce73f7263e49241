import pytest
import yaml

from annotator.formats.registry import export
from annotator.imaging.records import Split
from learners.regions import Region
from learners.shapes import Box, Polygon
from learners.tasks import Task

ROW = "0 0.5 0.5 0.5 0.5"
EXPECTED_LABELS = {Task.STENOSIS: (Region("stenosis", Box(25, 20, 75, 60)),)}


@pytest.mark.parametrize(
    ("image", "label_file", "names", "text"),
    [
        (
            "images/val/a.png",
            "labels/val/a.txt",
            "data.yaml",
            "nc: 2\rnames: {0: Stenosis, 1: vessel}",
        ),
        ("valid/images/a.jpg", "valid/labels/a.txt", "set.yml", "\ufeffnames: [stenosis]"),
        ("val/a.png", "val/a.txt", "val/classes.txt", "stenosis\r\n\r\n"),
    ],
)
def test_find_supports_common_layouts(
    write_file, find_datasets, tmp_path, image, label_file, names, text
):
    write_file(image)
    write_file(label_file, ROW)
    write_file(names, text)
    (dataset,) = find_datasets(tmp_path)
    assert [(frame.labels, frame.split) for frame in dataset.frames] == [
        (EXPECTED_LABELS, Split.VALIDATION)
    ]


@pytest.mark.parametrize(
    "text", [f"\ufeff{ROW}\r\n\r\n", "0\t.5\t.5\t.5\t5e-1", "0,0.5,0.5,0.5,0.5", f"# mine\n{ROW}"]
)
def test_find_accepts_separator_and_encoding_variants(write_file, find_datasets, text):
    write_file("images/a.png")
    write_file("labels/a.txt", text)
    (dataset,) = find_datasets(write_file("data.yaml", "names: [stenosis]"))
    assert [frame.labels for frame in dataset.frames] == [EXPECTED_LABELS]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3 0.5 0.5 0.1 0.1", "class 3 is not among the 2 named classes"),
        ("1 0.5 0.5 0.1 0.1", "label 'stent'"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 50 40 10 10", "fractions"),
        ("0 0,5 0,5 0,1 0,1", "'0,5' is not a number"),
        ("0 0.5 nan 0.1 0.1", "'nan' is not a number"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1", "one number too many or too few"),
    ],
)
def test_find_reports_an_invalid_row_and_withholds_its_frame(
    write_file, find_datasets, tmp_path, row, cause
):
    image = write_file("images/a.png")
    write_file("labels/a.txt", f"{ROW}\n{row}")
    write_file("data.yaml", "names: [stenosis, stent]")
    (dataset,) = find_datasets(tmp_path)
    assert str(dataset.errors[0]).startswith("a.txt: line 2: ")
    assert cause in dataset.errors[0].cause
    assert (dataset.frames, image in dataset.files) == ([], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nc: 1", "no class names"),
        ("names: [stenosis", "not valid YAML"),
        ("names: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("names: stenosis", "must be a list"),
    ],
)
def test_find_reports_missing_or_invalid_class_names(
    write_file, find_datasets, tmp_path, text, cause
):
    image = write_file("images/a.png")
    write_file("labels/a.txt", ROW)
    write_file("data.yaml", text)
    (dataset,) = find_datasets(tmp_path)
    assert cause in dataset.errors[0].cause
    assert (dataset.frames, image in dataset.files) == ([], True)


def test_find_marks_rows_with_a_confidence_model_labelled(write_file, find_datasets, tmp_path):
    write_file("images/a.png")
    write_file("labels/a.txt", f"{ROW} 0.8")
    write_file("classes.txt", "stenosis")
    write_file("images/b.png")
    write_file("labels/b.txt", "")
    (dataset,) = find_datasets(tmp_path)
    assert [frame.model_labelled for frame in dataset.frames] == [True, True]


def test_find_reads_an_empty_file_as_negative_and_a_missing_one_as_unlabelled(
    write_file, find_datasets, tmp_path
):
    write_file("images/a.png")
    write_file("labels/a.txt", "")
    write_file("classes.txt", "stenosis")
    unlabelled_image = write_file("images/b.png")
    write_file("images/c.png")
    write_file("labels/c.txt", ROW)
    (dataset,) = find_datasets(tmp_path)
    assert [(frame.name, frame.labels) for frame in dataset.frames] == [
        ("a.png", {Task.STENOSIS: ()}),
        ("c.png", EXPECTED_LABELS),
    ]
    assert unlabelled_image not in dataset.files


def test_write_uses_one_row_type_and_clips_to_the_image(make_frame, tmp_path):
    out_of_bounds = Region("stenosis", Polygon.from_points([-10, 10, 30, 10, 30, 50]))
    frames = [
        make_frame("a.png", *EXPECTED_LABELS[Task.STENOSIS], split=Split.TRAIN),
        make_frame("b.png", out_of_bounds, split=Split.VALIDATION),
    ]
    export(frames, Task.STENOSIS, "yolo", tmp_path)
    rows = [file.read_text().split() for file in tmp_path.glob("labels/*/*.txt")]
    assert [len(row) for row in rows] == [9, 9]
    assert all(0 <= float(number) <= 1 for row in rows for number in row)
    assert yaml.safe_load((tmp_path / "data.yaml").read_text()) == {
        "train": ["images/train"],
        "val": ["images/val"],
        "names": {0: "stenosis"},
    }


def test_find_returns_one_dataset_for_each_label_directory(write_file, find_datasets, tmp_path):
    write_file("images/a.png")
    write_file("classes.txt", "stenosis")
    write_file("first/a.txt", ROW)
    write_file("second/a.txt", f"{ROW}\n0 0.1 0.1 0.1 0.1")
    assert [
        (dataset.source.name, len(dataset.frames[0].labels[Task.STENOSIS]))
        for dataset in find_datasets(tmp_path)
    ] == [
        ("first", 1),
        ("second", 2),
    ]


def test_find_strips_the_label_studio_upload_prefix(write_file, find_datasets, tmp_path):
    write_file("export/notes.json", {"info": {"contributor": "Label Studio"}})
    write_file("export/classes.txt", "stenosis")
    write_file("export/labels/0a1b2c3d-a.txt", ROW)
    image = write_file("originals/a.png")
    (dataset,) = find_datasets(tmp_path)
    assert [(frame.file, frame.labels) for frame in dataset.frames] == [(image, EXPECTED_LABELS)]
