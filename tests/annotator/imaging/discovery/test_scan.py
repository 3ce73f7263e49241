import io
import os
import subprocess
import sys
import zipfile
from collections import Counter
from contextlib import suppress

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet

from annotator.imaging.discovery.scan import SkipReason, find_files, format_skip_counts, scan_files
from annotator.imaging.records import DecodedSeries, FileError
from learners.errors import UserError
from tests.support.dicom_cd import set_encapsulated_frames


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(bytes(content))


def encode_dicom(file):
    buffer = io.BytesIO()
    file.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def test_find_files_lists_each_file_once_in_natural_order(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a/10", "a/2", "b", ".git/c"], b""))
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [path.name for path in find_files([tmp_path, tmp_path / "b"])] == ["2", "10", "b"]
    with pytest.raises(UserError, match="no such file"):
        find_files([tmp_path / "missing"])


def test_scan_continues_after_a_named_pipe_and_a_broken_link(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    (tmp_path / "b.png").symlink_to(tmp_path / "gone")
    pipe, link = scan_files(find_files([tmp_path]))
    assert pipe == SkipReason("other file")
    assert "missing" in link.cause


@pytest.mark.parametrize("is_zipped", [False, True])
def test_scan_reads_a_cds_angiograms_and_skips_its_other_files(
    tmp_path, make_dicom, ramp_image, is_zipped
):
    cd, png = tmp_path / "Zelda Müller", cv2.imencode(".png", ramp_image)[1]
    cd.mkdir()
    FileSet().write(cd)
    content = encode_dicom(make_dicom(ramp_image))
    write_files(cd, {"DICOM/1/IM1": content, "DICOM/2/IM1": content[:-99], "own/frame.png": png})
    write_files(cd, {"Viewer/view.exe": b"MZ", "Viewer/icons/logo.png": png, "README.TXT": b"BMI"})
    if is_zipped:
        with zipfile.ZipFile(tmp_path / "Zelda.zip", "w") as archive:
            for path in cd.rglob("*"):
                archive.write(path, path.relative_to(tmp_path))
    items = list(scan_files(find_files([tmp_path / "Zelda.zip" if is_zipped else cd])))
    assert sum(isinstance(item, DecodedSeries) for item in items) == 2
    (error,) = (item for item in items if isinstance(item, FileError))
    assert error.name.startswith("IM1 (file ")
    assert f"{len(content) - 99} bytes" in error.name
    line = format_skip_counts(Counter(item for item in items if isinstance(item, SkipReason)))
    assert line == "Skipped: viewer program file (2), DICOMDIR (1), document (1)"
    assert "zelda" not in repr(items).lower()


def test_scan_redacts_a_file_named_after_its_patient(tmp_path, make_dicom, ramp_image):
    content = encode_dicom(make_dicom(ramp_image))
    write_files(
        tmp_path, {"1_Zelda.dcm": content, "2_PX4711.dcm": content[:-9], "3_Mueller.dcm": b"x"}
    )
    names = [item.name.split()[0] for item in scan_files(find_files([tmp_path]))]
    assert names == ["1_*.dcm", "2_*.dcm", "3_*.dcm"]


def test_scan_consumes_its_input_lazily(tmp_path, ramp_image):
    write_files(tmp_path, dict.fromkeys(["1.png", "2.png"], cv2.imencode(".png", ramp_image)[1]))
    files = iter(find_files([tmp_path]))
    first = next(scan_files(files))
    assert (first.name, first.is_still_image_file) == ("1.png", True)
    assert next(files).name == "2.png"


def test_scan_module_imports_no_heavy_library():
    program = "import sys, annotator.imaging.discovery.scan; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydicom", "av", "imagecodecs", "torch"} & set(modules)


@pytest.fixture(scope="module")
def samples(make_dicom, ramp_image):
    deep = np.stack([ramp_image.astype(np.uint16)] * 2)
    files = [make_dicom(deep, 10, WindowCenter=100, WindowWidth=200) for _ in range(4)]
    files[0].compress(uid.RLELossless, generate_instance_uid=False)
    set_encapsulated_frames(files[1], uid.JPEGLSLossless, map(imagecodecs.jpegls_encode, deep))
    files[2].compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    images = [bytes(cv2.imencode(suffix, ramp_image)[1]) for suffix in (".png", ".jpg", ".tif")]
    return [*map(encode_dicom, files), *images]


@settings(max_examples=200)
@given(st.integers(0, 6), st.dictionaries(st.integers(0, 900), st.integers(0, 255), max_size=4))
def test_scan_gives_frames_or_an_error_for_mutated_files(
    tmp_path_factory, samples, sample_index, changes
):
    content = bytearray(samples[sample_index])
    for offset, value in changes.items():
        content[offset % len(content)] = value
    path = tmp_path_factory.getbasetemp() / "changed.dcm"
    path.write_bytes(content)
    (item,) = scan_files([path])
    if isinstance(item, DecodedSeries):
        with suppress(UserError):
            assert all(frame.dtype == np.uint8 and frame.ndim == 2 for frame in item.frames)
    else:
        assert changes
        assert "Zelda" not in str(item)
