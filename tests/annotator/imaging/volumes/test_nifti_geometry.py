from itertools import product

import nibabel
import numpy as np
import pytest
import SimpleITK

from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.volumes.nifti import write_mask
from annotator.imaging.volumes.storage import load_grid, save_volume

HU = np.random.default_rng(0).integers(-1000, 1500, (6, 8, 11)).astype(np.int16)
QFORM = np.array([[0, 0.5, 0, 3], [0.4, 0, 0, -7], [0, 0, 0.8, 11], [0, 0, 0, 1]])
SFORM = np.array([[-0.4, 0, 0, 30], [0, 0.5, 0, 0], [0, 0, 0.8, 0], [0, 0, 0, 1]])


@pytest.fixture(params=product(range(3), range(4)), ids=str)
def image_path(request, tmp_path):
    qform_code, sform_code = request.param
    image = nibabel.Nifti1Image(HU, None)
    image.set_qform(QFORM, qform_code)
    image.set_sform(SFORM, sform_code)
    nibabel.save(image, tmp_path / "1.img.nii.gz")
    return tmp_path / "1.img.nii.gz"


def test_write_mask_aligns_with_the_image_in_itk_and_nibabel(image_path, tmp_path):
    [series] = CtVolumeReader([image_path]).read_volumes()
    save_volume(series, tmp_path / "volume.npy")
    grid, mask_path = load_grid(tmp_path / "volume.npy"), tmp_path / "mask.nii.gz"
    write_mask((series.volume.hu > 900).view(np.uint8), grid, mask_path, model_labelled=True)
    image, mask = SimpleITK.ReadImage(image_path), SimpleITK.ReadImage(mask_path)
    resampled = SimpleITK.Resample(mask, image, interpolator=SimpleITK.sitkNearestNeighbor)
    assert np.array_equal(SimpleITK.GetArrayFromImage(resampled).T, HU > 900)
    source, written = nibabel.load(image_path).header, nibabel.load(mask_path).header
    for field in ("qform_code", "sform_code", "xyzt_units"):
        assert written[field] == source[field]
    assert np.array_equal(written.get_qform(), source.get_qform())
    assert np.array_equal(written.get_sform(), source.get_sform())


@pytest.mark.parametrize("orientation", [None, "SAR"])
def test_mask_from_itk_is_read_onto_the_same_voxels(image_path, tmp_path, orientation):
    mask = SimpleITK.ReadImage(image_path) > 900
    mask = SimpleITK.DICOMOrient(mask, orientation) if orientation else mask
    SimpleITK.WriteImage(mask, tmp_path / "1.label.nii.gz")
    [series] = CtVolumeReader(find_files([tmp_path])).read_volumes()
    assert np.array_equal(series.mask.classes, series.volume.hu > 900)


def test_load_grid_opens_a_0_3_0_file_with_scanner_transforms(tmp_path):
    (tmp_path / "volume.json").write_text(f'{{"shape":[6,8,11],"affine":{SFORM.tolist()}}}')
    grid = load_grid(tmp_path / "volume.npy")
    write_mask(np.zeros((11, 8, 6), np.uint8), grid, tmp_path / "mask.nii", model_labelled=False)
    header = nibabel.load(tmp_path / "mask.nii").header
    for affine, code in (header.get_qform(coded=True), header.get_sform(coded=True)):
        assert (affine, code) == (pytest.approx(SFORM), 1)
