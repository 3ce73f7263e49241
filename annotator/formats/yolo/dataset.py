"""YOLO: one text file for each image, with boxes or polygons in normalized coordinates."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import yaml

from annotator.formats.base.empty_frames import LABEL_STUDIO_NOTE, EmptyFramePolicy
from annotator.formats.base.file_index import IMAGE_DIRECTORY_NAMES, FileIndex, strip_upload_prefix
from annotator.formats.base.label_files import (
    decode_lines,
    parse_number,
    parse_rows,
    prefix_errors_with_line,
    read_label_file,
)
from annotator.formats.base.label_names import get_class_name
from annotator.formats.base.reader import (
    DatasetImporter,
    open_frame,
    partition_by_reader,
    validate_region,
)
from annotator.formats.base.writer import (
    DatasetExporter,
    compute_bounding_box,
    get_frame_stem,
    get_split_name,
)
from annotator.formats.yolo.polygons import split_into_polygons
from annotator.formats.yolo.split_lists import read_split_lists
from annotator.imaging.discovery.file_types import read_prefix
from annotator.imaging.records import LabelledDataset, Split
from learners.plurals import format_count
from learners.regions import Region
from learners.shapes import Box, Polygon, Shape, SizeHW

_CLASS_LIST_NAMES = ("classes.txt", "classes.names", "obj.names", "labels.txt", "_darknet.labels")
_YAML_SUFFIXES = (".yaml", ".yml")
_NAMES_KEY = re.compile(rb"""(^|[{,\r\xbf])\s*["']?names["']?\s*:""", re.MULTILINE)
_LABEL_ROW = re.compile(rb"\d+(\s+[01]?\.\d+){4}")
_MAX_OVERHANG_FRACTION = 0.05


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each class list and reader among the input files."""
    find_classes_file = cache(partial(_find_classes_file, file_index=file_index))
    by_directory = defaultdict(list)
    for file in file_index.list_files(".txt") or _list_label_files_near_yaml(file_index):
        if file.name.lower() not in _CLASS_LIST_NAMES and file not in file_index.claimed_files:
            by_directory[file.parent].append(file)
    groups: dict[Path | None, dict[Path, Path | None]] = defaultdict(dict)
    for directory, files in by_directory.items():
        image_directory = _find_image_directory(directory, file_index)
        images = {
            file: (image_directory and file_index.find_image_by_stem(image_directory, file.stem))
            or file_index.find_image_by_stem(directory, file.stem)
            for file in files
        }
        if not any(images.values()) and any(map(_contains_label_rows, files)):
            # CVAT and Label Studio export labels without images by default.
            images = {file: _find_separate_image(file, file_index) for file in files}
        if not image_directory:
            images = {file: image for file, image in images.items() if image}
        # A text file next to an image may be a caption, so require a class list or a label row.
        if images and (find_classes_file(directory) or any(map(_contains_label_rows, images))):
            groups[find_classes_file(directory)].update(images)
    return [
        _read_dataset(classes_file, part, file_index)
        for classes_file, images in groups.items()
        for part in partition_by_reader(images)
    ]


def write(exporter: DatasetExporter) -> None:
    """Write images/SPLIT, labels/SPLIT and data.yaml, as boxes only if all regions are boxes."""
    class_names = exporter.list_class_names()
    shapes = (region.shape for frame in exporter.frames for region in frame.labels[exporter.task])
    # Ultralytics cannot mix box rows and polygon rows in one dataset.
    has_only_boxes = all(isinstance(shape, Box) for shape in shapes)
    format_rows = _format_box if has_only_boxes else _format_polygons
    for frame in exporter.frames:
        rows = (
            [class_names.index(get_class_name(region)), *numbers]
            for region in frame.labels[exporter.task]
            for numbers in format_rows(region.shape, frame.size_hw)
        )
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
        split = get_split_name(frame)
        exporter.write_image(frame, f"images/{split}/{frame.name}")
        exporter.write_file(f"labels/{split}/{get_frame_stem(frame)}.txt", text)
        exporter.count_omitted_fields(frame, "score", "grade", "measurement", "segment")
        exporter.count_omitted_reader_values(frame)
        exporter.record_frame(frame, text)
    settings = {**_build_split_settings(exporter), "names": dict(enumerate(class_names))}
    exporter.write_file("data.yaml", yaml.safe_dump(settings, sort_keys=False))


def _build_split_settings(exporter: DatasetExporter) -> dict[str, list[str]]:
    present_splits = {get_split_name(frame) for frame in exporter.frames}
    splits_by_key = {
        "train": (Split.TRAIN, "unsplit"),
        "val": (Split.VALIDATION,),
        "test": (Split.TEST,),
    }
    directories = {
        key: [f"images/{split}" for split in splits_by_key[key] if split in present_splits]
        for key in splits_by_key
    }
    if not directories["train"]:
        exporter.add_note("frames held out, with none left to train on", len(exporter.frames))
    elif not directories["val"]:
        directories["val"] = list(directories["train"])
        note = (
            "frames that data.yaml uses for both training and validation, for want of a val split"
        )
        exporter.add_note(note, sum(frame.split is not Split.TEST for frame in exporter.frames))
    return {key: paths for key, paths in directories.items() if paths}


def _format_box(shape: Shape, size_hw: SizeHW) -> list[list[str]]:
    box = compute_bounding_box(shape, size_hw)
    start, end = np.array([[box.left, box.top], [box.right, box.bottom]]) / size_hw[::-1]
    return [[f"{number:.6f}" for number in (*(start + end) / 2, *(end - start))]]


def _format_polygons(shape: Shape, size_hw: SizeHW) -> list[list[str]]:
    return [
        [f"{number:.6f}" for number in (polygon / size_hw[::-1]).ravel().tolist()]
        for polygon in split_into_polygons(shape, size_hw)
    ]


def _find_separate_image(label_file: Path, file_index: FileIndex) -> Path | None:
    stem = label_file.stem
    if _is_from_label_studio(label_file.parent.parent):
        stem = strip_upload_prefix(stem)
    return file_index.find_input_image(stem, label_directory=label_file.parent)


def _is_from_label_studio(root: Path) -> bool:
    return b'"Label Studio"' in read_prefix(root / "notes.json", 1_000_000)


def _list_label_files_near_yaml(file_index: FileIndex) -> list[Path]:
    """Return the label files for a data.yaml that is the only input."""
    roots = {path.parent for path in file_index.list_files(*_YAML_SUFFIXES) if _has_names_key(path)}
    patterns = ("labels/**/*.txt", "*/labels/**/*.txt")
    return sorted(file for root in roots for pattern in patterns for file in root.glob(pattern))


def _find_image_directory(directory: Path, file_index: FileIndex) -> Path | None:
    """Map labels/train to images/train, and train/labels to train/images."""
    for label_directory in (directory, *directory.parents[:3]):
        if label_directory.name.lower() == "labels":
            root = label_directory.parent
            image_root = next(
                iter(file_index.find_subdirectories(root, IMAGE_DIRECTORY_NAMES)), root
            )
            return image_root / directory.relative_to(label_directory)
    return None


def _find_classes_file(directory: Path, file_index: FileIndex) -> Path | None:
    for ancestor in (directory, *directory.parents[:3]):
        files = file_index.list_directory(ancestor)
        names = sorted(
            name for name in files if name.lower().endswith((*_YAML_SUFFIXES, *_CLASS_LIST_NAMES))
        )
        for name in sorted(names, key=lambda name: name != "data.yaml"):
            if name.lower() in _CLASS_LIST_NAMES or (
                name.endswith(_YAML_SUFFIXES) and _has_names_key(files[name])
            ):
                return files[name]
    return None


def _has_names_key(path: Path) -> bool:
    return bool(_NAMES_KEY.search(read_prefix(path, 1_000_000)))


def _contains_label_rows(path: Path) -> bool:
    return bool(_LABEL_ROW.search(read_prefix(path, 1000)))


def _read_dataset(
    classes_file: Path | None, images: Mapping[Path, Path | None], file_index: FileIndex
) -> LabelledDataset:
    first_file = next(iter(images))
    importer = DatasetImporter(
        "yolo", first_file.parent, file_index, EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY
    )
    if classes_file and _is_from_label_studio(classes_file.parent):
        importer.empty_policy = EmptyFramePolicy.UNLABELLED
        importer.claim_files([classes_file.parent / "notes.json"])
        importer.add_note(LABEL_STUDIO_NOTE, len(images))
    paired = {file: image for file, image in images.items() if image}
    importer.claim_files([*images, *paired.values()])
    importer.add_note("label files without an image", len(images) - len(paired))
    sibling_images = {
        path
        for directory in {path.parent for path in paired.values()}
        for path in file_index.list_images(directory)
    }
    unlabelled = sibling_images - set(paired.values()) - file_index.claimed_files
    importer.add_note("pictures without a label file, left unread", len(unlabelled))
    with importer.capture_errors(classes_file or first_file):
        if classes_file is None:
            raise ValueError("these YOLO labels have no class names; add data.yaml or classes.txt")
        if not paired:
            raise ValueError(
                f"no label file has an image, of {len(images):,}; put images/ next to labels/"
            )
        settings = _read_settings(classes_file)
        class_names = _parse_class_names(settings)
        if not importer.manifest:
            importer.declared_splits = read_split_lists(
                classes_file.parent, settings, importer, file_index
            )
        _add_frames(importer, paired, class_names)
        for image in sorted(unlabelled & importer.declared_splits.keys()):
            importer.add_unlabelled_frame(image)
        return importer.build_dataset(classes_file, list(class_names.values()))
    return importer.build_dataset(first_file)


def _add_frames(
    importer: DatasetImporter, images: dict[Path, Path], class_names: dict[int, str]
) -> None:
    parsed_files = []
    for file, image in images.items():
        with importer.capture_errors(file):
            frame, content = open_frame(image), read_label_file(file)
            rows = {
                line_number: _parse_region(line_number, fields, class_names, frame.size_hw)
                for line_number, fields in parse_rows(content)
            }
            parsed_files.append((file, frame, rows, content))
    # An odd number of coordinates is a score only if every row of the dataset has one.
    all_scored = all(
        region.score is not None for _, _, rows, _ in parsed_files for region in rows.values()
    )
    for file, frame, rows, content in parsed_files:
        scored_lines = [
            line_number for line_number, region in rows.items() if region.score is not None
        ]
        if scored_lines and not all_scored:
            importer.report_error(
                file, f"line {scored_lines[0]}: the row has one number too many or too few"
            )
        else:
            importer.add_frame(frame, list(rows.values()), content)


def _read_settings(path: Path) -> dict[object, object]:
    """Return the content of data.yaml, or its equivalent for a plain list of class names."""
    content = read_label_file(path)
    if path.suffix not in _YAML_SUFFIXES:
        return {"names": list(filter(None, decode_lines(content)))}
    try:
        settings = yaml.safe_load(content)
    except yaml.YAMLError as error:
        line_number = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise ValueError(
            f"line {line_number}: not valid YAML ({getattr(error, 'problem', '')})"
        ) from error
    return settings if isinstance(settings, dict) else {}


def _parse_class_names(settings: dict[object, object]) -> dict[int, str]:
    names = settings.get("names")
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        str(key).isdigit() and isinstance(name, str | int) for key, name in names.items()
    ):
        raise ValueError("names must be a list of class names, or map each number to a name")
    return {int(key): str(name) for key, name in names.items()}


def _parse_region(
    line_number: int, fields: list[str], class_names: dict[int, str], size_hw: SizeHW
) -> Region:
    with prefix_errors_with_line(line_number):
        class_id, *numbers = map(parse_number, fields)
        if class_id not in class_names:
            classes = format_count(len(class_names), "named class", "named classes")
            raise ValueError(f"class {fields[0]} is not among the {classes}")
        if len(numbers) < 4:
            raise ValueError(
                f"a row needs a class and 4 numbers, or at least 3 points; found {len(numbers)}"
            )
        for number in numbers:
            if not -_MAX_OVERHANG_FRACTION <= number <= 1 + _MAX_OVERHANG_FRACTION:
                raise ValueError(
                    f"coordinates must be fractions of the image size, from 0 to 1, not {number:g}"
                )
        # Ultralytics appends its confidence to the rows that it predicts.
        score = numbers.pop() if len(numbers) % 2 else None
        points = np.reshape(numbers, (-1, 2)) * size_hw[::-1]
        shape: Shape
        if len(points) == 2:
            (x, y), (width, height) = points.tolist()
            shape = Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            shape = Polygon.from_points(points)
        return validate_region(Region(class_names[int(class_id)], shape, score), size_hw)
