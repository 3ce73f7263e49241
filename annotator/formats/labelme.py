"""LabelMe import, also for the tools that share its format: one JSON file for each image."""

import base64
import json
import math
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import shapely
from pydantic import BaseModel, FiniteFloat

from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.label_files import describe_error, read_label_file
from annotator.formats.base.label_names import find_grade, is_negative_name
from annotator.formats.base.reader import DatasetImporter, open_frame, validate_region
from annotator.imaging.discovery.file_types import read_prefix
from annotator.imaging.images import read_image_bytes
from annotator.imaging.records import LabelledDataset, LabelledFrame
from learners.plurals import format_count
from learners.regions import Region
from learners.shapes import Box, Image, Mask, Polygon, Shape, SizeHW, get_size_hw

_LABELME_KEY = re.compile(rb'"(imagePath|imageData)"\s*:|"shapes"\s*:\s*\[\s*\{\s*"label"')
_POLYGON_TYPES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")


class _LabelMeShape(BaseModel):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    flags: dict[str, bool] | None = None
    mask: str | None = None
    score: FiniteFloat | None = None


class _LabelMeDocument(BaseModel):
    shapes: list[_LabelMeShape]
    flags: dict[str, bool] | None = None
    imagePath: str = ""
    imageData: str | None = None
    imageHeight: int | None = None
    imageWidth: int | None = None


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each dataset root that contains LabelMe JSON files."""
    files_by_root = defaultdict(list)
    for path in file_index.list_files(".json"):
        if path not in file_index.claimed_files and _LABELME_KEY.search(
            read_prefix(path, 1_000_000)
        ):
            files_by_root[file_index.find_dataset_root(path.parent)].append(path)
    return [_read_dataset(files, file_index) for files in files_by_root.values()]


def _read_dataset(files: list[Path], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter("labelme", files[0].parent, file_index)
    find_image_directories = cache(file_index.list_image_directories)
    for path in files:
        directories = find_image_directories(path.parent, path.parent.name)
        image = file_index.search_by_stem(directories, path.stem)
        importer.claim_files([image] if image else [])
        with importer.capture_errors(path):
            document = _read_document(path)
            image = image or file_index.find_input_image(
                document.imagePath, label_directory=path.parent
            )
            importer.claim_files([image] if image else [])
            frame = _open_frame(path, document, image)
            importer.add_frame(frame, _parse_regions(document, frame.size_hw))
    return importer.build_dataset(files[0])


def _read_document(path: Path) -> _LabelMeDocument:
    return _LabelMeDocument.model_validate(json.loads(read_label_file(path)))


def _open_frame(path: Path, document: _LabelMeDocument, image: Path | None) -> LabelledFrame:
    if image:
        return open_frame(image, (document.imageHeight or 0, document.imageWidth or 0))
    if not document.imageData:
        raise ValueError("no image file matches imagePath, and imageData is empty")
    size_hw = get_size_hw(_decode_image(document.imageData))
    return LabelledFrame(
        f"{path.stem}.png", size_hw, partial(_load_embedded_image, path), {}, file=path
    )


def _load_embedded_image(path: Path) -> Image:
    return _decode_image(_read_document(path).imageData or "")


def _decode_image(encoded: str) -> Image:
    return read_image_bytes(base64.b64decode(encoded))


def _parse_regions(document: _LabelMeDocument, size_hw: SizeHW) -> list[Region]:
    flags = [flag for flag in _get_set_flags(document.flags) if not is_negative_name(flag)]
    if flags and not document.shapes:
        raise ValueError(
            f"flag {flags[0][:40]!r} is set without a shape, so this is not a negative"
        )
    regions = []
    for number, entry in enumerate(document.shapes, 1):
        try:
            grade = next(filter(None, map(find_grade, _get_set_flags(entry.flags))), None)
            region = Region(entry.label, _parse_shape(entry, size_hw), entry.score, grade)
            regions.append(validate_region(region, size_hw))
        except ValueError as error:
            raise ValueError(f"shape {number}: {describe_error(error)}") from error
    return regions


def _get_set_flags(flags: dict[str, bool] | None) -> list[str]:
    return [name for name, is_set in (flags or {}).items() if is_set]


def _parse_shape(entry: _LabelMeShape, size_hw: SizeHW) -> Shape:
    shape_type = entry.shape_type or "polygon"
    match shape_type, entry.points:
        case _, points if shape_type in _POLYGON_TYPES:
            return Polygon.from_points(points)
        case "rectangle", [_, _, *_] as points:
            return Box(*shapely.MultiPoint(points).bounds)
        case "circle", [centre, rim] if centre != rim:
            circle = shapely.Point(centre).buffer(math.dist(centre, rim))
            return Polygon.from_points(shapely.get_coordinates(circle)[:-1])
        case "mask", [(left, top), _] if entry.mask:
            return _paste_mask(_decode_image(entry.mask), int(left), int(top), size_hw)
    raise ValueError(
        f"a {shape_type[:40]!r} of {format_count(len(entry.points), 'point')} encloses no area; "
        "draw a polygon, rectangle, circle or mask"
    )


def _paste_mask(patch: Image, left: int, top: int, size_hw: SizeHW) -> Mask:
    """Return `patch` on a full frame. LabelMe stores a mask cropped to its bounding box."""
    mask = Mask.from_array(patch > 0).warp(
        np.array([[1.0, 0, left], [0, 1, top], [0, 0, 1]]), size_hw
    )
    if not mask.to_mask(size_hw).any():
        raise ValueError(f"the mask at ({left}, {top}) covers 0 pixels of the image")
    return mask
