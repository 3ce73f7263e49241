import numpy as np
import pytest

from annotator.formats.registry import find_data_sets
from learners.tasks import Task

VOC_OBJECT = (
    "<object><name>stenosis</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>20</xmax>"
    "<ymax>20</ymax></bndbox></object>"
)


def make_coco(positives, **fields):
    return {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(len(positives))],
        "categories": [{"id": 1, "name": "stenosis"}],
        "annotations": [
            {"image_id": index, "category_id": 1, "bbox": [9, 9, 9, 9]}
            for index in np.flatnonzero(positives).tolist()
        ],
        **fields,
    }


def write_dataset(write_file, format_name, positives):
    files = [write_file(f"images/{index}.png") for index in range(len(positives))]
    info = {"contributor": "Label Studio"} if format_name.startswith("ls-") else {}
    if format_name.endswith("coco"):
        return [*files, write_file("result.json", make_coco(positives, info=info))]
    files += [write_file("classes.txt", "stenosis"), write_file("notes.json", {"info": info})]
    for index, is_positive in enumerate(positives):
        if format_name == "voc":
            xml = f"<annotation>{VOC_OBJECT * is_positive}</annotation>"
            files.append(write_file(f"annotations/{index}.xml", xml))
        elif format_name == "masks":
            mask = np.pad(np.full((10, 10), is_positive, np.uint8), ((35, 35), (45, 45)))
            files.append(write_file(f"masks/{index}.png", mask))
        else:
            files.append(write_file(f"labels/{index}.txt", "0 0.5 0.5 0.1 0.1" * is_positive))
    return files


def count_regions(dataset):
    """Return None for an unlabelled frame."""
    return [len(frame.labels[Task.STENOSIS]) if frame.labels else None for frame in dataset.frames]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "masks", "ls-coco", "ls-yolo"])
def test_mostly_empty_dataset_has_negatives_only_with_empty_is_negative(write_file, format_name):
    files = write_dataset(write_file, format_name, [1, 0, 0])
    (dataset,) = find_data_sets(files)
    assert count_regions(dataset) == [1, None, None]
    assert dataset.notes[-1].endswith("(--empty-is-negative makes them negatives): 2")
    (dataset,) = find_data_sets(files, empty_is_negative=True)
    assert count_regions(dataset) == [1, 0, 0]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "masks", "ls-coco", "ls-yolo"])
def test_minority_of_empty_frames_is_negative_except_from_label_studio(write_file, format_name):
    (dataset,) = find_data_sets(write_dataset(write_file, format_name, [1, 1, 0]))
    assert count_regions(dataset) == [1, 1, None if format_name.startswith("ls-") else 0]


def test_verified_voc_file_is_a_negative(write_file):
    files = write_dataset(write_file, "voc", [1, 0, 0, 0, 0])
    write_file("annotations/1.xml", '<annotation verified="yes"></annotation>')
    assert count_regions(*find_data_sets(files)) == [1, 0, None, None, None]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 1, 0], [0, 0, 0], [[1, 1, 0], [0, 0, None]]),
        ([1, 0, 0], [0, 1, 0], [[1, None, None], [None, 1, None]]),
    ],
    ids=["second reading", "divided work"],
)
def test_second_file_disputes_frames_only_if_the_first_is_complete(
    write_file, first, second, expected
):
    files = [
        *write_dataset(write_file, "coco", first),
        write_file("second.json", make_coco(second)),
    ]
    datasets = find_data_sets(files)
    assert list(map(count_regions, datasets)) == expected
    assert [dataset.source.name for dataset in datasets] == ["result.json", "second.json"]
