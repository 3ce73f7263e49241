"""Parses a project's labelling config, and infers the task of an external project."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from backend.label_mapping import (
    MEANINGS_HELP,
    STENOSIS_MEANINGS,
    LabelMapping,
    get_meaning,
)
from learners.errors import UserError
from learners.shapes import Box, Mask, Polygon, Shape
from learners.tasks import SYNTAX_SEGMENTS, VESSEL, Task

MIN_SEGMENT_LABEL_COUNT = 4
_SHAPE_TYPES_BY_TAG: dict[str, type[Shape]] = {
    "PolygonLabels": Polygon,
    "BrushLabels": Mask,
    "RectangleLabels": Box,
}
_SLICE_CONTROL_NAMES = {task.value for task in Task if task.spec.labels_slices}
_STENOSIS_HINT_PATTERN = re.compile(r"steno|lesion|narrow|occlu|plaque|%", re.IGNORECASE)


@dataclass(frozen=True)
class DrawingTool:
    """A polygon, brush or rectangle control. `labels` are the names that results contain.

    `has_image_list` is set if its image tag pages through a list of images.
    """

    name: str
    image_name: str
    data_key: str
    shape_type: type[Shape]
    labels: list[str]
    has_image_list: bool


@dataclass(frozen=True)
class LabelConfig:
    """The parts of a config that give meaning to results.

    Attributes:
        data_keys: The key in a task's data for each image tag's name.
        names: Every label, choice and control name, which are what `--label` can map.
        has_lesion_choice: Whether it has a `Choices` control named "lesion".
        version: The hash that `render_label_config` gave it, or "" for any other config.
    """

    tools: list[DrawingTool]
    data_keys: dict[str, str]
    names: list[str]
    has_lesion_choice: bool
    version: str


def parse_xml(config: str) -> Element:
    """Return the root of `config`, or raise `UserError` if it is malformed or declares entities."""
    try:
        root: Element = ElementTree.fromstring(config)
    except (ParseError, DefusedXmlException) as error:
        raise UserError(f"the labelling config cannot be read: {error}") from None
    return root


def parse_label_config(config: str) -> LabelConfig:
    """Parse the XML `config`, or raise `UserError` if it is malformed or declares entities."""
    tags = list(parse_xml(config).iter())
    images = {tag.get("name", ""): tag for tag in tags if tag.tag == "Image"}
    data_keys = {
        name: tag.get("value", tag.get("valueList", ""))[1:] for name, tag in images.items()
    }
    tools = [
        DrawingTool(
            tag.get("name", ""),
            image_name,
            data_keys[image_name],
            _SHAPE_TYPES_BY_TAG[tag.tag],
            [get_result_name(label) for label in tag.iter("Label")],
            has_image_list=not images[image_name].get("value"),
        )
        for tag in tags
        if tag.tag in _SHAPE_TYPES_BY_TAG and (image_name := tag.get("toName", "")) in images
    ]
    # A tool on a single image takes precedence. Only a managed project knows what a list holds.
    tools = [tool for tool in tools if not tool.has_image_list] or tools
    names = [get_result_name(tag) for tag in tags if tag.tag in ("Label", "Choice")]
    names += [tag.get("name", "") for tag in tags if tag.get("toName")]
    has_lesion_choice = any(tag.tag == "Choices" and tag.get("name") == Task.LESION for tag in tags)
    root_id = tags[0].get("idAttr", "")
    version = root_id.removeprefix("version-") if root_id.startswith("version-") else ""
    return LabelConfig(tools, data_keys, list(dict.fromkeys(names)), has_lesion_choice, version)


def infer_external_task(
    config_xml: str, label_mapping: LabelMapping, *, allow_image_list: bool = False
) -> Task:
    """Return the task of a project that is not linked to the workspace, from its label names.

    The task of a linked project is stored, and is never inferred.

    Args:
        allow_image_list: Accept tools on a list of images, as in a copy of a managed project.
            Such a project can get predictions, but cannot be joined.

    Raises:
        UserError: The label names are ambiguous, or the config is for slices of a volume.
    """
    config = parse_label_config(config_xml)
    for tool in config.tools:
        # A copy of such a config would otherwise pass for one of angiograms with a vessel label.
        if tool.name in _SLICE_CONTROL_NAMES:
            raise UserError(
                f"the labelling config's control {tool.name!r} labels slices of volumes, which "
                f"only a managed project can show; run `annotator up --task {tool.name}`"
            )
    if all(tool.has_image_list and not allow_image_list for tool in config.tools):
        if config.has_lesion_choice:
            return Task.LESION
        raise UserError(
            "the labelling config has no polygon, brush or rectangle labels on a single image"
        )
    meanings = {
        name: get_meaning(name, label_mapping) for tool in config.tools for name in tool.labels
    }
    if mapped_tasks := _list_tasks([label_mapping.get(name) for name in meanings]):
        return mapped_tasks[0]
    tasks = _list_tasks(list(meanings.values()))
    is_ambiguous = any(
        meaning is None and _STENOSIS_HINT_PATTERN.search(name)
        for name, meaning in meanings.items()
    )
    if len(tasks) == 1 and not is_ambiguous:
        return tasks[0]
    raise UserError(
        f"say with --label which is a stenosis: {', '.join(map(repr, meanings))}. Repeat "
        f"--label NAME=MEANING for each label, where MEANING is {MEANINGS_HELP}"
    )


def _list_tasks(meanings: list[str | None]) -> list[Task]:
    segment_count = sum(meaning in SYNTAX_SEGMENTS for meaning in meanings)
    is_present = {
        Task.STENOSIS: any(meaning in STENOSIS_MEANINGS for meaning in meanings),
        Task.SEGMENTS: segment_count >= MIN_SEGMENT_LABEL_COUNT,
        Task.VESSELS: VESSEL in meanings,
    }
    return [task for task, present in is_present.items() if present]


def get_result_name(tag: Element) -> str:
    """Return the name under which results refer to a label or choice."""
    return tag.get("alias") or tag.get("value", "")
