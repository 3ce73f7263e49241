"""Measures the cost of ingesting a cine, and the IoU of boxes propagated to nearby frames.

Usage: python -m benchmarks.cines DATA, where DATA holds dicom/, danilov/ and cadica/.
"""

import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

import cv2
import pydicom
from defusedxml import ElementTree

from annotator.imaging.cine_previews import write_previews
from annotator.imaging.cine_storage import write_cine
from annotator.imaging.discovery.scan import scan_files
from annotator.imaging.images import read_image
from annotator.imaging.records import DecodedSeries
from learners.angiography.cine.key_frames import select_key_frames
from learners.angiography.cine.tracking import propagate_regions
from learners.regions import Region
from learners.shapes import Box, Image, Shape

REPEAT_COUNT = 9
MEMORY_CINE_COUNT = 50
MAX_FRAME_OFFSET = 3
BoxSequence = list[tuple[Image, list[Box]]]


def ingest_cine(cine_path: Path, directory: Path) -> None:
    (series,) = scan_files([cine_path])
    assert isinstance(series, DecodedSeries)
    for index in select_key_frames(series.frames):
        cv2.imwrite(str(directory / f"{index}.png"), series.frames[index])
    write_cine(series.frames, directory / "cine")


def report_memory(cine_path: Path, directory: Path) -> None:
    for count in range(1, MEMORY_CINE_COUNT + 1):
        ingest_cine(cine_path, directory)
        if count in (1, MEMORY_CINE_COUNT):
            peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(
                f"after {count} cines: peak {peak_mib:.0f} MiB, {time.process_time():.0f} s of CPU"
            )


def report_speed(cine_path: Path, directory: Path) -> None:
    jobs: dict[str, Callable[[], object]] = {
        "plain pydicom": lambda: pydicom.dcmread(cine_path).pixel_array,
        "scan, key frames, PNGs and copy": lambda: ingest_cine(cine_path, directory),
        "scan alone": lambda: list(scan_files([cine_path])),
        "JPEG previews": lambda: write_previews(directory / "cine", directory / "previews"),
    }
    durations_by_job = defaultdict(list)
    for _ in range(REPEAT_COUNT):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            durations_by_job[name].append(time.process_time() - start)
    for name, durations_s in durations_by_job.items():
        ratio = median(durations_s) / median(durations_by_job["plain pydicom"])
        print(f"{name:32} {1000 * median(durations_s):5.0f} ms of CPU, {ratio:.2f} x")
    print("key frames:", sorted(int(path.stem) for path in directory.glob("*.png")))
    for pattern in ("cine", "previews/*"):
        size_bytes = sum(path.stat().st_size for path in directory.glob(pattern))
        print(f"{pattern}: {size_bytes / 1e6:.1f} MB")


def read_danilov_boxes(image_path: Path) -> list[Box]:
    boxes = ElementTree.parse(image_path.with_suffix(".xml")).iter("bndbox")
    tags = ("xmin", "ymin", "xmax", "ymax")
    return [Box(*(float(box.findtext(tag)) for tag in tags)) for box in boxes]


def read_cadica_boxes(image_path: Path) -> list[Box]:
    labels = image_path.parents[1] / "groundtruth" / f"{image_path.stem}.txt"
    lines = labels.read_text().splitlines() if labels.exists() else []
    rows = [map(float, line.split()[:4]) for line in lines if line.strip()]
    return [Box(x, y, x + width, y + height) for x, y, width, height in rows]


def read_sequences(
    image_paths: list[Path], read_boxes: Callable[[Path], list[Box]]
) -> Iterator[BoxSequence]:
    """Yield each sequence of consecutive frames that all have boxes."""
    sequences = defaultdict(list)
    for index, image_path in enumerate(path for path in sorted(image_paths) if read_boxes(path)):
        video, number = image_path.stem.rsplit("_", 1)
        sequences[video, int(number) - index].append(
            (read_image(image_path), read_boxes(image_path))
        )
    yield from sequences.values()


def compute_best_iou(shape: Shape, boxes: list[Box]) -> float:
    geometry, reference_geometries = shape.geometry(), [box.geometry() for box in boxes]
    return max(
        geometry.intersection(other).area / geometry.union(other).area
        for other in reference_geometries
    )


def report_tracking(name: str, sequences: Iterator[BoxSequence]) -> None:
    candidate_count, tracked_ious, static_ious = 0, [], []
    for sequence in sequences:
        frames = [image for image, _ in sequence]
        for index, (_, boxes) in enumerate(sequence):
            offsets = [abs(other_index - index) for other_index in range(len(sequence))]
            neighbour_count = sum(0 < offset <= MAX_FRAME_OFFSET for offset in offsets)
            candidate_count += len(boxes) * neighbour_count
            source_regions = tuple(Region("stenosis", box) for box in boxes)
            propagated = propagate_regions(source_regions, frames, index, MAX_FRAME_OFFSET)
            for target_index, regions in propagated.items():
                _, target_boxes = sequence[target_index]
                tracked_ious += [compute_best_iou(region.shape, target_boxes) for region in regions]
                static_ious += [compute_best_iou(box, target_boxes) for box in boxes]
    print(f"{name}: {len(tracked_ious)} of {candidate_count} boxes propagated")
    for method, ious in (("tracked", tracked_ious), ("untracked", static_ious)):
        hit_rate = mean(iou >= 0.5 for iou in ious)
        print(f"  {method:14} mean IoU {mean(ious):.2f}, {hit_rate:.0%} at 0.5")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        report_memory(data / "dicom" / "cine_96_frames.dcm", Path(scratch))
        report_speed(data / "dicom" / "cine_96_frames.dcm", Path(scratch))
    report_tracking("Danilov", read_sequences(list(data.glob("danilov/*.bmp")), read_danilov_boxes))
    report_tracking(
        "CADICA", read_sequences(list(data.glob("cadica/**/input/*.png")), read_cadica_boxes)
    )
