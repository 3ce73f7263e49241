"""The lesion report's speed and memory, and how well it tells which arteries a frame shows.

python -m benchmarks.report speed CINE.dcm
python -m benchmarks.report arteries ARCADE
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from pydicom import Dataset, FileMetaDataset, uid

from annotator.imaging.discovery.scan import scan_files
from annotator.imaging.records import DecodedSeries
from annotator.prediction.suggester import Suggester
from benchmarks.arcade import read_frames
from learners.angiography import anatomy
from learners.registry import STARTER
from learners.shapes import Image
from learners.tasks import Task

CINE_COUNT = 10
FRAME_COUNT = 60
STUDY_COUNTS = (2, 20)

app = typer.Typer()


def write_cines(frames: Sequence[Image], directory: Path, study_numbers: Sequence[int]) -> Path:
    """Write a cine for each of `study_numbers`. They are evenly spaced windows of `frames`."""
    directory.mkdir()
    starts = np.linspace(0, len(frames) - FRAME_COUNT, len(study_numbers)).astype(int)
    for index, (start, study_number) in enumerate(zip(starts, study_numbers, strict=True)):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID, dataset.Modality = uid.XRayAngiographicImageStorage, "XA"
        dataset.PatientID, dataset.StudyInstanceUID = f"P{study_number}", f"2.25.1.{study_number}"
        dataset.set_pixel_data(np.stack(frames[start : start + FRAME_COUNT]), "MONOCHROME2", 8)
        dataset.save_as(directory / f"IM{index}", enforce_file_format=True)
    return directory


def measure_command(directory: Path, *arguments: str | Path) -> tuple[float, int]:
    """Run `annotator` in `directory`, and return its CPU seconds and its peak memory in MiB."""
    environment = os.environ | {"XDG_CONFIG_HOME": str(directory), "ANNOTATOR_WORKSPACE": ""}
    command = [sys.executable, "-m", "annotator", *map(str, arguments)]
    with subprocess.Popen(command, cwd=directory, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


@app.command("speed")
def print_speed(cine_path: Path) -> None:
    """Compare `report` with `predict --all-frames`. The cine needs 60 frames or more."""
    [series] = scan_files([cine_path])
    assert isinstance(series, DecodedSeries), series
    with TemporaryDirectory() as name:
        directory = Path(name)
        study = write_cines(series.frames, directory / "study", [1] * CINE_COUNT)
        report_s, _ = measure_command(directory, "report", study, "--out", "report")
        predict_s, _ = measure_command(
            directory, "predict", study, "--all-frames", "--out", "all.json"
        )
        print(f"report {report_s:.1f} s, predict {predict_s:.1f} s: {report_s / predict_s:.2f}")
        for count in STUDY_COUNTS:
            studies = write_cines(series.frames, directory / f"in{count}", range(1, count + 1))
            _, peak_mib = measure_command(directory, "report", studies, "--out", f"out{count}")
            print(f"{count} studies of one cine: {peak_mib} MiB", flush=True)


@app.command("arteries")
def print_artery_scores(arcade: Path) -> None:
    """Compare the arteries that count as seen by the starter's segments and by ARCADE's."""
    model = Suggester(STARTER, Task.SEGMENTS)
    counts: Counter[tuple[anatomy.Artery, bool, bool]] = Counter()
    for frame in read_frames(arcade, Task.SEGMENTS, "val"):
        [segments] = model.suggest([frame.load()])
        seen = anatomy.find_visible_arteries(anatomy.select_injected_tree(segments), frame.size_hw)
        expected = anatomy.find_visible_arteries(frame.labels[Task.SEGMENTS], frame.size_hw)
        counts.update((artery, artery in expected, artery in seen) for artery in anatomy.Artery)
    for artery in anatomy.Artery:
        for is_expected, name in ((True, "shown"), (False, "not shown")):
            seen_count = counts[artery, is_expected, True]
            total = seen_count + counts[artery, is_expected, False]
            print(f"{artery}, {name}: seen on {seen_count} of {total} frames")


if __name__ == "__main__":
    app()
