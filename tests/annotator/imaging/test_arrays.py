import cv2
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid

from annotator.imaging.arrays import convert_array_to_frames, decode_dicom_dataset
from annotator.imaging.images import read_image
from learners.errors import UserError


@pytest.mark.parametrize(
    ("dtype", "maximum"), [(np.uint8, 200), (np.uint16, 1023), (np.uint16, 65535)]
)
@pytest.mark.parametrize("channels", [[0], [2, 1, 0], [2, 1, 0, 3]])
def test_convert_array_matches_the_png_file(tmp_path, dtype, maximum, channels):
    bgra = np.random.default_rng(0).integers(0, maximum, (48, 64, 4), dtype)
    cv2.imwrite(str(tmp_path / "a.png"), bgra[..., : len(channels)])
    [frame] = convert_array_to_frames(bgra[..., channels])
    assert np.array_equal(frame, read_image(tmp_path / "a.png"))


@pytest.mark.parametrize(("minimum", "maximum"), [(0, 1), (-3, 900)])
def test_convert_array_matches_the_float_tiff_file(tmp_path, minimum, maximum):
    array = np.random.default_rng(0).uniform(minimum, maximum, (48, 64)).astype(np.float32)
    Image.fromarray(array).save(tmp_path / "a.tif")
    assert np.array_equal(convert_array_to_frames(array), [read_image(tmp_path / "a.tif")])


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        (np.int16, 4, -500),
        (">u2", 16, 0),
        (np.int64, 1, 10**12),
        (np.float16, 1, 0),
        (np.float64, 1 / 255, 0),
        (np.float64, 1e-60, 0),
        (np.float64, 1e300, -1e302),
    ],
)
def test_convert_array_is_invariant_to_type_and_range(ramp_image, dtype, gain, offset):
    [frame] = convert_array_to_frames((ramp_image.astype(float) * gain + offset).astype(dtype))
    assert frame.dtype == np.uint8
    assert np.array_equal(frame, ramp_image)


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(4)])
def test_convert_array_matches_the_cine_file(tmp_path, ramp_image, scan_one, gain):
    stack = np.stack([ramp_image, ramp_image // 2, ramp_image[::-1]]) * gain
    first, *others = map(Image.fromarray, stack)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    expected = scan_one(tmp_path / "a.tif").frames
    assert np.array_equal(convert_array_to_frames(stack), expected)
    assert np.array_equal(convert_array_to_frames(np.stack([stack] * 3, axis=-1)), expected)


def test_convert_array_does_not_copy_an_8_bit_frame(ramp_image):
    assert convert_array_to_frames(ramp_image)[0] is ramp_image


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        ([[1, 2], [3, 4]], "NumPy array, not list"),
        (np.zeros((8, 8), bool), "dtype bool"),
        (np.zeros((8, 8), complex), "dtype complex128"),
        (np.array([[0, np.nan], [np.inf, 1]]), "2 NaN or infinite values"),
        (np.zeros(8), r"shape \(8,\)"),
        (np.zeros((64, 64, 2)), r"shape \(64, 64, 2\)"),
        (np.zeros((64, 64, 20)), r"shape \(64, 64, 20\)"),
        (np.zeros((2, 3, 8, 8)), r"shape \(2, 3, 8, 8\)"),
        (np.zeros((0, 8, 8)), "no pixels"),
        (np.broadcast_to(0.0, (10**5, 10**5)), "past the limit"),
    ],
)
def test_convert_array_rejects_invalid_input(array, expected):
    with pytest.raises(UserError, match=expected):
        convert_array_to_frames(array)


@pytest.mark.parametrize("encoding", ["uncompressed", "rle", "no file meta"])
def test_decode_dataset_matches_the_file_and_is_repeatable(
    make_dicom, scan_one, ramp_image, encoding
):
    tags = {"PixelAspectRatio": [2, 1], "FrameTime": 40, "BurnedInAnnotation": "YES"}
    dataset = make_dicom(np.stack([ramp_image] * 2).astype(np.uint16), 10, "MONOCHROME1", **tags)
    if encoding == "rle":
        dataset.compress(uid.RLELossless)
    expected = scan_one(dataset)
    if encoding == "no file meta":
        del dataset.file_meta
    for _ in range(2):
        series = decode_dicom_dataset(dataset)
        assert np.array_equal(series.frames, expected.frames)
        assert (series.identity, series.acquisition) == (expected.identity, expected.acquisition)
        assert series.must_contain_text


def test_decode_dataset_matches_a_real_cine_file(shared_data, scan_one):
    path = shared_data / "dicom" / "cine_96_frames.dcm"
    assert np.array_equal(decode_dicom_dataset(dcmread(path)).frames[40], scan_one(path).frames[40])


def test_decode_dataset_rejects_other_modalities_and_missing_pixels(make_dicom, ramp_image):
    with pytest.raises(UserError, match="not an angiogram: MR image"):
        decode_dicom_dataset(make_dicom(ramp_image, Modality="MR"))
    dataset = make_dicom(ramp_image)
    del dataset.PixelData
    with pytest.raises(UserError, match="no PixelData"):
        decode_dicom_dataset(dataset)
