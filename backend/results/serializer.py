"""Serializes regions as Label Studio results, whose coordinates are percent of the image."""

from collections.abc import Iterator, Mapping
from typing import NotRequired, TypedDict

import numpy as np

from backend.results import attributes
from backend.results.captions import format_caption, list_details
from learners.regions import Author, Region
from learners.shapes import Box, Mask, Polygon, Shape, SizeHW
from learners.tasks import LESION, STENOSIS, SYNTAX_SEGMENTS

NO_LESION = "no lesion"


class SerializedItem(TypedDict):
    """One item of a result. A region is all the items that share an id."""

    id: str
    from_name: str
    to_name: str
    type: str
    value: dict[str, object]
    original_width: int
    original_height: int
    image_rotation: int
    item_index: NotRequired[int]
    score: NotRequired[float]
    meta: NotRequired[dict[str, list[str]]]


def serialize_regions(
    regions: Mapping[str, Region], size_hw: SizeHW, mm_per_px: float | None = None
) -> list[SerializedItem]:
    """Return the result items that display `regions`, which are keyed by id.

    With `mm_per_px`, the caption of a measured stenosis includes its size in millimetres.
    """
    return [
        item
        for region_id, region in regions.items()
        for item in _serialize_region(region_id, region, size_hw, mm_per_px)
    ]


def serialize_no_lesion(size_hw: SizeHW) -> list[SerializedItem]:
    """Return the result of the lesion task in which "no lesion" is selected."""
    whole_frame = Region(LESION, Box(0, 0, size_hw[1], size_hw[0]))
    (item,) = serialize_regions({"no-lesion": whole_frame}, size_hw)
    item["value"] = {"choices": [NO_LESION]}
    return [item]


def _serialize_region(
    region_id: str, region: Region, size_hw: SizeHW, mm_per_px: float | None
) -> list[SerializedItem]:
    def build_item(from_name: str, kind: str, value: dict[str, object]) -> SerializedItem:
        item = SerializedItem(
            id=region_id,
            from_name=from_name,
            to_name="image",
            type=kind,
            value=value,
            original_width=size_hw[1],
            original_height=size_hw[0],
            image_rotation=0,
        )
        if region.score is not None:
            item["score"] = min(1.0, max(0.0, float(region.score)))
        return item

    if region.label == LESION and isinstance(region.shape, Box):
        return [build_item("lesion", "choices", {"choices": [LESION]})]
    from_name, kind, geometry = _serialize_shape(region.shape, size_hw)
    items = [build_item(from_name, kind, {**geometry, kind: [region.label]})]
    if region.label == STENOSIS:
        parts = [format_caption(region), *list_details(region, mm_per_px)]
        # Label Studio keeps this text when the reader edits the region.
        items[0]["meta"] = {"text": [f"Before any edit: {' · '.join(parts)}"]}
    for control_name, choice in _iter_choices(region):
        items.append(build_item(control_name, "choices", {**geometry, "choices": [choice]}))
    if region.reader_percent is not None:
        value = {**geometry, "number": region.reader_percent}
        items.append(build_item(attributes.PERCENT_CONTROL, "number", value))
    return items


def _iter_choices(region: Region) -> Iterator[tuple[str, str]]:
    """Yield control names and choices. A predicted segment is omitted, since it is no person's."""
    if region.grade and region.reader_percent is None:
        yield attributes.GRADE_CONTROL, region.grade.value
    if region.segment in SYNTAX_SEGMENTS and region.segment_author is Author.PERSON:
        yield attributes.SEGMENT_CONTROL, str(region.segment)
    if region.is_stent:
        yield attributes.STENT_CONTROL, attributes.STENT
    for name, choice in region.attributes.items():
        yield attributes.ATTRIBUTE_CONTROL_PREFIX + name, choice


def _serialize_shape(shape: Shape, size_hw: SizeHW) -> tuple[str, str, dict[str, object]]:
    """Return the control's name, the item's type and the item's value."""
    if isinstance(shape, Mask):
        from label_studio_sdk.converter.brush import mask2rle

        rle = mask2rle(shape.to_mask(size_hw) * np.uint8(255))
        return "brush", "brushlabels", {"format": "rle", "rle": rle}
    polygon = shape.to_polygon() if isinstance(shape, Box) else shape
    points = (np.array(polygon.points_xy) * 100 / size_hw[::-1]).clip(0, 100).tolist()
    if isinstance(shape, Polygon):
        return "polygon", "polygonlabels", {"points": points, "closed": True}
    (left, top), _, (right, bottom), _ = points
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}
    return "box", "rectanglelabels", box
