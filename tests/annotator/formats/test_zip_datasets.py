import shutil
import zipfile

import pytest

from annotator.formats.registry import export, find_data_sets
from annotator.formats.zip_datasets import unpack_datasets
from annotator.imaging.records import Split
from learners.regions import Region
from learners.shapes import Box
from learners.tasks import Task

BOX = Region("stenosis", Box(10, 20, 30, 45))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "cadica", "masks", "label-studio"])
def test_unpack_datasets_preserves_labels_and_splits(make_frame, tmp_path, format_name):
    frames = [make_frame("a.png", BOX, split=Split.TRAIN), make_frame("b.png", split=Split.TEST)]
    export(frames, Task.STENOSIS, format_name, tmp_path / "set")
    shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    with unpack_datasets([tmp_path / "set.zip"]) as unpacked:
        datasets = find_data_sets(unpacked.files)
        actual = sorted(
            (frame for dataset in datasets for frame in dataset.frames),
            key=lambda frame: frame.name,
        )
        assert [(frame.split, frame.labels) for frame in actual] == [
            (frame.split, frame.labels) for frame in frames
        ]
        assert (actual[0].load() == frames[0].load()).all()
        assert unpacked.get_original_path(actual[0].file).is_relative_to(tmp_path / "set.zip")
    assert not any(path.exists() for path in unpacked.files)


def test_unpacked_labels_match_images_outside_the_archive(write_file, tmp_path):
    members = {
        "obj.names": "stenosis",
        "obj_train_data\\a.txt": "0 0.2 0.40625 0.2 0.3125",
        "__MACOSX/obj_train_data/._a.txt": b"\0\5\26\7",
    }
    inner = write_zip(tmp_path / "labels.zip", members)
    outer = write_zip(tmp_path / "outer.zip", {"labels.zip": inner.read_bytes()})
    with unpack_datasets([outer, write_file("pictures/a.png")]) as unpacked:
        (dataset,) = find_data_sets(unpacked.files)
    assert [frame.labels for frame in dataset.frames] == [{Task.STENOSIS: (BOX,)}]


def test_unpack_datasets_confines_members_to_the_temporary_directory(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"../../a.json": "{}", f"{tmp_path}/b.json": "{}"})
    with unpack_datasets([archive]) as unpacked:
        (directory,) = unpacked.archive_by_directory
        assert [path.resolve().is_relative_to(directory) for path in unpacked.files] == [True] * 2
    assert list(tmp_path.iterdir()) == [archive]


def test_unpack_datasets_lists_no_member_of_a_corrupt_archive(write_file, tmp_path):
    path = write_zip(
        tmp_path / "a.zip", {"a.png": write_file("a.png").read_bytes(), "a.txt": "0 0.5"}
    )
    path.write_bytes(path.read_bytes().replace(b"0 0.5", b"0 0.6"))
    with unpack_datasets([path]) as unpacked:
        assert (unpacked.files, [error.name for error in unpacked.errors]) == ([], ["a.zip"])


def test_unpack_datasets_skips_an_archive_without_labels(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"1.png": "", "2.png": "", "README.txt": ""})
    with unpack_datasets([path]) as unpacked:
        assert unpacked.files == [path]


def test_unpack_datasets_extracts_an_archive_of_volumes(tmp_path):
    members = {"1.img.nii.gz": "", "1.label.nii.gz": ""}
    with unpack_datasets([write_zip(tmp_path / "a.zip", members)]) as unpacked:
        assert [path.name for path in unpacked.files] == list(members)
