from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from pydicom import Dataset

RECTANGLE = {
    "ShutterShape": "RECTANGULAR",
    "ShutterLeftVerticalEdge": 11,
    "ShutterRightVerticalEdge": 50,
    "ShutterUpperHorizontalEdge": 6,
    "ShutterLowerHorizontalEdge": 40,
}
CIRCLE = {
    "ShutterShape": "CIRCULAR",
    "CenterOfCircularShutter": [21, 41],
    "RadiusOfCircularShutter": 15,
}
TRIANGLE = {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [3, 5, 3, 60, 30, 5]}
UNIFORM = np.full((48, 64), 100, np.uint8)


def create_functional_group(sequence_keyword, **tags):
    item, group = Dataset(), Dataset()
    item.update(tags)
    setattr(group, sequence_keyword, [item])
    return group


@pytest.mark.parametrize(
    ("tags", "expected_xywh", "expected_area"),
    [
        (RECTANGLE, (10, 5, 40, 35), 1400),
        (CIRCLE, (25, 5, 31, 31), 707),
        (TRIANGLE, (4, 2, 56, 28), 790),
        (RECTANGLE | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]}, (25, 5, 25, 31), 620),
        (RECTANGLE | {"ShutterRightVerticalEdge": 0}, (0, 0, 64, 48), 3072),
        (RECTANGLE | {"ShutterRightVerticalEdge": None}, (0, 0, 64, 48), 3072),
    ],
)
@pytest.mark.parametrize("is_enhanced", [False, True])
def test_read_series_blanks_pixels_behind_the_shutter(
    make_dicom, scan_one, tags, expected_xywh, expected_area, is_enhanced
):
    if is_enhanced:
        group = create_functional_group("FrameDisplayShutterSequence", **tags)
        tags = {"SharedFunctionalGroupsSequence": [group]}
    for frame in scan_one(make_dicom(np.stack([UNIFORM] * 2), **tags)).frames:
        assert cv2.boundingRect(frame) == expected_xywh
        assert np.count_nonzero(frame == 100) == pytest.approx(expected_area, rel=0.03)


@pytest.mark.parametrize(
    ("tags", "expected_hw"),
    [
        ({"PixelAspectRatio": [2, 1]}, (96, 64)),
        ({"PixelAspectRatio": [2, 3]}, (48, 96)),
        ({"ImagerPixelSpacing": [0.4, 0.2]}, (96, 64)),
        ({"PixelSpacing": [0.2, 0.4], "PixelAspectRatio": [1, 2]}, (48, 128)),
        ({"PixelAspectRatio": [0, 0]}, (48, 64)),
        ({"PixelAspectRatio": [100_000, 1]}, (48, 64)),
    ],
)
def test_read_series_resamples_to_square_pixels(
    make_dicom, scan_one, ramp_image, tags, expected_hw
):
    [frame] = scan_one(make_dicom(ramp_image, **tags)).frames
    assert frame.shape == expected_hw
    assert np.abs(cv2.resize(frame, (64, 48)) - ramp_image.astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PositionerPrimaryAngleIncrement": [0, 25, 70]}, [-60, -35, 10]),
        ({"PositionerPrimaryAngleIncrement": 30}, [-60, -30, 0]),
        ({"PositionerPrimaryAngleIncrement": [0, 25]}, [-60, None, None]),
        ({}, [-60, None, None]),
        ({"PositionerMotion": "STATIC"}, [-60, -60, -60]),
        (
            {
                "PositionerPrimaryAngle": None,
                "PerFrameFunctionalGroupsSequence": [
                    create_functional_group(
                        "PositionerPositionSequence", PositionerPrimaryAngle=angle
                    )
                    for angle in (5, 10, 20)
                ],
            },
            [5, 10, 20],
        ),
    ],
)
def test_read_acquisition_gives_each_frame_its_angle(make_dicom, scan_one, tags, expected):
    tags = {"PositionerMotion": "DYNAMIC", "PositionerPrimaryAngle": -60} | tags
    acquisition = scan_one(make_dicom(np.stack([UNIFORM] * 3), **tags)).acquisition
    assert [acquisition.select_frame(index).primary_angle_deg for index in range(3)] == expected


@pytest.mark.parametrize("rotation_deg", [0, 90, 180, -90])
def test_read_video_applies_aspect_ratio_and_rotation(tmp_path, scan_one, ramp_image, rotation_deg):
    with av.open(str(tmp_path / "a.mp4"), "w") as video:
        stream = video.add_stream("h264", 15, width=64, height=48)
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(rotation_deg)
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([ramp_image] * 3), "rgb24")))
        video.mux(stream.encode())
    expected = np.rot90(cv2.resize(ramp_image, (128, 48)), rotation_deg // 90)
    assert np.abs(scan_one(tmp_path / "a.mp4").frames[0] - expected.astype(int)).mean() < 4
