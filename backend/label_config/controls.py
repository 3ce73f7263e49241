"""Converts regions to and from the drawing tool and label names of a project's label config."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypedDict, cast

import shapely

from backend.label_config.parser import parse_label_config
from backend.label_mapping import (
    GRADES,
    NORMAL,
    STENOSIS_MEANINGS,
    LabelMapping,
    get_meaning,
)
from backend.messages import PredictionPayload
from backend.results.parser import ParsedResult, parse_result
from backend.results.serializer import SerializedItem, serialize_no_lesion, serialize_regions
from learners.errors import UserError
from learners.regions import Region
from learners.shapes import Box, Mask, Polygon, Shape, SizeHW
from learners.tasks import LESION, STENOSIS, SYNTAX_SEGMENTS, VESSEL, ControlType, Task

RANK_AT_HALF_SCORE = 10_000
_MEANINGS_WITHOUT_STENOSIS = (NORMAL, VESSEL, *SYNTAX_SEGMENTS)


class LsPrediction(TypedDict):
    """A prediction in the JSON form that Label Studio accepts."""

    result: list[SerializedItem]
    score: float
    model_version: str


@dataclass(frozen=True)
class LabelControl:
    """The tool that a project draws the regions of `task` with.

    Attributes:
        name: The control tag's name.
        image_name: The name of the image tag that it draws on.
        data_key: The key of the image's URL in a task's data.
        labels: Our label or grade for each of the tool's label names that belongs to `task`.
        label_mapping: The meanings that the user gave.
        has_image_list: Whether its image tag pages through the frames of a cine.
        config_names: Every label, choice and control name of the config.
        config_version: Set if `render_label_config` rendered the config, whose editor then asks
            the backend for each region's caption.
    """

    name: str
    image_name: str
    data_key: str
    shape_type: type[Shape]
    task: Task
    labels: Mapping[str, str]
    label_mapping: LabelMapping = field(default_factory=dict)
    has_image_list: bool = False
    config_names: frozenset[str] = frozenset()
    config_version: str = ""

    @classmethod
    def from_config(
        cls, config: str, task: Task, label_mapping: LabelMapping | None = None
    ) -> LabelControl:
        """Return the first tool in the XML `config` that can draw the labels of `task`.

        Raises:
            UserError: `config` is invalid, or none of its labels belongs to `task`.
        """
        label_mapping = label_mapping or {}
        label_config = parse_label_config(config)
        create_control = partial(
            cls,
            task=task,
            label_mapping=label_mapping,
            config_names=frozenset(label_config.names),
            config_version=label_config.version,
        )
        if task.spec.control is ControlType.CHOICE:
            return create_control(LESION, "image", "image", Box, labels={LESION: LESION})
        for tool in label_config.tools:
            meanings = {name: _get_task_meaning(name, task, label_mapping) for name in tool.labels}
            labels = {name: meaning for name, meaning in meanings.items() if meaning}
            if labels:
                return create_control(
                    name=tool.name,
                    image_name=tool.image_name,
                    data_key=tool.data_key,
                    shape_type=tool.shape_type,
                    labels=labels,
                    has_image_list=tool.has_image_list,
                )
        raise UserError(
            f"the labelling config has no label for the {task} task; "
            "name one with --label NAME=MEANING"
        )

    def get_image_url(self, data: Mapping[str, object]) -> str:
        """Return the image URL in a task's `data`.

        Label Studio stores an image that was uploaded before the config under "$undefined$".
        """
        return str(data.get(self.data_key) or data.get("$undefined$"))

    def serialize_prediction(
        self, payload: PredictionPayload | None, model_version: str
    ) -> LsPrediction:
        """Return `payload` as a prediction whose score encodes its rank. None is an empty one."""
        if payload is None:
            return LsPrediction(result=[], score=1.0, model_version=model_version)
        # Label Studio serves the lowest score first, and drops any outside 0 to 1.
        score = 1.0 if payload.rank is None else payload.rank / (payload.rank + RANK_AT_HALF_SCORE)
        return LsPrediction(
            result=self._serialize_regions(payload), score=score, model_version=model_version
        )

    def serialize_annotation(self, payload: PredictionPayload) -> list[SerializedItem]:
        """Return the result that a reader who drew the regions of `payload` would submit."""
        if self.task is Task.LESION and not payload.regions:
            return serialize_no_lesion(payload.size_hw)
        return self._serialize_regions(payload)

    def parse_annotation(self, items: Iterable[object], size_hw: SizeHW) -> ParsedResult:
        """Return the regions of `task` under our labels. Any other mark is listed in `faults`."""
        parsed = parse_result(items, size_hw, self.label_mapping, self.image_name)
        faults = parsed.faults + [
            f"choice {name!r} has no known meaning" for name in parsed.unknown_choices
        ]
        if self.task is Task.LESION and not parsed.answers_lesion:
            faults.append("neither 'lesion' nor 'no lesion' is selected")
        whole_frame = Region(LESION, Box(0, 0, size_hw[1], size_hw[0]))
        regions = {}
        for region_id, region in parsed.regions.items():
            meaning = _get_task_meaning(region.label, self.task, self.label_mapping)
            if region == whole_frame and self.task is not Task.LESION:
                continue
            if meaning in GRADES:
                grade = region.grade or GRADES[meaning]
                regions[region_id] = replace(region, label=STENOSIS, grade=grade)
            elif meaning:
                regions[region_id] = replace(region, label=meaning)
            elif not self._is_irrelevant(region.label):
                faults.append(f"label {region.label!r} has no meaning in the {self.task} task")
        if whole_frame in parsed.regions.values() and not regions:
            faults.append("choice 'lesion' is selected, but nothing is outlined")
        return replace(parsed, regions=regions, faults=list(dict.fromkeys(faults)))

    def _is_irrelevant(self, label_name: str) -> bool:
        """Return whether a region with `label_name` is known to claim no stenosis."""
        meaning = get_meaning(label_name, self.label_mapping)
        return self.task is Task.STENOSIS and meaning in _MEANINGS_WITHOUT_STENOSIS

    def _get_label_name(self, label: str) -> str | None:
        """Return the project's name for `label`. One that the user mapped takes precedence."""
        names = [name for name, meaning in self.labels.items() if meaning == label]
        return min(names, key=lambda name: name not in self.label_mapping, default=None)

    def _serialize_regions(self, payload: PredictionPayload) -> list[SerializedItem]:
        items = []
        for region_id, region in payload.regions.items():
            shapes = _convert_shape(region.shape, self.shape_type, payload.size_hw)
            for part_index, shape in enumerate(shapes):
                part_id = f"{region_id}-{part_index}" if part_index else region_id
                # The editor would show a score as a bare number, which reads as a severity.
                part = replace(region, shape=shape, score=None)
                part_items = self._serialize_part(part_id, part, payload)
                if part_items and (reader_names := payload.reader_names.get(region_id)):
                    part_items[0]["meta"] = {"text": [f"marked by {', '.join(reader_names)}"]}
                for item in part_items:
                    item["to_name"] = self.image_name
                    if self.has_image_list:
                        item["item_index"] = payload.image_indices.get(region_id, 0)
                items += part_items
        return items

    def _serialize_part(
        self, part_id: str, part: Region, payload: PredictionPayload
    ) -> list[SerializedItem]:
        if not (label_name := self._get_label_name(part.label)):
            return []
        shape_item, *value_items = serialize_regions(
            {part_id: part}, payload.size_hw, payload.mm_per_px
        )
        if shape_item["type"] != "choices":
            shape_item["from_name"] = self.name
            shape_item["value"][shape_item["type"]] = [label_name]
        if self.config_version:
            shape_item.pop("meta", None)
        return [shape_item, *filter(self._is_in_config, value_items)]

    def _is_in_config(self, item: SerializedItem) -> bool:
        """Label Studio drops a whole prediction that names an unknown control or choice."""
        choices = cast(list[str], item["value"].get("choices", []))
        return self.config_names >= {item["from_name"], *choices}


def _get_task_meaning(name: str, task: Task, label_mapping: LabelMapping) -> str | None:
    """Return the label or grade that `name` stands for in `task`, or None."""
    if task.spec.has_user_labels:
        return name
    if task is Task.LESION:
        return name if name == LESION else None
    meaning = get_meaning(name, label_mapping)
    valid_meanings = STENOSIS_MEANINGS if task is Task.STENOSIS else task.labels
    return meaning if meaning in valid_meanings else None


def _convert_shape(shape: Shape, shape_type: type[Shape], size_hw: SizeHW) -> Iterator[Shape]:
    """Yield `shape` as `shape_type`: one box or polygon for each of its connected parts."""
    if isinstance(shape, shape_type):
        yield shape
    elif shape_type is Mask:
        yield Mask.from_array(shape.to_mask(size_hw))
    elif shape_type is Box:
        yield from (Box(*part.bounds) for part in shapely.get_parts(shape.geometry()))
    else:
        for part in shapely.get_parts(shape.geometry()):
            yield Polygon.from_points(part.simplify(1).exterior.coords[:-1])
