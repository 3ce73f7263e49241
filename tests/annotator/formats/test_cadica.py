import pytest

from annotator.formats.registry import export
from learners.errors import UserError
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box
from learners.tasks import Task

VIDEO = "selectedVideos/p1/v2"


@pytest.fixture
def label_file(write_file):
    """Frame 1 has a mild lesion, frame 2 is not selected, and video 3 is negative."""
    write_file("selectedVideos/p1/lesionVideos.txt", "v2\r\n")
    write_file("selectedVideos/p1/nonlesionVideos.txt", "\ufeffv3")
    write_file(f"{VIDEO}/p1_v2_selectedFrames.txt", "p1_v2_00001\r\n\r\n")
    write_file(f"{VIDEO}/input/p1_v2_00001.png")
    write_file(f"{VIDEO}/input/p1_v2_00002.png")
    write_file("selectedVideos/p1/v3/p1_v3_selectedFrames.txt", "p1_v3_00001")
    write_file("selectedVideos/p1/v3/input/p1_v3_00001.png")
    write_file("nonselectedVideos/p1/v1/input/p1_v1_00001.png")
    return write_file(f"{VIDEO}/groundtruth/p1_v2_00001.txt", "10 20 30 40 p20_50\r\n")


def test_find_reads_selected_frames_and_claims_all_images(label_file, find_datasets, tmp_path):
    (dataset,) = find_datasets(tmp_path)
    mild = Region("stenosis", Box(10, 20, 40, 60), grade=Grade.P20_50)
    assert {frame.series: frame.labels for frame in dataset.frames} == {
        "p1_v2": {Task.STENOSIS: (mild,), Task.LESION: (Region("lesion", Box(0, 0, 100, 80)),)},
        "p1_v3": {Task.STENOSIS: (), Task.LESION: ()},
    }
    assert set(tmp_path.rglob("*.png")) <= dataset.files
    assert dataset.notes == ["frames that were not selected, left out: 2"]
    assert {(frame.patient, frame.attribution) for frame in dataset.frames} == {("p1", None)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\n1 2 3 4 p70_95", "line 3: grade 'p70_95' is not one of p0_20, p20_50"),
        ("1 2 3 4", "line 1: a row needs x, y, width, height and grade"),
        ("", "the file is empty"),
        (None, "no label file"),
    ],
)
def test_find_withholds_a_frame_with_invalid_or_missing_labels(
    label_file, find_datasets, tmp_path, text, cause
):
    if text is None:
        label_file.unlink()
    else:
        label_file.write_text(text)
    (dataset,) = find_datasets(tmp_path)
    assert [frame.series for frame in dataset.frames] == ["p1_v3"]
    assert [(error.name[:11], cause in error.cause) for error in dataset.errors] == [
        ("p1_v2_00001", True)
    ]


def test_write_rejects_tasks_other_than_stenosis(make_frame, tmp_path):
    with pytest.raises(UserError, match="holds stenoses"):
        export([make_frame("a.png", task=Task.VESSELS)], Task.VESSELS, "cadica", tmp_path)


def test_find_reads_the_published_sample(shared_data, find_datasets):
    (dataset,) = find_datasets(shared_data / "cadica")
    assert (len(dataset.frames), dataset.errors) == (43, [])
    assert sum(not frame.labels[Task.LESION] for frame in dataset.frames) == 17
    assert {frame.patient for frame in dataset.frames} == {"p4", "p14", "p19", "p26"}
    assert dataset.clinical_table.name == "metadata.xlsx"
    assert dataset.notes == ["label files without an image: 75"]
    assert "CADICA" in dataset.frames[0].attribution


def test_find_takes_the_split_from_the_parent_directory(label_file, find_datasets, tmp_path):
    (tmp_path / "val").mkdir()
    (tmp_path / "selectedVideos").rename(tmp_path / "val/selectedVideos")
    (dataset,) = find_datasets(tmp_path / "val")
    assert {frame.split for frame in dataset.frames} == {"val"}


def test_write_does_not_derive_a_grade_from_a_measurement(make_frame, tmp_path):
    region = Region("stenosis", Box(1, 2, 9, 9), measurement=Measurement(7, 9, 5))
    export([make_frame("a.png", region)], Task.STENOSIS, "cadica", tmp_path)
    assert next(tmp_path.rglob("groundtruth/*")).read_text() == "1 2 8 7 ungraded\n"
