import pytest

from annotator.formats.base.file_index import FileIndex
from annotator.imaging.records import Split


@pytest.mark.parametrize(
    ("directory", "sibling", "split"),
    [
        ("set/images", None, None),
        ("set/Validation/images", None, Split.VALIDATION),
        ("set/images/valid", None, Split.VALIDATION),
        ("set/train2017", None, Split.TRAIN),
        ("set/test/case1/images", "set/train", Split.TEST),
        ("test/set/images", "test/other", None),
        ("set/valve/images", None, None),
        ("set/val/a/b/c/d/input", "set/train", Split.VALIDATION),
        ("set/val_images", "set/train_images", Split.VALIDATION),
        ("set/test_data", None, None),
    ],
)
def test_infer_split_uses_only_directories_of_the_dataset(tmp_path, directory, sibling, split):
    for name in filter(None, (directory, sibling)):
        (tmp_path / name).mkdir(parents=True)
    assert FileIndex([]).infer_split(tmp_path / directory) is split


@pytest.mark.parametrize(
    ("label_file", "name", "image"),
    [
        ("labels.json", "1.png", "1.png"),
        ("labels.json", "1.png", "data/1.jpg"),
        ("val.json", "1.png", "val/images/1.png"),
        ("annotations/instances_val2017.json", "1.png", "val2017/1.png"),
        ("annotations/val.json", "1.png", "images/val/1.png"),
        ("labels.json", r"C:\me\images\case\1.PNG", "images/case/1.png"),
        ("here/labels.json", "1.png", "elsewhere/1.png"),
    ],
)
def test_locate_images_supports_common_layouts(write_file, label_file, name, image):
    files = [write_file(label_file, {"images": []}), write_file(image)]
    assert FileIndex(files).locate_images(files[0], [name]) == {name: files[1]}


def test_locate_images_excludes_outside_files_and_other_splits(write_file):
    outside = write_file("private/1.png")
    labels = write_file("set/val/annotations/val.json", {"images": []})
    other = write_file("set/train/images/1.png")
    names = ["1.png", str(outside), "../../../private/1.png"]
    assert FileIndex([labels, other]).locate_images(labels, names) == {}
