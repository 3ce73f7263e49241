import highdicom as hd
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.imaging.discovery.scan import SkipReason, find_files

HU = np.random.default_rng(0).integers(-1000, 1500, (6, 8, 11)).astype(np.int16)


def build_ct_slice(position, **tags):
    """Return an axial slice as a scanner writes it: unsigned, with an intercept and a patient."""
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality, image.SeriesInstanceUID = uid.CTImageStorage, "CT", "1.2.3"
    image.PatientName, image.PatientID = "Roe^Jane", "AB1234"
    image.ImageOrientationPatient, image.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.4]
    image.ImagePositionPatient = [-20, -30, 100 + 0.75 * position]
    image.RescaleSlope, image.RescaleIntercept = 1, -1024
    image.set_pixel_data((HU[int(position)] + 1024).astype(np.uint16), "MONOCHROME2", 12)
    image.update(tags)
    return image


def save_shuffled(directory, slices):
    for name, image in zip(np.random.default_rng(1).permutation(len(slices)), slices, strict=True):
        image.save_as(directory / f"roe_{name}", enforce_file_format=True)


def read_volumes(directory, **options):
    return list(CtVolumeReader(find_files([directory]), **options).read_volumes())


def test_ct_series_is_sorted_by_position_and_has_a_redacted_name(tmp_path):
    slices = [build_ct_slice(index) for index in range(6)]
    slices[2].compress(uid.RLELossless)
    scout = build_ct_slice(0, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_shuffled(tmp_path, [*slices, slices[3], scout])
    [series] = read_volumes(tmp_path)
    assert np.array_equal(series.volume.hu, HU)
    assert series.volume.spacing_mm == pytest.approx((0.75, 0.5, 0.4))
    assert series.grid.to_patient(series.volume.to_mm([0, 0, 0])) == pytest.approx([20, 30, 100])
    assert "roe" not in repr(series).lower()
    assert "1234" not in repr(series)


def test_ct_series_is_read_from_one_enhanced_file(tmp_path):
    image = build_ct_slice(0, SOPClassUID=uid.EnhancedCTImageStorage)
    image.set_pixel_data((HU[::-1] + 1024).astype(np.uint16), "MONOCHROME2", 12)
    image.PerFrameFunctionalGroupsSequence = [Dataset() for _ in HU]
    for index, groups in enumerate(image.PerFrameFunctionalGroupsSequence):
        groups.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", (0, 0, -index))
    save_shuffled(tmp_path, [image])
    assert np.array_equal(read_volumes(tmp_path)[0].volume.hu, HU)


@pytest.mark.parametrize(
    ("positions", "last_tags", "cause"),
    [
        ([0, 1, 2, 5], {}, "slices are missing: after slice 3 comes a gap of 2.25 mm"),
        ([0, 1, 2, 0, 1, 2], {}, "4D"),
        ([0, 1, 2, 3.4, 4.8], {}, "unevenly spaced"),
        ([0], {}, "single slice"),
        ([0, 1, 2], {"PixelSpacing": [1, 1]}, "slices differ"),
        ([0, 1, 2], {"ImagePositionPatient": None}, "lacks its position"),
        ([0, 1, 2], {"PixelData": b"\0\0"}, "slice 3 is truncated"),
    ],
)
def test_ct_series_with_invalid_geometry_is_rejected_with_its_cause(
    tmp_path, positions, last_tags, cause
):
    save_shuffled(
        tmp_path, [*map(build_ct_slice, positions[:-1]), build_ct_slice(positions[-1], **last_tags)]
    )
    [error] = read_volumes(tmp_path)
    assert cause in error.cause
    assert "roe" not in str(error).lower()


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MIP"]}, "projection"),
        ({"VolumeBasedCalculationTechnique": "MAX_IP"}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "Cor_MIP 10"}, "projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_REMOVED"]}, "not in Hounsfield units"),
        ({"RescaleType": "Z_EFF"}, "not in Hounsfield units"),
        ({"PhotometricInterpretation": "PALETTE COLOR"}, "colour"),
    ],
)
def test_find_dicom_files_skips_derived_images_and_keeps_their_source(tmp_path, tags, kind):
    monoenergetic = {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"], "RescaleType": "HU"}
    derived = [build_ct_slice(index, **tags) for index in range(2)]
    save_shuffled(
        tmp_path, [*derived, *(build_ct_slice(index, **monoenergetic) for index in range(6))]
    )
    first, second, series = read_volumes(tmp_path)
    assert first == second == SkipReason(first.kind)
    assert kind in first.kind
    assert np.array_equal(series.volume.hu, HU)


def test_ct_series_without_a_rescale_intercept_is_rejected(tmp_path):
    save_shuffled(tmp_path, [build_ct_slice(index, RescaleIntercept=None) for index in range(6)])
    [error] = read_volumes(tmp_path)
    assert "not a CT in Hounsfield units" in error.cause


@pytest.mark.parametrize("implicit_vr", [True, False])
def test_ct_series_without_file_meta_is_read_with_its_directorys_split(tmp_path, implicit_vr):
    (tmp_path / "val").mkdir()
    for index in range(6):
        image = build_ct_slice(index)
        del image.file_meta
        image.save_as(tmp_path / f"val/I{index}", implicit_vr=implicit_vr, little_endian=True)
    [series] = read_volumes(tmp_path)
    assert np.array_equal(series.volume.hu, HU)
    assert series.split == "val"


def test_find_dicom_files_separates_two_series_in_one_directory(tmp_path):
    save_shuffled(
        tmp_path, [build_ct_slice(index, SeriesInstanceUID=f"1.{index // 3}") for index in range(6)]
    )
    volumes = {series.volume.hu.tobytes() for series in read_volumes(tmp_path)}
    assert volumes == {HU[:3].tobytes(), HU[3:].tobytes()}
