"""Parses a Label Studio result, for the live sync and the file importer alike.

No item is dropped silently: each becomes a region, is mapped to `ignore`, or is reported.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import shapely
from pydantic import ValidationError

from backend.label_mapping import (
    IGNORE,
    NORMAL,
    STENOSIS_MEANINGS,
    UNREADABLE,
    LabelMapping,
    get_meaning,
    is_positive_meaning,
)
from backend.results.attributes import add_reader_values
from backend.results.items import ResultItem, parse_shape
from backend.results.serializer import NO_LESION
from learners.regions import Region
from learners.shapes import Box, SizeHW
from learners.tasks import LESION, STENOSIS

PROMPT_POINT, PROMPT_BOX = "prompt_point", "prompt_box"
PROMPT_TOLERANCE_PX = 5
_FREE_FORM_KINDS = ("number", "rating", "textarea", "datetime")
_KINDS_WITHOUT_SHAPE = ("choices", "labels", "relation", "taxonomy", *_FREE_FORM_KINDS)


@dataclass
class ParsedResult:
    """The content of one result on one image.

    Attributes:
        regions: Regions by id, under the project's label names. The choice "lesion" is a box over
            the whole frame.
        faults: Why the result cannot be used as a label. Empty if it can.
        answers_lesion: Whether "lesion" or "no lesion" was chosen.
        is_unreadable: Whether the frame was marked as unreadable, which is also a fault.
        unknown_choices: Whole-frame choices that have no meaning.
    """

    regions: dict[str, Region] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    answers_lesion: bool = False
    is_unreadable: bool = False
    unknown_choices: list[str] = field(default_factory=list)


def parse_result(
    raw_items: Iterable[object],
    size_hw: SizeHW,
    label_mapping: LabelMapping | None = None,
    image_name: str | None = None,
    image_index: int = 0,
) -> ParsedResult:
    """Parse the items that concern one image.

    Args:
        label_mapping: The user's meanings of label, choice and control names.
        image_name: The `name` of the image tag. None if the task has only one.
        image_index: The image's index, in a tag that shows a list of images.
    """
    parser = _ResultParser(size_hw, label_mapping or {}, image_name, image_index)
    return parser.parse_items(raw_items)


def group_items_by_image(raw_items: Iterable[object]) -> dict[int, list[object]]:
    """Split the result of an image list by image index, and remove the index from each item."""
    items_by_index: defaultdict[int, list[object]] = defaultdict(list)
    for raw_item in raw_items:
        match raw_item:
            case {"item_index": int(image_index), **other_fields}:
                items_by_index[image_index].append(other_fields)
            case _:
                items_by_index[0].append(raw_item)
    return dict(items_by_index)


class _ResultParser:
    def __init__(
        self, size_hw: SizeHW, label_mapping: LabelMapping, image_name: str | None, image_index: int
    ) -> None:
        self.size_hw, self.label_mapping = size_hw, label_mapping
        self.image_name, self.image_index = image_name, image_index
        self.result = ParsedResult()
        self.prompts: dict[str, ResultItem] = {}
        self.frame_choices: list[tuple[str, str]] = []
        self.faults_if_empty: list[str] = []

    def parse_items(self, raw_items: Iterable[object]) -> ParsedResult:
        for region_id, items in self._group_items(raw_items).items():
            try:
                self._parse_group(region_id, items)
            except ValueError as error:
                self.result.faults.append(f"region {region_id}: {error}")
        outlines = [region.shape for region in self.result.regions.values()]
        for prompt_id, prompt in self.prompts.items():
            try:
                self._parse_prompt(prompt_id, prompt, [shape.geometry() for shape in outlines])
            except ValueError as error:
                self.result.faults.append(f"prompt {prompt_id}: {error}")
        self._parse_frame_choices()
        if not (self.result.regions or self.result.answers_lesion):
            self.result.faults += self.faults_if_empty
        return self.result

    def _group_items(self, raw_items: Iterable[object]) -> dict[str, list[ResultItem]]:
        groups = defaultdict(list)
        for index, raw_item in enumerate(raw_items, 1):
            try:
                item = ResultItem.model_validate(raw_item)
            except ValidationError as error:
                detail = error.errors()[0]
                location = ".".join(map(str, detail["loc"]))
                self.result.faults.append(f"item {index}: {location}: {detail['msg']}")
                continue
            if self.label_mapping.get(item.from_name) != IGNORE or item.value.label_names:
                groups[str(item.id or f"item-{index}")].append(item)
        return groups

    def _parse_group(self, region_id: str, items: Sequence[ResultItem]) -> None:
        """Parse the items that share an id: a shape with its attributes, or frame attributes."""
        shape_item = next((item for item in items if item.kind not in _KINDS_WITHOUT_SHAPE), None)
        all_names = [name for item in items for name in item.value.label_names]
        label_names = self._drop_ignored(all_names)
        choices = self._drop_ignored(name for item in items for name in item.value.choice_names)
        if all_names and not label_names:
            return
        if shape_item is None and items[0].item_index not in (None, self.image_index):
            return
        if shape_item is None:
            self.frame_choices += [(region_id, name) for name in (*label_names, *choices)]
            self.faults_if_empty += [
                f"{item.kind} {item.from_name!r} is filled in, but nothing is outlined"
                for item in items
                if item.kind in _FREE_FORM_KINDS
            ]
        elif self._is_on_other_image(shape_item):
            self.faults_if_empty.append(f"region {region_id} is on another image of the task")
        elif shape_item.from_name in (PROMPT_POINT, PROMPT_BOX):
            self.prompts[region_id] = shape_item
        elif shape := parse_shape(shape_item, self.size_hw):
            if not label_names:
                raise ValueError(f"the {shape_item.kind} has no label")
            self.result.regions[region_id] = add_reader_values(
                Region(label_names[0], shape), items, label_names[1:], self.label_mapping
            )

    def _drop_ignored(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if self.label_mapping.get(name) != IGNORE]

    def _is_on_other_image(self, item: ResultItem) -> bool:
        is_other_tag = self.image_name is not None and item.to_name not in ("", self.image_name)
        return is_other_tag or (item.item_index or 0) != self.image_index

    def _parse_prompt(
        self, prompt_id: str, prompt: ResultItem, outlines: Sequence[shapely.Geometry]
    ) -> None:
        """Parse a click or box that its outline did not replace. It still marks a lesion."""
        if prompt.from_name == PROMPT_BOX and (box := parse_shape(prompt, self.size_hw)):
            if not any(box.geometry().contains(outline.centroid) for outline in outlines):
                self.result.regions[prompt_id] = Region(STENOSIS, box)
            return
        height, width = self.size_hw
        x_percent, y_percent = prompt.value.x or 0, prompt.value.y or 0
        point = shapely.Point(x_percent * width / 100, y_percent * height / 100)
        if not any(point.dwithin(outline, PROMPT_TOLERANCE_PX) for outline in outlines):
            raise ValueError(f"the click at ({point.x:.0f}, {point.y:.0f}) has no outline")

    def _parse_frame_choices(self) -> None:
        result = self.result
        has_stenosis = any(
            is_positive_meaning(get_meaning(region.label, self.label_mapping))
            and not region.is_mild
            for region in result.regions.values()
        )
        for item_id, choice in self.frame_choices:
            meaning = get_meaning(choice, self.label_mapping)
            normalized_choice = choice.strip().lower()
            result.answers_lesion |= normalized_choice in (LESION, NO_LESION)
            if normalized_choice == LESION:
                whole_frame = Box(0, 0, self.size_hw[1], self.size_hw[0])
                result.regions[item_id] = Region(LESION, whole_frame)
            elif meaning == UNREADABLE:
                result.is_unreadable = True
                result.faults.append(f"choice {choice!r} marks the frame as unreadable")
            elif meaning not in (NORMAL, *STENOSIS_MEANINGS):
                result.unknown_choices.append(choice)
            elif is_positive_meaning(meaning) and not has_stenosis:
                result.faults.append(f"choice {choice!r} is selected, but no stenosis is outlined")
            elif has_stenosis and not is_positive_meaning(meaning):
                result.faults.append(f"choice {choice!r} contradicts the outlined stenosis")
