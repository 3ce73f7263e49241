import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest

from annotator.formats.registry import export
from annotator.imaging.records import Acquisition
from learners.regions import Grade, Region
from learners.shapes import Box, Polygon
from learners.tasks import Task


def test_write_stores_each_region_as_a_segment_of_a_deidentified_image(make_frame, tmp_path):
    regions = (
        Region("stenosis", Box(10, 10, 30, 40), grade=Grade.P99, segment="6"),
        Region("stenosis", Polygon.from_points([20, 20, 60, 20, 60, 70])),
    )
    frames = [
        make_frame("a.png", *regions, patient="0a1b", acquisition=Acquisition(mm_per_px=1 / 3)),
        make_frame("b.png", patient="0a1b", model_labelled=True),
    ]
    export(frames, Task.STENOSIS, "dicom-seg", tmp_path)
    image, other = (pydicom.dcmread(tmp_path / f"unsplit/images/{name}.dcm") for name in "ab")
    positive, negative = (hd.seg.segread(tmp_path / f"unsplit/seg/{name}.dcm") for name in "ab")
    assert np.array_equal(image.pixel_array, frames[0].load())
    assert (image.PatientID, image.PatientName, image.PixelSpacing[0]) == ("0a1b", "", 0.333333)
    assert image.StudyInstanceUID == other.StudyInstanceUID == positive.StudyInstanceUID
    planes = positive.get_pixels_by_source_instance([image.SOPInstanceUID])[0]
    assert np.array_equal(
        planes, np.dstack([region.shape.to_mask((80, 100)) for region in regions])
    )
    first = positive.SegmentSequence[0]
    assert (first.SegmentLabel, first.SegmentAlgorithmType) == (
        "stenosis, p99, predicted segment 6",
        "MANUAL",
    )
    assert negative.SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"
    assert not negative.pixel_array.any()


@pytest.mark.parametrize("is_deidentified", [False, True])
def test_write_is_conformant_and_declares_deidentification_only_if_true(
    make_frame, tmp_path, is_deidentified
):
    region = Region("stenosis", Box(10, 10, 30, 40))
    fields = {"is_deidentified": is_deidentified}
    frames = [
        make_frame("a.png", region, region, acquisition=Acquisition(mm_per_px=0.2), **fields),
        make_frame("b.png", model_labelled=True, **fields),
    ]
    export(frames, Task.STENOSIS, "dicom-seg", tmp_path)
    paths = list(tmp_path.rglob("*.dcm"))
    assert len(paths) == 4
    for path in paths:
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True)
        assert (report.returncode, "Error" in report.stderr) == (0, False), report.stderr
        assert pydicom.dcmread(path).PatientIdentityRemoved == ("YES" if is_deidentified else "NO")
