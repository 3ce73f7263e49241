"""Finds which image of an exported Label Studio task each result item was drawn on.

An item names an image tag, and only the labelling config links that tag to a key of the task's
data. An export lacks the config, so the link is taken from a config beside it or from equal names.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from annotator.formats.base.file_index import LABELLED_IMAGE_SUFFIXES, strip_upload_prefix
from annotator.formats.base.label_files import read_label_file
from backend.label_config.parser import parse_label_config

CONFIG_NAME = "label_config.xml"


@dataclass(frozen=True)
class ImageField:
    """One image in a task's data.

    Attributes:
        name: The path in its URL, which is never fetched.
        index: Its index, if the value of `data_key` is a list.
        tag_name: The image tag that shows it. None if the project labels only one tag.
        is_context: Whether it is shown beside the task's own frame, and so is never a negative.
    """

    name: str
    data_key: str
    index: int = 0
    tag_name: str | None = None
    is_context: bool = False

    def is_target_of(self, item: object) -> bool:
        """Return whether the raw result `item` may concern this image."""
        if not isinstance(item, dict):
            return True
        is_same_tag = self.tag_name is None or item.get("to_name") in (None, self.tag_name)
        return is_same_tag and (item.get("item_index") or 0) == self.index


def list_image_fields(raw_task: object) -> list[ImageField]:
    """Return the image URLs in the data of `raw_task`, which is unvalidated JSON."""
    data = raw_task.get("data", raw_task) if isinstance(raw_task, dict) else None
    match data:
        case {"images": list(urls), "frame_numbers": list()}:
            return _list_marked_frames(raw_task, urls)
    return [
        ImageField(name, data_key, index)
        for data_key, value in (data.items() if isinstance(data, dict) else ())
        for index, url in enumerate(value if isinstance(value, list) else [value])
        if isinstance(url, str)
        and (name := _parse_url_path(url)).lower().endswith(LABELLED_IMAGE_SUFFIXES)
    ]


def _list_marked_frames(raw_task: object, urls: Sequence[object]) -> list[ImageField]:
    """Return the own frame of a managed project's task, and the other frames that have a mark.

    The rest of its cine was only looked at. The project's config may name either data key.
    """
    marked_indices = [0, *(item.get("item_index") for item in _iter_items(raw_task))]
    return [
        ImageField(_parse_url_path(url), data_key, index, is_context=index > 0)
        for data_key in ("image", "images")
        for index, url in enumerate(urls)
        if isinstance(url, str) and index in marked_indices
    ]


def read_data_keys(export_path: Path) -> dict[str, str]:
    """Return each image tag's data key from the config beside `export_path`, if there is one."""
    config_path = export_path.with_name(CONFIG_NAME)
    if not config_path.is_file():
        return {}
    return parse_label_config(read_label_file(config_path).decode("utf-8-sig")).data_keys


def select_labelled_images(
    raw_tasks: Sequence[object],
    fields_by_task: Sequence[Sequence[ImageField]],
    data_keys: Mapping[str, str],
) -> list[list[ImageField]]:
    """Return, for each task, the images that the project's controls draw on.

    Raises:
        ValueError: A task has several images, and it is unknown which of them a tag shows.
    """
    tag_names = sorted({name for raw_task in raw_tasks for name in _iter_target_names(raw_task)})
    return [_select_fields(fields, tag_names, data_keys) for fields in fields_by_task]


def _select_fields(
    fields: Sequence[ImageField], tag_names: Sequence[str], data_keys: Mapping[str, str]
) -> list[ImageField]:
    fields_by_key: dict[str, list[ImageField]] = {}
    for field in fields:
        fields_by_key.setdefault(field.data_key, []).append(field)
    # A data key often holds only the file name of the image under another key.
    file_names = {
        tuple(strip_upload_prefix(PurePosixPath(field.name).name) for field in key_fields)
        for key_fields in fields_by_key.values()
    }
    has_linked_tag = any(data_keys.get(name, name) in fields_by_key for name in tag_names)
    if not fields or (len(tag_names) < 2 and len(file_names) == 1 and not has_linked_tag):
        return next(iter(fields_by_key.values()), [])
    selected = []
    for tag_name in tag_names or list(fields_by_key)[:1]:
        data_key = data_keys.get(tag_name, tag_name)
        if data_key not in fields_by_key and tag_name not in data_keys:
            raise ValueError(
                f"cannot tell which of the data keys {', '.join(map(repr, fields_by_key))} the "
                f"image tag {tag_name!r} shows; save the project's label config next to the "
                f"export, as {CONFIG_NAME}"
            )
        # With a single tag, every item applies to it regardless of its `to_name`.
        selected += [
            replace(field, tag_name=tag_name if len(tag_names) > 1 else None)
            for field in fields_by_key.get(data_key, [])
        ]
    return selected


def _iter_target_names(raw_task: object) -> Iterator[str]:
    """Yield the tag name of each result item that has an image size, so is not on a text."""
    for item in _iter_items(raw_task):
        match item:
            case {"to_name": str(tag_name), "original_width": _}:
                yield tag_name


def _iter_items(raw_task: object) -> Iterator[dict[str, object]]:
    for key in ("annotations", "predictions"):
        annotations = raw_task.get(key) if isinstance(raw_task, dict) else None
        for annotation in annotations if isinstance(annotations, list) else ():
            result = annotation.get("result") if isinstance(annotation, dict) else None
            if isinstance(result, list):
                yield from (item for item in result if isinstance(item, dict))


def _parse_url_path(url: str) -> str:
    parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0]
