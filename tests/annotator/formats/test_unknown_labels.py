import pytest


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("via.json", {"a.png": {"regions": [{"shape_attributes": {"all_points_x": [1]}}]}}),
        ("createml.json", [{"image": "a.png", "annotations": [{"coordinates": {"x": 1}}]}]),
        ("ann/a.png.json", {"objects": [{"points": {"exterior": []}}]}),
        ("annotations.xml", '<annotations><image><box label="s" xtl="1"/></image></annotations>'),
        ("boxes.csv", "filename;class;xmin;ymin;xmax;ymax\r\n"),
        ("boxes.csv", "image,x,y,w,h\na,1,2,3,4"),
        ("_annotations.txt", "a.png 10,20,30,40,0"),
        ("gt/a.txt", "10 20 30 40 stenosis"),
        ("gt/b.txt", "0 0.5 0.5 0.1 0.1"),
        ("gt/a_mask.npy", b"\x93NUMPY"),
    ],
)
def test_find_reports_a_label_file_of_an_unknown_format(
    write_file, find_datasets, tmp_path, name, content
):
    write_file("a.png")
    path = write_file(name, content)
    (dataset,) = find_datasets(tmp_path)
    assert [(error.name, "not read" in error.cause) for error in dataset.errors] == [
        (path.name, True)
    ]
    assert dataset.files == {path}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file,patient,study,site,view,split\na.png,1,2,3,4,train"),
        ("duplicates.csv", "first,second,distance\na.png,b.png,3"),
        ("readme.txt", "Each box has x, y, width and height. Points are in pixels."),
        ("__MACOSX/._labels.json", '{"bbox": 1}'),
        ("cd/viewer/tools.xml", "<polygon />"),
    ],
)
def test_find_ignores_sidecar_files_without_labels(
    write_file, find_datasets, tmp_path, name, content
):
    write_file("a.png")
    write_file("cd/DICOMDIR", "")
    write_file("cd/viewer/viewer.exe", "")
    write_file(name, content)
    assert find_datasets(tmp_path) == []


@pytest.mark.parametrize("name", ["labels/a.txt", "copy.csv"])
@pytest.mark.parametrize("is_complete", [True, False])
def test_unreadable_copy_is_a_note_only_if_another_format_labels_all_images(
    write_file, find_datasets, tmp_path, name, is_complete
):
    document = {
        "images": [{"id": 1, "file_name": write_file("images/a.png").name}],
        "categories": [{"id": 1, "name": "stenosis"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [9, 9, 9, 9]}],
    }
    write_file("coco.json", document)
    write_file(name, "0 0.5 0.5 0.1 0.1")
    if not is_complete:
        write_file("images/b.png")
        write_file(name.replace("/a.", "/b."), "0 0.5 0.5 0.1 0.1")
    _, copy = find_datasets(tmp_path)
    assert len(copy.errors) == (0 if is_complete else 1)
    assert any(note.startswith("ignored, since") for note in copy.notes) == is_complete
