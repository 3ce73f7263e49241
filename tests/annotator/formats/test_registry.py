import json
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from annotator.formats.base.manifest import MANIFEST_FILE_NAME
from annotator.formats.registry import EXPORT_FORMATS, export, find_data_sets
from annotator.imaging.records import Acquisition, Split
from learners.errors import UserError
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box, Mask, Polygon
from learners.tasks import Task

ROUND_TRIP_FORMATS = ("coco", "yolo", "voc", "cadica", "masks", "label-studio")
BOX = Region("stenosis", Box(10, 20, 30, 45))


def make_random_shape(shape_type, rng, left):
    """Return a shape within 30 columns of `left`. A mask has a hole and two components."""
    x, y = left + rng.uniform(14, 16), rng.uniform(15, 40)
    if shape_type is Box:
        return Box(*np.round([*((x, y) - rng.uniform(3, 13, 2)), x + 5, y + 5]).tolist())
    if shape_type is Polygon:
        angles = np.linspace(0, 2 * np.pi, 9)[:-1]
        return Polygon.from_points(
            (x, y) + rng.uniform(6, 13, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]
        )
    pixels = np.zeros((80, 100), np.uint8)
    cv2.circle(pixels, (int(x), int(y)), int(rng.integers(6, 11)), 1, thickness=3)
    cv2.circle(pixels, (int(x), 70), 4, 1, thickness=-1)
    return Mask.from_array(pixels > 0)


def make_random_frames(make_frame, seed, shape_types):
    rng = np.random.default_rng(seed)
    return [
        make_frame(
            f"{number}.png",
            *(
                Region(
                    "stenosis",
                    make_random_shape(shape_types[rng.integers(len(shape_types))], rng, left),
                )
                for left in (0, 33, 66)[:number]
            ),
            split=[*Split, None][rng.integers(4)],
        )
        for number in range(4)
    ]


def import_frames(find_datasets, directory):
    datasets = find_datasets(directory)
    assert [error for dataset in datasets for error in dataset.errors] == []
    images = {path for path in directory.rglob("*") if path.suffix in (".png", ".jpg")}
    assert images <= {file for dataset in datasets for file in dataset.files}
    return sorted(
        (frame for dataset in datasets for frame in dataset.frames), key=lambda frame: frame.name
    )


def remove_exact_regions(directory):
    manifest = json.loads((directory / MANIFEST_FILE_NAME).read_text())
    for entry in manifest["frames"].values():
        entry.update(digest=None, regions=[])
    (directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest))


@pytest.mark.parametrize("format_name", ROUND_TRIP_FORMATS)
@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_round_trip_preserves_regions_splits_and_negatives(
    make_frame, find_datasets, format_name, seed
):
    frames = make_random_frames(make_frame, seed, (Box, Polygon, Mask))
    with tempfile.TemporaryDirectory() as directory:
        export(frames, Task.STENOSIS, format_name, Path(directory))
        imported_frames = import_frames(find_datasets, Path(directory))
        assert np.array_equal(imported_frames[0].load(), frames[0].load())
    assert [(frame.name, frame.split, frame.labels) for frame in imported_frames] == [
        (frame.name, frame.split, frame.labels) for frame in frames
    ]


@pytest.mark.parametrize("format_name", ROUND_TRIP_FORMATS)
@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_round_trip_without_exact_regions_preserves_area_within_2_percent(
    make_frame, find_datasets, format_name, seed
):
    shape_types = {"voc": (Box,), "cadica": (Box,), "masks": (Mask,)}.get(
        format_name, (Box, Polygon, Mask)
    )
    frames = make_random_frames(make_frame, seed, shape_types)
    with tempfile.TemporaryDirectory() as directory:
        export(frames, Task.STENOSIS, format_name, Path(directory))
        remove_exact_regions(Path(directory))
        imported_frames = import_frames(find_datasets, Path(directory))
    for before, after in zip(frames, imported_frames, strict=True):
        expected = [region.shape.geometry() for region in before.labels[Task.STENOSIS]]
        actual = [region.shape.geometry() for region in after.labels[Task.STENOSIS]]
        part_count = sum(shapely.get_num_geometries(expected))
        assert len(actual) == (part_count if format_name in ("masks", "yolo") else len(expected))
        for shape in expected:
            overlap_area = sum(shape.intersection(other).area for other in actual)
            assert overlap_area == pytest.approx(shape.area, 0.02)
        assert sum(shapely.area(actual)) == pytest.approx(sum(shapely.area(expected)), 0.02)


@pytest.mark.parametrize("format_name", ROUND_TRIP_FORMATS)
def test_round_trip_preserves_findings_and_provenance(
    make_frame, find_datasets, tmp_path, format_name
):
    graded = Region("stenosis", BOX.shape, None, Grade.P70_90, Measurement(2, 8, 20), "9a")
    reader_values = {"reader_percent": 35, "is_stent": True, "attributes": {"calcium": "=1"}}
    mild = Region("stenosis", Box(50, 5, 60, 15), grade=Grade.P20_50, **reader_values)
    provenance = {"patient": "a1", "series": "b2", "attribution": "Ünal | 2020"}
    provenance |= {"study": "c3", "site": "north", "view": "LAO"}
    frames = [
        make_frame("a.png", graded, mild, acquisition=Acquisition(-30, 20, 15, 0.2), **provenance),
        make_frame("b.png", model_labelled=True, **provenance),
        make_frame("c.png", replace(BOX, score=0.75)),
    ]
    export(frames, Task.STENOSIS, format_name, tmp_path)
    frames[2] = replace(frames[2], model_labelled=True)
    imported_frames = import_frames(find_datasets, tmp_path)
    assert [replace(frame, load=None, file=None) for frame in imported_frames] == [
        replace(frame, load=None) for frame in frames
    ]
    data_card = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "by a person: 1" in data_card
    assert "Frames with no patient: 1 of 3." in data_card
    assert "no person has checked: 2" in data_card
    assert r"| Ünal \| 2020 | 2 |" in data_card


@pytest.mark.parametrize("format_name", [name for name in ROUND_TRIP_FORMATS if name != "cadica"])
@pytest.mark.parametrize("task", [task for task in Task if not task.spec.labels_slices])
@pytest.mark.parametrize("is_empty", [True, False])
def test_round_trip_preserves_the_task(
    make_frame, find_datasets, tmp_path, format_name, task, is_empty
):
    shape = Box(0, 0, 100, 80) if task is Task.LESION else BOX.shape
    regions = () if is_empty else (Region(task.labels[-1], shape),)
    export([make_frame("a.png", *regions, task=task)], task, format_name, tmp_path)
    remove_exact_regions(tmp_path)
    (frame,) = import_frames(find_datasets, tmp_path)
    assert list(frame.labels) == [task]
    assert [region.label for region in frame.labels[task]] == [region.label for region in regions]


@pytest.mark.parametrize("format_name", ROUND_TRIP_FORMATS)
def test_export_never_writes_a_patent_stent_as_a_stenosis(
    make_frame, find_datasets, tmp_path, format_name
):
    export([make_frame("a.png", replace(BOX, is_stent=True))], Task.STENOSIS, format_name, tmp_path)
    remove_exact_regions(tmp_path)
    (frame,) = import_frames(find_datasets, tmp_path)
    values = [(region.is_stent, region.is_mild) for region in frame.labels[Task.STENOSIS]]
    assert values == [(True, True)] * (format_name != "masks")


@pytest.mark.parametrize("format_name", ROUND_TRIP_FORMATS)
def test_export_writes_a_mild_lesion_under_its_grade(
    make_frame, find_datasets, tmp_path, format_name
):
    export(
        [make_frame("a.png", replace(BOX, grade=Grade.P0_20))], Task.STENOSIS, format_name, tmp_path
    )
    remove_exact_regions(tmp_path)
    (frame,) = import_frames(find_datasets, tmp_path)
    assert [region.grade for region in frame.labels[Task.STENOSIS]] == [Grade.P0_20] * (
        format_name != "masks"
    )


def test_find_data_sets_prefers_an_edited_label_file_to_the_manifest(
    make_frame, find_datasets, tmp_path
):
    export([make_frame("a.png", BOX)], Task.STENOSIS, "yolo", tmp_path)
    (tmp_path / "labels/unsplit/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (frame,) = import_frames(find_datasets, tmp_path)
    assert frame.labels[Task.STENOSIS] == (Region("stenosis", Box(25, 20, 75, 60)),)


def test_find_data_sets_withholds_all_frames_if_the_manifest_is_corrupt(
    make_frame, find_datasets, tmp_path
):
    export([make_frame("a.png", BOX, model_labelled=True)], Task.STENOSIS, "yolo", tmp_path)
    (tmp_path / MANIFEST_FILE_NAME).write_text('{"version": 1, "task": "sten')
    (dataset,) = find_datasets(tmp_path)
    assert (dataset.frames, [error.name for error in dataset.errors]) == ([], [MANIFEST_FILE_NAME])
    assert tmp_path / "images/unsplit/a.png" in dataset.files


def test_export_makes_names_unique_and_confines_them_to_the_output_directory(make_frame, tmp_path):
    names = ["1.png", "1.jpg", "1-2.png", "A.png", "a.png", "../../up.png", "cine.dcm", ""]
    export([make_frame(name) for name in names], Task.STENOSIS, "coco", tmp_path / "out")
    stems = {path.stem for path in tmp_path.rglob("*.png")}
    assert stems == {"1", "1-3", "1-2", "A", "a-2", "_.._up", "cine.dcm", "frame"}


def test_export_copies_an_image_file_without_reencoding(make_frame, write_file, tmp_path):
    file = write_file("in.jpg")
    frame = replace(make_frame("7.jpg", file=file), load=None)
    export([frame], Task.STENOSIS, "coco", tmp_path / "out")
    assert (tmp_path / "out/unsplit/images/7.jpg").read_bytes() == file.read_bytes()


def test_export_rejects_a_nonempty_directory(make_frame, write_file, tmp_path):
    write_file("notes.txt", "mine")
    with pytest.raises(UserError, match="not an empty directory"):
        export([make_frame("a.png")], Task.STENOSIS, "coco", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("format_name", [name for name in EXPORT_FORMATS if name != "csv"])
def test_export_leaves_no_files_after_a_failure(make_frame, tmp_path, format_name):
    unreadable_frame = replace(make_frame("b.png", BOX), load=(tmp_path / "gone.png").read_bytes)
    with pytest.raises(UserError, match=r"nothing was written.*gone\.png"):
        export(
            [make_frame("a.png", BOX), unreadable_frame],
            Task.STENOSIS,
            format_name,
            tmp_path / "out",
        )
    assert list(tmp_path.iterdir()) == []


def test_export_reports_progress_and_omissions(make_frame, tmp_path):
    polygon = Region("stenosis", Polygon.from_points([0, 0, 9, 0, 9, 9]))
    frames = [
        make_frame("a.png", polygon),
        make_frame("b.png"),
        make_frame("c.png", task=Task.VESSELS),
    ]
    fractions = []
    notes = export(
        frames, Task.STENOSIS, "voc", tmp_path, lambda _, fraction: fractions.append(fraction)
    )
    assert fractions == [0.5, 1]
    assert notes == [
        "frames not read for stenosis: 1",
        "outlines written as boxes (the manifest keeps the outlines): 1",
    ]


def test_find_data_sets_ignores_plain_images_and_sidecar_files(write_file, find_datasets, tmp_path):
    write_file("images/1.png")
    write_file("images/1.txt", "LAO 30, cranial 20")
    write_file("images/1.json", {"exposure": 3})
    write_file("images/1.xml", "<viewer/>")
    write_file("settings.yaml", "speed: 3")
    assert find_datasets(tmp_path) == []


def test_find_data_sets_deduplicates_labels_in_two_formats(
    make_frame, find_datasets, write_file, tmp_path
):
    export([make_frame("a.png", BOX)], Task.STENOSIS, "coco", tmp_path)
    write_file("unsplit/labels/a.txt", "0 0.5 0.5 0.5 0.5")
    write_file("classes.txt", "stenosis")
    assert [(dataset.format, len(dataset.frames)) for dataset in find_datasets(tmp_path)] == [
        ("coco", 1),
        ("yolo", 0),
    ]


def test_find_data_sets_returns_paths_in_their_input_form(make_frame, tmp_path, monkeypatch):
    export([make_frame("a.png", BOX)], Task.STENOSIS, "coco", tmp_path)
    monkeypatch.chdir(tmp_path / "unsplit/annotations")
    files = [Path("unsplit.json"), Path("../images/a.png")]
    (dataset,) = find_data_sets(files)
    assert len(dataset.frames) == 1
    assert set(files) <= dataset.files


@pytest.mark.parametrize("format_name", EXPORT_FORMATS)
def test_export_drops_regions_outside_the_frame(make_frame, tmp_path, format_name):
    shapes = Box(200, 0, 210, 9), Mask.from_array(np.zeros((80, 100), bool)), Box(-5, -5, 9, 9)
    frame = make_frame("a.png", *(Region("stenosis", shape) for shape in shapes))
    notes = export([frame], Task.STENOSIS, format_name, tmp_path)
    assert "regions that cover no part of their frame: 2" in notes
