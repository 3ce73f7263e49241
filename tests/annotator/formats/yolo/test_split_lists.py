import pytest

ROW = "0 0.5 0.5 0.5 0.5"


def get_splits(datasets):
    assert [error for dataset in datasets for error in dataset.errors] == []
    return {frame.file.stem: frame.split for dataset in datasets for frame in dataset.frames}


@pytest.mark.parametrize(
    ("settings", "entry"),
    [
        ("train: fit.txt\nval: held.txt", "./images/train/{}.png"),
        ("path: /home/me/set\ntrain: [fit.txt]\nval: [held.txt]", "data/images/train/{}.jpg"),
        (
            "train: C:\\set\\fit.txt\nvalid: ../held.txt",
            '\ufeff"C:\\set\\images\\train\\{}.png"\r\n',
        ),
        ("train: fit.txt\nval: held.txt\ntest: held.txt", "{}"),
    ],
)
def test_split_lists_override_directory_names(write_file, find_datasets, tmp_path, settings, entry):
    for stem in "ab":
        write_file(f"images/train/{stem}.png")
        write_file(f"labels/train/{stem}.txt", ROW)
    write_file("fit.txt", entry.format("a"))
    write_file("held.txt", entry.format("b"))
    write_file("data.yaml", f"{settings}\nnames: [stenosis]")
    assert get_splits(find_datasets(tmp_path)) == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("train: ../fold1/images\nval: ../fold2/images", {"a": "train", "b": "val"}),
        ("train: fold1/images\nval: fold1/images", {"a": None, "b": None}),
    ],
)
def test_data_yaml_directories_determine_the_split(
    write_file, find_datasets, tmp_path, settings, expected
):
    for directory, stem in (("fold1", "a"), ("fold2", "b")):
        write_file(f"{directory}/images/{stem}.png")
        write_file(f"{directory}/labels/{stem}.txt", ROW)
    write_file("data.yaml", f"{settings}\nnames: [stenosis]")
    assert get_splits(find_datasets(tmp_path)) == expected


def test_darknet_lists_assign_splits_to_unlabelled_images(write_file, find_datasets, tmp_path):
    write_file("obj.names", "stenosis")
    write_file("obj.data", "classes = 1\ntrain = data/Train.txt")
    write_file("obj_Train_data/a.PNG")
    write_file("obj_Train_data/a.txt", ROW)
    write_file("obj_Validation_data/b.PNG")
    write_file("obj_Validation_data/b.txt", ROW)
    write_file("obj_Validation_data/c.PNG")
    write_file("Train.txt", "data/obj_Train_data/a.PNG")
    write_file("Validation.txt", "data/obj_Validation_data/b.PNG\ndata/obj_Validation_data/c.PNG")
    datasets = find_datasets(tmp_path)
    assert get_splits(datasets) == {"a": "train", "b": "val", "c": "val"}
    assert datasets[0].frames[-1].labels == {}


def test_unreadable_split_list_withholds_the_dataset(write_file, find_datasets, tmp_path):
    write_file("images/a.png")
    write_file("labels/a.txt", ROW)
    write_file("val.txt", b"\xff\xfe\xe8")
    write_file("data.yaml", "val: val.txt\nnames: [stenosis]")
    (dataset,) = find_datasets(tmp_path)
    assert (dataset.frames, dataset.errors[0].name) == ([], "val.txt")
