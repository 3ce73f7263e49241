import shutil

import nibabel
import numpy as np
import pytest
from scipy.ndimage import center_of_mass, label

from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.volumes.nifti import NiftiFile


def read_volumes(*paths):
    return list(CtVolumeReader(find_files(paths)).read_volumes())


def test_real_aorta_is_bright_and_descends_posterior_and_left(shared_data, tmp_path):
    shutil.copy(shared_data / "ct/aorta/ct_cropped.nii.gz", tmp_path / "1.img.nii.gz")
    shutil.copy(shared_data / "ct/aorta/aorta.nii.gz", tmp_path / "1.label.nii.gz")
    [series] = read_volumes(tmp_path)
    aorta = series.mask.classes > 0
    assert 200 < np.median(series.volume.hu[aorta]) < 600
    through_heart = aorta[len(aorta) // 2]
    parts, _ = label(through_heart)
    ascending, descending = center_of_mass(through_heart, parts, [1, parts.max()])
    assert descending[0] > ascending[0] + 20
    assert descending[1] > ascending[1] + 10


def test_real_masks_without_label_names_are_rejected(shared_data):
    series, heart, artery = read_volumes(shared_data / "ct/pulmonary")
    assert series.mask is None
    assert "another grid: the mask has 233 x 167 x 191 voxels" in heart.cause
    assert "nothing says of what" in artery.cause


def test_real_mr_and_4d_files_are_rejected(shared_data):
    big_endian, nifti2, functional, reoriented = read_volumes(shared_data / "nifti")
    assert "4D, with 2 volumes" in nifti2.cause
    assert "4D, with 20 volumes" in functional.cause
    assert "not a CT in Hounsfield units" in big_endian.cause
    assert "not a CT in Hounsfield units" in reoriented.cause


@pytest.mark.parametrize("name", ["anatomical.nii", "reoriented_anat_moved.nii"])
def test_read_nifti_preserves_voxels_of_big_endian_and_reoriented_files(shared_data, name):
    path = shared_data / "nifti" / name
    in_ras = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()
    assert np.array_equal(NiftiFile.read(path, name).values, in_ras.T[:, ::-1, ::-1])
