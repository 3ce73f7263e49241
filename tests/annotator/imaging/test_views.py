import pytest

from annotator.imaging.records import Acquisition
from annotator.imaging.views import format_view


@pytest.mark.parametrize(
    ("angles", "expected"),
    [
        ((None, None), ""),
        ((-30.2, 19.6), "RAO 30, CRA 20"),
        ((45, -25), "LAO 45, CAU 25"),
        ((0.3, 0), "AP"),
        ((0, 35), "AP, CRA 35"),
        ((None, -20), "CAU 20"),
    ],
)
def test_format_view_follows_the_dicom_signs(angles, expected):
    assert format_view(Acquisition(*angles)) == expected
