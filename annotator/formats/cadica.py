"""The CADICA layout: selectedVideos/PATIENT/VIDEO, with graded boxes on selected frames."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from annotator.formats.base import attributions
from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.label_files import (
    parse_number,
    parse_rows,
    prefix_errors_with_line,
    read_label_file,
)
from annotator.formats.base.label_names import STENT_CLASS_NAME, parse_grade
from annotator.formats.base.reader import (
    DatasetImporter,
    build_lesion_label,
    open_frame,
    validate_region,
)
from annotator.formats.base.writer import DatasetExporter, format_decimal
from annotator.imaging.discovery.file_types import read_prefix
from annotator.imaging.records import LabelledDataset, LabelledFrame
from learners.errors import UserError
from learners.plurals import format_count
from learners.regions import Region
from learners.shapes import Box, SizeHW
from learners.tasks import STENOSIS, Task

_UNGRADED = "ungraded"
_VIDEO_LIST_BY_HAS_LESION = {True: "lesionVideos.txt", False: "nonlesionVideos.txt"}
_VIDEO_NAME = re.compile(r"v\d+", re.IGNORECASE)


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each CADICA directory tree among the input files."""
    videos: dict[Path, None] = {}
    for file in file_index.list_files(".txt"):
        if file.name.lower().endswith("_selectedframes.txt"):
            videos[file.parent] = None
        elif file.name in _VIDEO_LIST_BY_HAS_LESION.values():
            entries = file_index.list_directory(file.parent)
            videos.update(
                {entries[name]: None for name in sorted(entries) if _VIDEO_NAME.fullmatch(name)}
            )
        elif file.parent.name == "groundtruth" and _VIDEO_NAME.fullmatch(file.parent.parent.name):
            videos[file.parent.parent] = None
    by_root = defaultdict(list)
    for video in videos:
        by_root[_get_root(video)].append(video)
    return [_read_dataset(root, videos, file_index) for root, videos in by_root.items()]


def write(exporter: DatasetExporter) -> None:
    """Write each series as a video and each region as a box. Only stenoses are supported."""
    if exporter.task is not Task.STENOSIS:
        raise UserError(
            f"format cadica holds stenoses, not task {exporter.task}; use another format"
        )
    patients: dict[str, dict[str, list[LabelledFrame]]] = defaultdict(lambda: defaultdict(list))
    for frame in exporter.frames:
        series = frame.series or frame.name
        patients[frame.patient or series][series].append(frame)
    for patient_index, videos in enumerate(patients.values(), 1):
        patient = f"p{patient_index}"
        video_lists = {True: "", False: ""}
        for video_index, frames in enumerate(videos.values(), 1):
            has_lesion = any(frame.labels[exporter.task] for frame in frames)
            _write_video(exporter, patient, f"v{video_index}", frames, has_lesion)
            video_lists[has_lesion] += f"v{video_index}\n"
        for has_lesion, name in _VIDEO_LIST_BY_HAS_LESION.items():
            exporter.write_file(f"selectedVideos/{patient}/{name}", video_lists[has_lesion])
    subject = "frames renamed as CADICA's are (the manifest keeps the names)"
    exporter.add_note(subject, len(exporter.frames))


def _write_video(
    exporter: DatasetExporter,
    patient: str,
    video: str,
    frames: list[LabelledFrame],
    has_lesion: bool,
) -> None:
    directory = f"selectedVideos/{patient}/{video}"
    stems = [f"{patient}_{video}_{index:05}" for index in range(1, len(frames) + 1)]
    for stem, frame in zip(stems, frames, strict=True):
        regions = frame.labels[exporter.task]
        content = "".join(_format_row(exporter, region, frame.size_hw) for region in regions)
        exporter.write_image(frame, f"{directory}/input/{stem}.png")
        if has_lesion:
            exporter.write_file(f"{directory}/groundtruth/{stem}.txt", content)
        exporter.count_omitted_fields(frame, "score", "measurement", "segment")
        exporter.count_omitted_reader_values(frame)
        exporter.record_frame(frame, content.encode(), stem)
    frame_list = "".join(stem + "\n" for stem in stems)
    exporter.write_file(f"{directory}/{patient}_{video}_selectedFrames.txt", frame_list)


def _format_row(exporter: DatasetExporter, region: Region, size_hw: SizeHW) -> str:
    box = exporter.convert_to_box(region.shape, size_hw)
    if not (region.grade or region.is_stent):
        exporter.add_note(f"regions without a grade, written as '{_UNGRADED}'")
    numbers = (box.left, box.top, box.right - box.left, box.bottom - box.top)
    grade_name = region.grade or (STENT_CLASS_NAME if region.is_stent else _UNGRADED)
    return f"{' '.join(map(format_decimal, numbers))} {grade_name}\n"


def _get_root(video: Path) -> Path:
    parent = video.parent.parent
    return parent.parent if parent.name == "selectedVideos" else parent


def _read_dataset(root: Path, videos: list[Path], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter("cadica", root, file_index)
    entries = file_index.list_directory(root)
    clinical_table = entries.get("metadata.xlsx")
    importer.claim_files(
        entries[name] for name in ("metadata.xlsx", "readme.txt") if name in entries
    )
    if unselected := entries.get("nonselectedVideos"):
        images = [path for path in file_index.input_images if path.is_relative_to(unselected)]
        importer.ignore_files(images)
        importer.add_note("frames that were not selected, left out", len(images))
    is_published = clinical_table or b"CADICA" in read_prefix(root / "readme.txt", 1000)
    attribution = attributions.CADICA if is_published else None
    for video in videos:
        importer.claim_files(video.rglob("*.*"))
        importer.claim_files(video.parent / name for name in _VIDEO_LIST_BY_HAS_LESION.values())
        frame_list = video / f"{video.parent.name}_{video.name}_selectedFrames.txt"
        with importer.capture_errors(frame_list):
            _read_video(frame_list, importer, file_index, attribution)
    dataset = importer.build_dataset(root / "selectedVideos", task=Task.STENOSIS)
    # CADICA labels lesions of every grade, so it implies the `lesion` task. Our exports do not.
    frames = dataset.frames if importer.manifest else list(map(_add_lesion_label, dataset.frames))
    return replace(dataset, frames=frames, clinical_table=clinical_table)


def _add_lesion_label(frame: LabelledFrame) -> LabelledFrame:
    lesion = build_lesion_label(frame.labels[Task.STENOSIS], frame.size_hw)
    as_stored = frame.as_stored and _add_lesion_label(frame.as_stored)
    return replace(frame, labels={**frame.labels, Task.LESION: lesion}, as_stored=as_stored)


def _read_video(
    frame_list: Path, importer: DatasetImporter, file_index: FileIndex, attribution: str | None
) -> None:
    """Add the frames that a video's selectedFrames.txt, `frame_list`, names."""
    video = frame_list.parent
    patient = video.parent.name
    series = f"{patient}_{video.name}"
    selected = dict.fromkeys(_read_name_list(frame_list))
    if not selected:
        raise ValueError("the list of selected frames has 0 entries")
    groundtruth_files = file_index.list_directory(video / "groundtruth").values()
    label_files = {
        file.stem.lower(): file for file in groundtruth_files if file.suffix.lower() == ".txt"
    }
    images = {image.stem.lower(): image for image in file_index.list_images(video / "input")}
    negative_list = video.parent / _VIDEO_LIST_BY_HAS_LESION[False]
    is_negative = negative_list.is_file() and video.name.lower() in _read_name_list(negative_list)
    importer.add_note("label files without an image", len(label_files.keys() - images))
    importer.add_note(
        "selected frames without an image", len(selected.keys() - images - label_files.keys())
    )
    importer.add_note("frames that were not selected, left out", len(images.keys() - selected))
    importer.ignore_files(image for stem, image in images.items() if stem not in selected)
    split = file_index.infer_split(_get_root(video))
    for stem in filter(images.__contains__, selected):
        file = label_files.get(stem)
        with importer.capture_errors(file or images[stem]):
            if not (file or is_negative):
                raise ValueError(f"no label file, but the video is not in {negative_list.name}")
            frame = open_frame(images[stem])
            content = read_label_file(file) if file else b""
            regions = [
                _parse_region(line_number, fields, frame.size_hw)
                for line_number, fields in parse_rows(content)
            ]
            if not (regions or is_negative or importer.manifest):
                raise ValueError(f"the file is empty, but the video is not in {negative_list.name}")
            if regions and is_negative:
                boxes = format_count(len(regions), "box", "boxes")
                raise ValueError(f"{boxes}, but the video is in {negative_list.name}")
            frame = replace(
                frame, split=split, patient=patient, series=series, attribution=attribution
            )
            importer.add_frame(frame, regions, content)


def _read_name_list(path: Path) -> list[str]:
    rows = parse_rows(read_label_file(path))
    return [name.lower().removesuffix(".png") for _, names in rows for name in names]


def _parse_region(line_number: int, fields: list[str], size_hw: SizeHW) -> Region:
    with prefix_errors_with_line(line_number):
        if len(fields) != 5:
            content = format_count(len(fields), "field")
            raise ValueError(f"a row needs x, y, width, height and grade, not {content}")
        left, top, width, height = map(parse_number, fields[:4])
        is_stent = fields[4].lower() == STENT_CLASS_NAME
        grade = None if is_stent or fields[4].lower() == _UNGRADED else parse_grade(fields[4])
        box = Box(left, top, left + width, top + height)
        return validate_region(Region(STENOSIS, box, grade=grade, is_stent=is_stent), size_hw)
