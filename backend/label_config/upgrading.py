"""Carries the labels and controls of a project's label config over into a newly rendered one."""

from collections.abc import Collection, Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from backend.label_config.parser import get_result_name, parse_xml
from backend.results.attributes import ATTRIBUTE_CONTROL_PREFIX

_OPTION_TAGS = ("Label", "Choice")


def merge_label_configs(current_config: str, rendered_config: str) -> str:
    """Return `rendered_config` plus the named tags, labels and choices that only the other has.

    These are the owner's additions, and attributes that were removed from the settings. Existing
    annotations may use either, so both are kept, and a removed attribute is hidden.
    """
    current_root, root = parse_xml(current_config), parse_xml(rendered_config)
    tags_by_name = {tag.get("name", ""): tag for tag in root.iter() if tag.get("name")}
    for current_tag in current_root.iter():
        if (tag := tags_by_name.get(current_tag.get("name", ""))) is not None:
            _add_missing_options(current_tag, tag)
    [controls] = root.findall(".//View[@className='controls']")
    for subtree in _iter_unknown_subtrees(current_root, tags_by_name):
        if not any(name.startswith(ATTRIBUTE_CONTROL_PREFIX) for name in _list_names(subtree)):
            controls.append(subtree)
        else:
            hidden_view = SubElement(controls, "View", style="display: none")
            hidden_view.extend(tag for tag in subtree.iter() if tag.get("name"))
    return tostring(root, encoding="unicode")


def _add_missing_options(current_tag: Element, tag: Element) -> None:
    option_names = {get_result_name(option) for option in tag.iter() if option.tag in _OPTION_TAGS}
    for option in current_tag.iter():
        if option.tag in _OPTION_TAGS and get_result_name(option) not in option_names:
            tag.append(option)


def _iter_unknown_subtrees(parent: Element, known_names: Collection[str]) -> Iterator[Element]:
    """Yield the largest subtrees that hold named tags, none of which is in `known_names`."""
    for child in parent:
        names = _list_names(child)
        if any(name in known_names for name in names):
            yield from _iter_unknown_subtrees(child, known_names)
        elif names:
            yield child


def _list_names(subtree: Element) -> list[str]:
    return [name for tag in subtree.iter() if (name := tag.get("name"))]
