import numpy as np
import pytest

from annotator.imaging.volumes.intensities import check_hounsfield_units
from annotator.imaging.volumes.nifti import NiftiFile
from learners.errors import UserError

RNG = np.random.default_rng(0)
# Air, lung, fat, muscle, contrast and bone, with noise.
TISSUE_HU = RNG.choice([-1000, -800, -100, 40, 400, 1000], 8000, p=[0.2, 0.3, 0.1, 0.28, 0.1, 0.02])
CHEST = (TISSUE_HU + RNG.normal(0, 20, 8000)).reshape(20, 20, 20)


def pad_volume(values, padding):
    return np.pad(values, 5, constant_values=padding)


ACCEPTED = {
    "original": lambda hu: hu,
    "padded": lambda hu: pad_volume(hu, -3024),
    "nan padded": lambda hu: pad_volume(hu, np.nan),
    "clipped": lambda hu: hu.clip(-200, 800),
    "cropped to the heart": lambda hu: hu[hu > -150],
    "with metal": lambda hu: np.append(hu, [30000] * 20),
}
REFUSED = {
    "unit interval": (lambda hu: (hu - hu.min()) / np.ptp(hu), "normalised"),
    "z-score": (lambda hu: (hu - hu.mean()) / hu.std(), "normalised"),
    "constant": (lambda hu: hu * 0 - 1000, "normalised"),
    "all nan": (lambda hu: hu * np.nan, "normalised"),
    "display window": (lambda hu: (hu / 4 + 100).clip(0, 255), "8-bit"),
    "offset 1000": (lambda hu: hu + 1000, "offset"),
    "offset 1024": (lambda hu: (hu + 1024).clip(0), "offset"),
    "offset and padded": (lambda hu: pad_volume(hu + 1024, -2000), "offset"),
    "offset 32768": (lambda hu: hu + 32768, "outside a scanner's range"),
    "offset applied twice": (lambda hu: hu - 1024, "outside a scanner's range"),
    "times ten": (lambda hu: hu * 10, "outside a scanner's range"),
    "wrong slope": (lambda hu: (hu + 1024) / 10 - 1024, "none is soft tissue"),
}


@pytest.fixture(params=["synthetic", "aorta", "pulmonary"])
def chest_hu(request):
    if request.param == "synthetic":
        return CHEST
    path = request.getfixturevalue("shared_data") / "ct" / request.param / "ct_cropped.nii.gz"
    return NiftiFile.read(path, "ct").values[::3, ::3, ::3].astype(float)


@pytest.mark.parametrize("name", ACCEPTED)
def test_check_hounsfield_units_accepts_ct_values(chest_hu, name):
    assert check_hounsfield_units(ACCEPTED[name](chest_hu)) is None


@pytest.mark.parametrize("name", REFUSED)
def test_check_hounsfield_units_rejects_other_scales_with_their_cause(chest_hu, name):
    transform, cause = REFUSED[name]
    with pytest.raises(UserError, match=f"not a CT in Hounsfield units.*{cause}"):
        check_hounsfield_units(transform(chest_hu))
