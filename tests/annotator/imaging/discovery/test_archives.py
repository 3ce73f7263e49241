import io
import subprocess
import sys
import tempfile
import zipfile

import cv2
import numpy as np

from annotator.imaging import limits
from annotator.imaging.discovery.scan import SkipReason, scan_files
from annotator.imaging.records import DecodedSeries, FileError


def build_zip(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, bytes(content))
    return buffer.getvalue()


def test_scan_reads_members_and_ignores_their_paths_when_unpacking(
    tmp_path, ramp_image, monkeypatch
):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    png = cv2.imencode(".png", ramp_image)[1]
    names = ["../../up.png", f"{tmp_path}/absolute.png", "directory\\windows.png"]
    inner = {"inner.zip": build_zip({"deep.png": png})}
    (tmp_path / "a.zip").write_bytes(build_zip(dict.fromkeys(names, png) | inner))
    frames_by_name = {item.name: item.frames[0] for item in scan_files([tmp_path / "a.zip"])}
    assert set(frames_by_name) == {"up.png", "absolute.png", "windows.png", "deep.png"}
    assert all(np.array_equal(frame, ramp_image) for frame in frames_by_name.values())
    assert {path.name for path in tmp_path.rglob("*")} == {"a.zip", "temporary"}


def test_scan_continues_after_a_corrupt_member(tmp_path, ramp_image):
    png = cv2.imencode(".png", ramp_image)[1]
    members = {"1.png": b"0123456789", "2.png": png, "__MACOSX/._2.png": b"\0\5\x16\7"}
    content = build_zip(members, zipfile.ZIP_STORED)
    (tmp_path / "a.zip").write_bytes(content.replace(b"0123456789", b"9876543210"))
    assert [type(item) for item in scan_files([tmp_path / "a.zip"])] == [
        FileError,
        DecodedSeries,
        SkipReason,
    ]


def test_open_archive_limits_the_nesting_depth(tmp_path, scan_one):
    content = build_zip({"a.txt": b"a"})
    for depth in range(1, 5):
        (tmp_path / "a.zip").write_bytes(content)
        assert ("nested past the limit" in str(scan_one(tmp_path / "a.zip"))) == (depth > 3)
        content = build_zip({"a.zip": content})


def test_open_archive_shares_one_quota_among_nested_archives(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1_500_000)
    inner = build_zip({"zeros.txt": bytes(1_000_000)})
    (tmp_path / "a.zip").write_bytes(build_zip({"1.zip": inner, "2.zip": inner}))
    first, second = scan_files([tmp_path / "a.zip"])
    assert first == SkipReason("document")
    assert "unpacks to past the limit" in second.cause


def test_scan_rejects_oversized_files_within_memory_and_cpu_limits(
    tmp_path, make_dicom, ramp_image
):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(1000))
        archive.filelist[0].file_size = 3 * 2**30
    make_dicom(ramp_image, NumberOfFrames=10**9).save_as(tmp_path / "b", enforce_file_format=True)
    program = """
import pathlib, resource, sys
from annotator.imaging.dicom import reader as dicom
from annotator.imaging.discovery import scan
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
print(*scan.scan_files(scan.find_files([pathlib.Path(sys.argv[1])])))
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.count("past the limit") == 2
