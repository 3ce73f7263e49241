"""Validates one item of a Label Studio result, and converts its geometry to pixels."""

from typing import Annotated

import numpy as np
from pydantic import (
    BaseModel,
    FiniteFloat,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from learners.shapes import Box, Mask, Polygon, Shape, SizeHW


class ItemValue(BaseModel):
    """The `value` of a result item. Coordinates are percent of the image's width and height."""

    points: list[tuple[FiniteFloat, FiniteFloat]] = []
    x: FiniteFloat | None = None
    y: FiniteFloat | None = None
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None
    rotation: FiniteFloat | None = None
    number: FiniteFloat | None = None
    rle: list[int] = []
    choices: list[str] = []
    taxonomy: list[list[str]] = []
    labels: list[str] = []
    polygonlabels: list[str] = []
    rectanglelabels: list[str] = []
    brushlabels: list[str] = []
    ellipselabels: list[str] = []
    keypointlabels: list[str] = []

    @property
    def label_names(self) -> list[str]:
        return [
            *(self.polygonlabels + self.rectanglelabels + self.brushlabels),
            *(self.ellipselabels + self.keypointlabels + self.labels),
        ]

    @property
    def choice_names(self) -> list[str]:
        return self.choices + [path[-1] for path in self.taxonomy if path]


class ItemMeta(BaseModel):
    """The `meta` of a result item. `text` is what the editor shows under Info."""

    text: list[str] = []


def _discard_invalid(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Other programs store any JSON in `meta`, which does not make their regions invalid."""
    try:
        return validate(value)
    except ValidationError:
        return None


class ResultItem(BaseModel):
    """One item of a result.

    Attributes:
        from_name: The name of the control that made it.
        to_name: The name of the image tag that it belongs to.
        item_index: The image's index, in a tag with a `valueList`.
    """

    id: str | int | None = None
    from_name: str = ""
    to_name: str = ""
    item_index: int | None = None
    type: str
    value: ItemValue = ItemValue()
    meta: Annotated[ItemMeta | None, WrapValidator(_discard_invalid)] = None

    @property
    def kind(self) -> str:
        """The type without its "labels" suffix, so that `Polygon` equals `PolygonLabels`."""
        return self.type.lower().removesuffix("labels") or "labels"


def parse_shape(item: ResultItem, size_hw: SizeHW) -> Shape | None:
    """Return the item's shape in pixels, or None for a brush mask that was wholly erased.

    Raises:
        ValueError: The item is not a valid polygon, rectangle or brush mask.
    """
    if item.kind not in ("polygon", "rectangle", "brush"):
        raise ValueError(f"type {item.type!r} is not a polygon, rectangle or brush")
    if item.kind == "brush":
        return _decode_mask(item.value.rle, size_hw)
    if item.kind == "rectangle":
        return _parse_rectangle(item.value, size_hw)
    polygon = Polygon.from_points(np.reshape(item.value.points, (-1, 2)) * size_hw[::-1] / 100)
    if polygon.geometry().area < 1e-6:
        raise ValueError(f"the polygon of {len(item.value.points)} points encloses no area")
    return polygon


def _parse_rectangle(value: ItemValue, size_hw: SizeHW) -> Shape:
    if value.x is None or value.y is None or not value.width or not value.height:
        raise ValueError(
            "a rectangle needs x, y and a non-zero width and height, not "
            f"{value.x}, {value.y}, {value.width} and {value.height}"
        )
    size_wh = size_hw[::-1]
    corner = np.array([value.x, value.y]) * size_wh / 100
    extent = np.array([value.width, value.height]) * size_wh / 100
    if not (value.rotation or 0) % 360:
        corners = np.sort([corner, corner + extent], axis=0)
        return Box(*corners.ravel().tolist())
    # Label Studio rotates a box clockwise about its first corner, in pixels.
    angle = np.radians(value.rotation or 0)
    rotation_matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return Polygon.from_points(
        corner + (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * extent) @ rotation_matrix
    )


def _decode_mask(rle: list[int], size_hw: SizeHW) -> Mask | None:
    """Return the decoded mask, or None if it was wholly erased."""
    from label_studio_sdk.converter.brush import decode_rle

    height, width = size_hw
    # The encoding starts with its value count, which the decoder allocates unchecked.
    if int.from_bytes(bytes(rle[:4])) != height * width * 4:
        raise ValueError(f"the brush mask's size is not the image's {width}x{height}")
    try:
        alpha = decode_rle(rle).reshape(*size_hw, 4)[..., 3]
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"the brush mask's rle of {len(rle)} bytes is truncated or corrupt"
        ) from error
    mask = alpha > 127
    return Mask.from_array(mask) if mask.any() else None
