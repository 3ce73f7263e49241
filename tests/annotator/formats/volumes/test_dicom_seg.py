import subprocess

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread

from annotator.formats.volumes.dicom_seg import write_seg, write_series
from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.records import VolumeMask
from learners.ct.slices import UNLABELLED
from learners.ct.volume import Volume
from tests.support.grids import sample_grid

HU = np.random.default_rng(0).integers(-1000, 1500, (6, 8, 11)).astype(np.int16)


def read_volumes(directory, **options):
    return list(CtVolumeReader(find_files([directory]), **options).read_volumes())


@pytest.mark.parametrize("seed", range(10))
def test_write_seg_marks_the_right_pixels_of_an_identical_series(tmp_path, seed):
    grid = sample_grid(seed)
    volume = Volume(HU.reshape(grid.canonical_shape), grid.spacing_mm)
    classes = (volume.hu > 900).astype(np.uint8)
    classes[1] = UNLABELLED
    slices = write_series(volume, grid, "pseudonym", tmp_path / "ct")
    write_seg(VolumeMask("a", grid, classes, ("vessel",)), slices, tmp_path / "seg.dcm")
    [copy], seg = read_volumes(tmp_path), hd.seg.segread(tmp_path / "seg.dcm")
    assert np.array_equal(copy.volume.hu, volume.hu)
    assert copy.grid.describe_difference(grid) is None
    assert np.array_equal(copy.mask.classes, classes)
    files = [dcmread(path) for path in sorted((tmp_path / "ct").iterdir())]
    marked = seg.get_pixels_by_source_instance(
        [file.SOPInstanceUID for file in files], assert_missing_frames_are_empty=True
    )
    vessel, unlabelled = np.moveaxis(marked.astype(bool), -1, 0)
    assert unlabelled.sum() == classes[1].size
    assert np.array_equal(
        vessel, (np.stack([file.pixel_array for file in files]) > 900) & ~unlabelled
    )


@pytest.fixture
def write_dicom(tmp_path):
    """Write a series and its SEG, and return the path of the SEG."""

    def write(labels=("vessel",), classes=HU > 900, model_labelled=False, **options):
        grid = VoxelGrid.from_spacing(HU.shape, (0.75, 0.5, 0.4))
        slices = write_series(Volume(HU, grid.spacing_mm), grid, "a1", tmp_path / "ct", **options)
        mask = VolumeMask("a", grid, classes.astype(np.uint8), labels, model_labelled)
        write_seg(mask, slices, tmp_path / "seg.dcm")
        return tmp_path / "seg.dcm"

    return write


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_deidentified": True, "model_labelled": True},
        {"classes": HU * 0},
        {"labels": ("Herzohr \u00fc " * 9, "\u5927\u52a8\u8109"), "classes": HU % 3},
    ],
)
def test_dciodvfy_finds_no_error_and_identity_is_removed_only_if_stated(write_dicom, options):
    seg_path = write_dicom(**options)
    for path in (seg_path, seg_path.parent / "ct/0001.dcm"):
        report = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace").stderr
        assert "CTImage" in report or "Segmentation" in report
        assert [line for line in report.splitlines() if line.startswith("Error")] == []
        claim = dcmread(path).get("PatientIdentityRemoved")
        assert (claim == "YES") == options.get("is_deidentified", False)


def test_seg_round_trip_preserves_labels_and_model_provenance(write_dicom, tmp_path):
    write_dicom(("aorta", "\u5927\u52a8\u8109"), HU % 3, model_labelled=True)
    [series] = read_volumes(tmp_path)
    assert series.mask.labels == ("aorta", "\u5927\u52a8\u8109")
    assert series.mask.model_labelled
    assert np.array_equal(series.mask.classes, HU % 3)


def test_seg_without_its_series_or_off_its_grid_is_reported(write_dicom, tmp_path):
    path = write_dicom()
    [error] = read_volumes(path)
    assert "together with the one CT series" in error.cause
    seg = dcmread(path)
    position = seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0]
    position.ImagePositionPatient[0] = 0.2
    seg.save_as(path)
    error, series = read_volumes(tmp_path)
    assert "not on the voxels of its CT series" in error.cause
    assert series.mask is None
