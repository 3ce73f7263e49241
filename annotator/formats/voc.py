"""Pascal VOC: one XML file of boxes for each image.

Corners are the 1-based indices of a box's first and last pixels: `xmin` 1 is `Box.left` 0.
"""

import math
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import DefusedXmlException, ElementTree
from PIL import Image

from annotator.formats.base import attributions
from annotator.formats.base.empty_frames import EmptyFramePolicy
from annotator.formats.base.file_index import FileIndex, parse_split
from annotator.formats.base.label_files import (
    decode_lines,
    parse_number,
    read_label_file,
)
from annotator.formats.base.label_names import get_class_name, parse_grade
from annotator.formats.base.reader import DatasetImporter, open_frame, validate_region
from annotator.formats.base.writer import DatasetExporter, get_frame_stem, get_split_name
from annotator.imaging.discovery.file_types import read_prefix
from annotator.imaging.records import LabelledDataset, LabelledFrame, Split
from learners.regions import Region
from learners.shapes import Box, Polygon, Shape, SizeHW

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DATABASE = "angio-annotator"
_LOSSLESS_DIRECTORY = "LosslessImages"
_ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each dataset root that contains VOC XML files."""
    by_directory = defaultdict(list)
    for file in file_index.list_files(".xml"):
        by_directory[file.parent].append(file)
    # All splits form one dataset, so that a split of only negatives still has a task.
    files_by_root: dict[Path, list[Path]] = defaultdict(list)
    for directory, files in by_directory.items():
        empty_files = (
            path
            for path in files
            if file_index.find_image_by_stem(directory, path.stem) and not read_prefix(path, 1)
        )
        if any(map(_is_voc, files)) or any(empty_files):
            files_by_root[file_index.find_dataset_root(directory)] += files
    return [_read_dataset(files, file_index) for files in files_by_root.values()]


def write(exporter: DatasetExporter) -> None:
    """Write the VOC layout with integer boxes, and a lossless copy of each image."""
    split_lists = defaultdict(list)
    for frame in exporter.frames:
        stem = get_frame_stem(frame)
        text = _format_annotation(exporter, frame)
        exporter.write_file(f"Annotations/{stem}.xml", text)
        # VOC loaders open only STEM.jpg. The lossless copy is what `add` reads back.
        exporter.write_image(frame, f"{_LOSSLESS_DIRECTORY}/{frame.name}")
        jpeg_path = exporter.prepare_path(f"JPEGImages/{stem}.jpg")
        Image.fromarray(frame.load()).save(jpeg_path, quality=100)
        exporter.count_omitted_fields(frame, "measurement", "segment")
        exporter.count_omitted_reader_values(frame)
        exporter.record_frame(frame, text)
        split_lists[get_split_name(frame)].append(stem + "\n")
        split_lists["trainval"] += [] if frame.split is Split.TEST else [stem + "\n"]
    for split in {*split_lists, *Split}:
        exporter.write_file(f"ImageSets/Main/{split}.txt", "".join(split_lists[split]))
    try:
        for name in ("Annotations", "ImageSets", "JPEGImages"):
            exporter.prepare_path(f"VOCdevkit/VOC2012/{name}").symlink_to(f"../../{name}")
    except PermissionError:
        exporter.add_note("links in VOCdevkit/VOC2012, which this file system does not support", 3)


def _format_annotation(exporter: DatasetExporter, frame: LabelledFrame) -> bytes:
    root = Element("annotation")
    _append_elements(root, {"folder": "JPEGImages", "filename": f"{get_frame_stem(frame)}.jpg"})
    _append_elements(SubElement(root, "source"), {"database": _DATABASE})
    height, width = frame.size_hw
    _append_elements(SubElement(root, "size"), {"width": width, "height": height, "depth": 1})
    _append_elements(root, {"segmented": 0, "model_labelled": int(frame.model_labelled)})
    for region in frame.labels[exporter.task]:
        _append_object(root, region, exporter.convert_to_box(region.shape, frame.size_hw))
    indent(root)
    return tostring(root) + b"\n"


def _append_elements(parent: Element, fields: dict[str, object]) -> None:
    for tag, value in fields.items():
        if value is not None:
            SubElement(parent, tag).text = str(value)


def _append_object(root: Element, region: Region, box: Box) -> None:
    element = SubElement(root, "object")
    _append_elements(
        element,
        {"name": get_class_name(region), "pose": "Unspecified", "truncated": 0, "difficult": 0},
    )
    _append_elements(element, {"grade": region.grade, "score": region.score})
    right, bottom = max(1, round(box.right)), max(1, round(box.bottom))
    corners = (min(round(box.left) + 1, right), min(round(box.top) + 1, bottom), right, bottom)
    _append_elements(SubElement(element, "bndbox"), dict(zip(_CORNERS, corners, strict=True)))


def _is_voc(file: Path) -> bool:
    # Removing NUL bytes makes the pattern match UTF-16 too.
    return bool(_ROOT_TAG.search(read_prefix(file, 4000).replace(b"\0", b"")))


def _read_dataset(files: list[Path], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter(
        "voc", files[0].parent, file_index, EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY
    )
    root_directory = file_index.find_dataset_root(files[0].parent)
    splits = _read_split_lists(root_directory, importer)
    lossless_directory = root_directory / _LOSSLESS_DIRECTORY
    list_image_directories = cache(file_index.list_image_directories)
    for file in files:
        directories = list_image_directories(file.parent, file.parent.name)
        image = file_index.search_by_stem(directories, file.stem)
        if lossless := file_index.find_image_by_stem(lossless_directory, file.stem):
            importer.ignore_files([image] if image else [])
            image = lossless
        if not (image or _is_voc(file)):
            continue
        importer.claim_files([image] if image else [])
        with importer.capture_errors(file):
            content = read_label_file(file)
            root = _parse_xml(content)
            image = (
                image
                or file_index.search_by_path(directories, _get_text(root, "filename"))
                or file_index.find_input_image(file.stem, label_directory=file.parent)
            )
            if image is None:
                raise ValueError(f"no image named {file.stem!r} is next to it or in JPEGImages/")
            _add_frame(importer, root, image, splits.get(file.stem), content)
    return importer.build_dataset(files[0])


def _add_frame(
    importer: DatasetImporter, root: Element, image: Path, split: Split | None, content: bytes
) -> None:
    has_outlines = _get_text(root, "segmented") == "1" or _is_from_label_studio(root)
    if has_outlines and root.find(".//object") is None:
        importer.add_note("files that omit their image's outlines or masks, so are no negatives")
        importer.release_image(image)
        return
    importer.claim_files([image])
    if root.get("verified") == "yes" or _get_text(root, "model_labelled"):
        importer.confirm_labelled(image)
    frame = replace(_open_frame(root, image), split=split)
    importer.add_frame(frame, _parse_regions(root, frame.size_hw), content)


def _is_from_label_studio(root: Element) -> bool:
    """Label Studio writes a file only for a task with regions, and converts only rectangles."""
    return _get_text(root, "owner", "name") == "Label Studio"


def _read_split_lists(root: Path, importer: DatasetImporter) -> dict[str, Split]:
    splits = {}
    for path in sorted(root.glob("ImageSets/Main/*.txt")):
        importer.claim_files([path])
        if split := parse_split(path.stem):
            with importer.capture_errors(path):
                splits.update(dict.fromkeys(decode_lines(read_label_file(path)), split))
                continue
            importer.withhold_all_frames()
    return splits


def _parse_xml(content: bytes) -> Element:
    try:
        root: Element = ElementTree.fromstring(content)
    except (ParseError, LookupError) as error:
        raise ValueError(f"not valid XML ({error})") from error
    except DefusedXmlException as error:
        raise ValueError("XML entities are not accepted; write their text out") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ValueError(f"the root element is {root.tag[:40]!r}, not Pascal VOC's 'annotation'")
    return root


def _get_text(parent: Element, *tags: str) -> str:
    return (parent.findtext("/".join(tags)) or "").strip()


def _open_frame(root: Element, image: Path) -> LabelledFrame:
    height, width = (
        int(parse_number(_get_text(root, "size", tag) or "0")) for tag in ("height", "width")
    )
    frame = open_frame(image, (height, width))
    frame = replace(frame, model_labelled=_get_text(root, "model_labelled") == "1")
    if danilov := attributions.DANILOV_STEM.fullmatch(image.stem):
        return replace(
            frame, series=danilov[1], patient=danilov[2], attribution=attributions.DANILOV
        )
    return frame


def _parse_regions(root: Element, size_hw: SizeHW) -> list[Region]:
    is_one_based = _has_one_based_corners(root)
    regions = []
    for number, element in enumerate(root.iter("object"), 1):
        if _get_text(element, "deleted") == "1":
            continue
        try:
            grade, score = _get_text(element, "grade"), _get_text(element, "score")
            region = Region(
                _get_text(element, "name"),
                _parse_shape(element, is_one_based),
                score=parse_number(score) if score else None,
                grade=parse_grade(grade) if grade else None,
            )
            regions.append(validate_region(region, size_hw))
        except ValueError as error:
            raise ValueError(f"object {number}: {error}") from error
    return regions


def _has_one_based_corners(root: Element) -> bool:
    """Return False for CVAT's decimals, a corner at 0, Label Studio and 0.3.0's exports."""
    if _is_from_label_studio(root):
        return False
    if _get_text(root, "model_labelled"):
        return _get_text(root, "source", "database") == _DATABASE
    corners = (_get_text(box, corner) for box in root.iter("bndbox") for corner in _CORNERS)
    return all(corner.isdecimal() and int(corner) > 0 for corner in corners)


def _parse_shape(element: Element, is_one_based: bool) -> Shape:
    if points := element.findall("polygon/pt"):  # LabelMe's XML
        polygon = Polygon.from_points([_parse_numbers(point, "x", "y") for point in points])
        is_box = _get_text(element, "type") == "bounding_box"
        return Box(*polygon.geometry().bounds) if is_box else polygon
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg
        x, y, width, height, angle = _parse_numbers(rotated, "cx", "cy", "w", "h", "angle")
        box = Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return box.rotate(math.degrees(angle))
    if (corners := element.find("bndbox")) is None:
        raise ValueError("element bndbox is missing")
    left, top, right, bottom = _parse_numbers(corners, *_CORNERS)
    box = Box(left - is_one_based, top - is_one_based, right, bottom)
    rotation = _get_text(element, "attributes", "attribute[name='rotation']", "value")  # CVAT
    return box.rotate(parse_number(rotation or "0"))


def _parse_numbers(parent: Element, *tags: str) -> list[float]:
    texts = [_get_text(parent, tag) for tag in tags]
    if not all(texts):
        raise ValueError(f"{parent.tag} has no {tags[texts.index('')]}")
    return list(map(parse_number, texts))
