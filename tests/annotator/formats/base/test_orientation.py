import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from annotator.formats.registry import export
from learners.tasks import Task

STORED = np.full((80, 100), 200, np.uint8)
STORED[8:24, 16:48] = 0


def write_oriented_jpeg(path, orientation):
    """Return the pixels as a browser shows them."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED).save(path, exif=exif, quality=100)
    return np.asarray(ImageOps.exif_transpose(JpegImageFile(path)))


def make_coco(pixels, **fields):
    rows, columns = np.nonzero(pixels < 100)
    bbox = [
        int(value) for value in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
    ]
    height, width = pixels.shape
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "height": height, "width": width}],
        "categories": [{"id": 1, "name": "stenosis"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": bbox}],
        **fields,
    }


def assert_region_covers_dark_pixels(frame, expected_pixels):
    (region,) = frame.labels[Task.STENOSIS]
    assert np.array_equal(frame.load() < 100, expected_pixels < 100)
    assert np.array_equal(region.shape.to_mask(frame.size_hw), expected_pixels < 100)


@pytest.mark.parametrize(
    ("orientation", "tool_applies_exif"),
    [*((value, True) for value in range(2, 9)), *((value, False) for value in range(5, 9))],
)
def test_orient_frame_keeps_labels_aligned_with_pixels(
    write_file, find_datasets, tmp_path, orientation, tool_applies_exif
):
    displayed = write_oriented_jpeg(tmp_path / "a.jpg", orientation)
    write_file("labels.json", make_coco(displayed if tool_applies_exif else STORED))
    ((frame,),) = [dataset.frames for dataset in find_datasets(tmp_path)]
    assert_region_covers_dark_pixels(frame, displayed)
    assert_region_covers_dark_pixels(frame.as_stored, STORED)


def test_label_studio_polygons_are_scaled_to_the_displayed_size(
    write_file, find_datasets, tmp_path
):
    displayed = write_oriented_jpeg(tmp_path / "a.jpg", 6)
    document = make_coco(STORED, info={"contributor": "Label Studio"})
    corners = np.array([[56, 16], [72, 16], [72, 48], [56, 48]]) / (80, 100) * (100, 80)
    document["annotations"][0]["segmentation"] = [corners.ravel().tolist()]
    (dataset,) = find_datasets(write_file("result.json", document))
    assert_region_covers_dark_pixels(dataset.frames[0], displayed)


def test_export_applies_the_exif_orientation(write_file, find_datasets, tmp_path):
    displayed = write_oriented_jpeg(tmp_path / "a.jpg", 6)
    (dataset,) = find_datasets(write_file("labels.json", make_coco(displayed)))
    export(dataset.frames, Task.STENOSIS, "coco", tmp_path / "out")
    (exported,) = find_datasets(tmp_path / "out")
    assert exported.frames[0].as_stored is None
    assert_region_covers_dark_pixels(exported.frames[0], displayed)
