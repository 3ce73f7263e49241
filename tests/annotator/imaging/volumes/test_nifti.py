import gzip
import json

import nibabel
import numpy as np
import pytest

from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.formats.volumes.mask_pairs import write_decathlon_metadata
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.records import FileError
from annotator.imaging.volumes.nifti import write_mask, write_volume
from annotator.imaging.volumes.records import CtSeries, VolumeMask
from learners.ct.slices import (
    UNLABELLED,
    convert_label_map_to_regions,
    convert_regions_to_label_map,
)
from tests.support.grids import sample_grid

HU = np.random.default_rng(0).integers(-1000, 1500, (6, 8, 11)).astype(np.int16)
MASK = (HU > 900).astype(np.uint8)
AFFINE = np.diag([0.4, 0.5, 0.8, 1])


def save_nifti(path, values, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, np.array(affine)), path)
    return path


def read_volumes(directory):
    return list(CtVolumeReader(find_files([directory])).read_volumes())


@pytest.mark.parametrize("seed", range(24))
def test_read_nifti_preserves_each_voxels_patient_position(tmp_path, seed):
    grid = sample_grid(seed)
    values = HU.reshape(grid.shape)
    [series] = read_volumes(save_nifti(tmp_path / "a.nii.gz", values, grid.affine))
    indices = np.argwhere(np.ones(series.volume.hu.shape))
    in_patient = series.grid.to_patient(series.volume.to_mm(indices))
    in_file = nibabel.affines.apply_affine(np.linalg.inv(grid.affine), in_patient)
    assert np.allclose(in_file, in_file.round(), atol=1e-3)
    assert (values[tuple(in_file.round().astype(int).T)] == series.volume.hu.ravel()).all()
    assert nibabel.aff2axcodes(series.grid.canonical_affine) == ("S", "P", "L")


@pytest.mark.parametrize("seed", range(24))
def test_write_mask_puts_slice_annotations_in_the_displayed_voxels(tmp_path, seed):
    grid = sample_grid(seed)
    [series] = read_volumes(save_nifti(tmp_path / "a.nii", HU.reshape(grid.shape), grid.affine))
    hu = series.volume.hu
    painted = convert_label_map_to_regions((hu > 900).astype(np.uint8), ["vessel"])
    classes = convert_regions_to_label_map({n: painted[n] for n in (1, 4)}, ["vessel"], hu.shape)
    write_mask(classes, series.grid, tmp_path / "out.nii.gz", model_labelled=False)
    written = nibabel.load(tmp_path / "out.nii.gz")
    mask = np.asarray(written.dataobj)
    assert np.array_equal(written.affine, nibabel.load(tmp_path / "a.nii").affine)
    assert (mask != UNLABELLED).sum() == 2 * hu[0].size
    assert (mask == MASK.reshape(grid.shape))[mask != UNLABELLED].all()


def test_read_nifti_applies_scaling_byte_order_and_units(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(">u2")
    image = nibabel.Nifti1Image(2 * (HU + 1024), AFFINE / [[1000], [1000], [1000], [1]], header)
    image.header.set_slope_inter(0.5, -1024)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    save_nifti(tmp_path / "b.nii", HU[..., None])
    scaled, plain = read_volumes(tmp_path)
    assert scaled.identity == plain.identity
    assert scaled.volume.spacing_mm == pytest.approx((0.8, 0.5, 0.4))


@pytest.mark.parametrize(
    ("values", "affine", "cause"),
    [
        (np.stack([HU] * 3, -1), AFFINE, "4D, with 3 volumes"),
        (HU[..., 0], AFFINE, "single slice"),
        (HU, np.diag([90, 1, 1, 1]), "outside 0.05 to 20 mm"),
        (HU, AFFINE + np.eye(4, k=1) * [0, 0.2, 0, 0], "not at right angles"),
        (HU.astype(np.complex64), AFFINE, "not plain numbers"),
    ],
)
def test_read_nifti_rejects_an_invalid_volume_with_its_cause(tmp_path, values, affine, cause):
    [error] = read_volumes(save_nifti(tmp_path / "a.nii", values, affine))
    assert cause in error.cause


def test_read_volumes_continues_after_truncated_and_oversized_files(tmp_path):
    content = save_nifti(tmp_path / "c.nii", HU).read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content)[:500])
    (tmp_path / "b.nii").write_bytes(content[:42] + np.int16([2000] * 3).tobytes() + content[48:])
    truncated, oversized, intact = read_volumes(tmp_path)
    assert "truncated" in truncated.cause
    assert "past the limit" in oversized.cause
    assert isinstance(intact, CtSeries)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("1-200/1.img.nii.gz", "1-200/1.label.nii.gz"),
        ("7/img.nii.gz", "7/label.nii.gz"),
        ("scan.nii", "scan_seg.nii.gz"),
    ],
)
@pytest.mark.parametrize("stored", [MASK, MASK * 255, MASK.astype(np.float64)])
def test_mask_beside_its_image_has_the_vessel_label(tmp_path, image, mask, stored):
    save_nifti(tmp_path / image, HU)
    save_nifti(tmp_path / mask, stored)
    [series] = read_volumes(tmp_path)
    assert series.mask.labels == ("vessel",)
    assert np.array_equal(series.mask.classes, series.volume.hu > 900)


@pytest.mark.parametrize(
    "labels", [{"0": "background", "3": "aorta", "7": "atrium"}, {"aorta": 3, "atrium": 7}]
)
def test_mask_takes_its_labels_from_a_decathlon_description(tmp_path, labels):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    save_nifti(tmp_path / "imagesTr/la_003_0000.nii.gz", HU)
    save_nifti(tmp_path / "imagesTs/la_003.nii.gz", HU)
    save_nifti(tmp_path / "labelsTr/la_003.nii.gz", MASK * 7)
    (tmp_path / "imagesTr/._la_003.nii.gz").write_bytes(b"\0\x05\x16\x07")
    labelled, unlabelled = read_volumes(tmp_path)
    assert labelled.mask.labels == ("aorta", "atrium")
    assert np.array_equal(labelled.mask.classes, 2 * (labelled.volume.hu > 900))
    assert unlabelled.mask is None


@pytest.mark.parametrize(
    ("mask", "affine", "cause"),
    [
        (
            MASK[:-1],
            AFFINE,
            "mask has 5 x 8 x 11 voxels of 0.4 x 0.5 x 0.8 mm, but the image has 6",
        ),
        (MASK, AFFINE + 2 * np.eye(4, k=3), "lie up to 2 mm from the image's"),
        (MASK * 0.5, AFFINE, "whole numbers"),
        (MASK + (HU > 1200).astype(np.uint8), AFFINE, "the value 2, but the labels are 1 (vessel)"),
    ],
)
def test_invalid_mask_leaves_its_image_unlabelled(tmp_path, mask, affine, cause):
    save_nifti(tmp_path / "1.img.nii.gz", HU)
    save_nifti(tmp_path / "1.label.nii.gz", mask, affine)
    error, series = read_volumes(tmp_path)
    assert isinstance(error, FileError)
    assert cause in error.cause
    assert series.mask is None


def test_mask_in_another_axis_order_is_aligned_to_its_image(tmp_path):
    save_nifti(tmp_path / "1.img.nii.gz", HU)
    reoriented = nibabel.Nifti1Image(MASK, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(reoriented, tmp_path / "1.label.nii.gz")
    [series] = read_volumes(tmp_path)
    assert np.array_equal(series.mask.classes, series.volume.hu > 900)


def test_mask_is_model_labelled_until_its_voxels_change(tmp_path):
    [series] = read_volumes(save_nifti(tmp_path / "scan.nii", HU))
    path = tmp_path / "scan.label.nii.gz"
    write_mask((series.volume.hu > 900).view(np.uint8), series.grid, path, model_labelled=True)
    [untouched], opened = read_volumes(path), nibabel.load(path)
    nibabel.save(nibabel.Nifti1Image(1 - MASK, opened.affine, opened.header), path)
    [corrected] = read_volumes(path)
    assert isinstance(corrected, VolumeMask)
    assert (untouched.model_labelled, corrected.model_labelled) == (True, False)


def test_nifti_round_trip_keeps_unlabelled_slices_and_drops_header_text(tmp_path):
    image = nibabel.Nifti1Image(HU, AFFINE)
    image.header["descrip"] = image.header["db_name"] = b"Jane Roe"
    nibabel.save(image, tmp_path / "scan.nii")
    [series], output_directory = read_volumes(tmp_path), tmp_path / "out"
    classes = (series.volume.hu > 900).astype(np.uint8)
    classes[2] = UNLABELLED
    for directory in ("imagesTr", "labelsTr"):
        (output_directory / directory).mkdir(parents=True)
    write_volume(series.volume, series.grid, output_directory / "imagesTr/a.nii.gz")
    write_mask(classes, series.grid, output_directory / "labelsTr/a.nii.gz", model_labelled=False)
    write_decathlon_metadata(output_directory, ["vessel"], ["a"])
    [reimported] = read_volumes(output_directory)
    assert reimported.identity == series.identity
    assert np.array_equal(reimported.mask.classes, classes)
    assert b"Roe" not in gzip.decompress((output_directory / "imagesTr/a.nii.gz").read_bytes())
