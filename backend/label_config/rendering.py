"""Renders the label configs of managed projects and of exports."""

import colorsys
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from hashlib import sha256

from jinja2 import Environment, PackageLoader, StrictUndefined

from learners.regions import Grade
from learners.tasks import SEGMENT_NAMES, ControlType, Task

LesionAttributes = Mapping[str, Sequence[str]]
"""The choices of each of a site's per-lesion attributes, by attribute name."""

_TEMPLATES = Environment(
    loader=PackageLoader("backend.label_config", "."),
    autoescape=True,
    trim_blocks=True,
    undefined=StrictUndefined,
)
_TEMPLATES.globals.update(grades=list(Grade), segment_names=SEGMENT_NAMES)
_TOOL_TAGS = {"polygon": "PolygonLabels", "box": "RectangleLabels", "brush": "BrushLabels"}
_GOLDEN_ANGLE_TURNS = 0.381966
_FIRST_HUE_TURNS = 0.52


def render_label_config(
    task: Task, labels: Sequence[str] = (), attributes: LesionAttributes | None = None
) -> str:
    """Return the XML config of a managed project. `labels` defaults to those of `task`.

    Its root tag holds a hash of the rest, which an owner's later edits leave unchanged.
    """
    labels = labels or task.labels
    render = partial(
        _TEMPLATES.get_template("managed_config.xml").render,
        task=task,
        colours={label: _compute_colour(index) for index, label in enumerate(labels)},
        attributes=attributes or {},
    )
    return render(version=sha256(render(version="").encode()).hexdigest()[:12])


def render_export_config(
    task: Task, labels: Sequence[str], control_names: Collection[str], attributes: LesionAttributes
) -> str:
    """Return a config for exported tasks, whose results use the controls in `control_names`."""
    tools = [(tag, name) for name, tag in _TOOL_TAGS.items() if name in control_names]
    if not tools and task.spec.control is not ControlType.CHOICE:
        tools = [(_TOOL_TAGS["polygon"], "polygon")]
    template = _TEMPLATES.get_template("export_config.xml")
    return template.render(task=task, labels=labels, tools=tools, attributes=attributes) + "\n"


def _compute_colour(label_index: int) -> str:
    """Step the hue by the golden angle, so that adjacent segments differ the most."""
    hue = (_FIRST_HUE_TURNS + label_index * _GOLDEN_ANGLE_TURNS) % 1
    lightness = (0.45, 0.68, 0.33)[label_index // 9 % 3]
    return "#" + bytes(round(255 * value) for value in colorsys.hls_to_rgb(hue, lightness, 1)).hex()
