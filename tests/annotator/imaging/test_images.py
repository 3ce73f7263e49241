import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from annotator.imaging.images import read_image, read_image_size
from learners.errors import UserError


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(suffix, mode) for suffix in ("png", "bmp", "tif") for mode in ("L", "RGB", "RGBA", "P")]
    + [("png", "LA")],
)
def test_read_image_preserves_8_bit_grey_values(tmp_path, ramp_image, suffix, mode):
    path = tmp_path / f"é.{suffix}"
    Image.fromarray(ramp_image).convert(mode).save(path)
    assert np.array_equal(read_image(path), ramp_image)
    assert read_image_size(path) == ramp_image.shape


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("gain", [4, 16, 257])
@pytest.mark.parametrize("channels", [1, 3])
def test_read_image_stretches_16_bit_values_over_the_grey_range(
    tmp_path, ramp_image, suffix, gain, channels
):
    values = np.dstack([ramp_image.astype(np.uint16) * gain] * channels)
    values[0, 0] = 65535
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), values)
    assert np.abs(read_image(tmp_path / f"a.{suffix}") - ramp_image.astype(int))[1:].max() <= 1


def test_read_image_windows_a_float_tiff(tmp_path, ramp_image):
    Image.fromarray(ramp_image.astype(np.float32) / 255).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), ramp_image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_read_image_applies_exif_orientation(tmp_path, ramp_image, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    source = Image.fromarray(ramp_image)
    source.save(path, exif=exif, quality=100) if suffix == "jpg" else source.save(path, exif=exif)
    source.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(source), int)
    assert read_image_size(path) == expected.shape
    assert np.abs(read_image(path) - expected).max() <= 2


def test_read_image_ignores_invalid_exif_data(tmp_path, ramp_image):
    Image.fromarray(ramp_image).save(tmp_path / "a.png", exif=b"Exif\0\0invalid")
    assert np.array_equal(read_image(tmp_path / "a.png"), ramp_image)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.9])
def test_read_image_rejects_a_truncated_file_without_logging(
    tmp_path, ramp_image, suffix, fraction, capfd
):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(ramp_image).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(UserError):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_read_image_rejects_an_oversized_header(tmp_path, ramp_image):
    data = bytearray(cv2.imencode(".png", ramp_image)[1])
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UserError, match="50000 x 50000 pixels is past the limit"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(4)])
def test_read_image_frames_applies_one_window_to_all_tiff_pages(
    tmp_path, ramp_image, scan_one, gain
):
    pages = [Image.fromarray(page * gain) for page in (ramp_image, ramp_image // 2, ramp_image)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    series = scan_one(tmp_path / "a.tif")
    assert not series.is_still_image_file
    means = [frame.mean() / ramp_image.mean() for frame in series.frames]
    assert means == pytest.approx([1, 0.5, 1], abs=0.04)


def test_read_image_frames_rejects_pages_of_different_sizes(tmp_path, ramp_image, scan_one):
    other = Image.fromarray(ramp_image[:20])
    Image.fromarray(ramp_image).save(tmp_path / "a.tif", save_all=True, append_images=[other])
    assert "differ in size" in scan_one(tmp_path / "a.tif").cause
