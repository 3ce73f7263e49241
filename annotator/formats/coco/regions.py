"""Converts a COCO annotation to a validated region."""

import re

from pycocotools import mask as mask_utils

from annotator.formats.base.label_files import describe_error, parse_number
from annotator.formats.base.label_names import find_grade, parse_grade
from annotator.formats.base.reader import validate_region
from annotator.formats.coco.schema import (
    CocoAnnotation,
    CocoDocument,
    CocoRle,
    JsonObject,
    serialize_rle,
)
from learners.regions import Author, Grade, Measurement, Region
from learners.shapes import Box, Mask, Polygon, Shape, SizeHW, rasterize_union

_COMPRESSED_RLE = re.compile(r"([P-o]{0,6}[0-O])+")


def parse_region(raw_annotation: JsonObject, document: CocoDocument, size_hw: SizeHW) -> Region:
    """Return the region of one of `document.annotations`, on an image of `size_hw`.

    Raises:
        ValueError: The annotation is invalid. The message starts with its id.
    """
    try:
        annotation = CocoAnnotation.model_validate(raw_annotation)
        label = document.class_name_by_id.get(annotation.category_id)
        if label is None:
            raise ValueError(f"no category has the id {annotation.category_id}")
        measurement = annotation.measurement
        region = Region(
            label,
            _parse_shape(annotation, label, size_hw),
            score=annotation.score,
            grade=_parse_annotation_grade(annotation),
            measurement=Measurement(**measurement.model_dump()) if measurement else None,
            segment=annotation.segment,
            segment_author=_get_segment_author(annotation, document),
            reader_percent=annotation.reader_percent,
            is_stent=annotation.is_stent,
            attributes=annotation.lesion_attributes,
        )
        return validate_region(region, size_hw)
    except ValueError as error:
        annotation_id = raw_annotation.get("id")
        raise ValueError(f"annotation {annotation_id}: {describe_error(error)}") from error


def _parse_annotation_grade(annotation: CocoAnnotation) -> Grade | None:
    if annotation.grade:
        return parse_grade(annotation.grade)
    if annotation.reader_percent is not None:
        return Grade.from_percent(annotation.reader_percent)
    return find_grade(annotation.get_attribute("grade"))


def _get_segment_author(annotation: CocoAnnotation, document: CocoDocument) -> Author:
    # In our own exports, a segment without `segment_by` is a predicted one.
    is_by_person = annotation.segment and annotation.score is None and not document.is_own_export
    return annotation.segment_by or (Author.PERSON if is_by_person else Author.MODEL)


def _parse_shape(annotation: CocoAnnotation, label: str, size_hw: SizeHW) -> Shape:
    if isinstance(annotation.segmentation, CocoRle):
        return _parse_rle(annotation.segmentation, size_hw)
    segmentation = annotation.segmentation or []
    # Some tools write a single polygon as a flat list.
    flat_part = [number for number in segmentation if isinstance(number, float)]
    parts = [part for part in (*segmentation, flat_part) if isinstance(part, list) and part]
    if not parts:
        return _parse_box(annotation)
    for part in parts:
        if len(part) % 2:
            raise ValueError(f"segmentation has an odd number of coordinates ({len(part)})")
    polygons = [
        validate_region(Region(label, Polygon.from_points(part)), size_hw).shape for part in parts
    ]
    if len(polygons) > 1:
        return _require_nonempty(Mask.from_array(rasterize_union(polygons, size_hw)))
    is_box = (annotation.shape or "").strip().lower() == "box"
    return Box(*polygons[0].geometry().bounds) if is_box else polygons[0]


def _parse_box(annotation: CocoAnnotation) -> Box | Polygon:
    bbox = annotation.bbox or []
    if len(bbox) != 4:
        raise ValueError(
            f"found neither a segmentation nor a bbox of 4 numbers (bbox has {len(bbox)})"
        )
    left, top, width, height = bbox
    rotation_deg = parse_number(annotation.get_attribute("rotation") or "0")
    return Box(left, top, left + width, top + height).rotate(rotation_deg)


def _parse_rle(rle: CocoRle, size_hw: SizeHW) -> Mask:
    # pycocotools does not validate its input, so `counts` is checked before and after decoding.
    counts = rle.counts
    height, width = size_hw
    if rle.size != size_hw:
        raise ValueError(f"segmentation has the size {list(rle.size)}, not {[height, width]}")
    if isinstance(counts, list) and sum(counts) == height * width:
        compressed = mask_utils.frPyObjects({"size": [height, width], "counts": counts}, *size_hw)
        pixels = Mask(size_hw, compressed["counts"].decode()).to_mask(size_hw)
        return _require_nonempty(Mask.from_array(pixels))
    if isinstance(counts, str) and _COMPRESSED_RLE.fullmatch(counts):
        mask = Mask(size_hw, counts)
        if Mask.from_array(mask.to_mask(size_hw)) == mask:
            return _require_nonempty(mask)
    raise ValueError(f"segmentation counts do not add up to the {width} x {height} image")


def _require_nonempty(mask: Mask) -> Mask:
    if not mask_utils.area(serialize_rle(mask)):
        raise ValueError("segmentation covers 0 pixels")
    return mask
