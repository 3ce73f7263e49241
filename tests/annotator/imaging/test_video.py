import av
import cv2
import numpy as np
import pytest

from annotator.imaging.records import FileError

ENCODINGS = [("mp4", "mp4v"), ("avi", "MJPG"), ("avi", "FFV1"), ("mp4", "h264")]


def write_video(path, codec, frames):
    if codec != "h264":
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 15, (64, 48))
        for frame in frames:
            writer.write(np.dstack([frame] * 3))
        writer.release()
        return
    with av.open(str(path), "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("h264", 15, width=64, height=48)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([frame] * 3), "rgb24")))
        video.mux(stream.encode())


@pytest.mark.parametrize(("suffix", "codec"), ENCODINGS)
def test_read_video_returns_frames_in_order(tmp_path, ramp_image, scan_one, suffix, codec):
    frames = np.stack([np.roll(ramp_image, 4 * step, axis=1) for step in range(12)])
    write_video(tmp_path / f"a.{suffix}", codec, frames)
    series = scan_one(tmp_path / f"a.{suffix}")
    assert series.acquisition.frames_per_second == pytest.approx(15)
    assert np.abs(np.array(series.frames, int) - frames).mean() < 3


@pytest.mark.parametrize(("suffix", "codec"), ENCODINGS)
def test_read_video_rejects_a_truncated_file_without_logging(
    tmp_path, scan_one, suffix, codec, capfd
):
    path = tmp_path / f"a.{suffix}"
    write_video(path, codec, np.random.default_rng(0).integers(0, 255, (12, 48, 64), np.uint8))
    content = path.read_bytes()
    capfd.readouterr()
    for fraction in (0.01, 0.3, 0.6, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        assert isinstance(scan_one(path), FileError)
    assert capfd.readouterr().err == ""


def test_scan_does_not_follow_a_playlist_named_as_a_video(tmp_path, ramp_image, scan_one):
    write_video(tmp_path / "real.avi", "MJPG", [ramp_image])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.avi\n")
    assert isinstance(scan_one(tmp_path / "list.mp4"), FileError)
