"""Reads the splits that a YOLO dataset declares in data.yaml or in Darknet's image lists."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from annotator.formats.base.file_index import (
    LABELLED_IMAGE_SUFFIXES,
    FileIndex,
    parse_path_components,
    parse_split,
    parse_split_from_file_name,
)
from annotator.formats.base.label_files import decode_lines, read_label_file
from annotator.formats.base.reader import DatasetImporter
from annotator.imaging.records import Split


def read_split_lists(
    root: Path, settings: Mapping[object, object], importer: DatasetImporter, file_index: FileIndex
) -> dict[Path, Split]:
    """Return the split of each image that the dataset in `root` assigns to exactly one.

    Args:
        root: The directory of data.yaml, or of the list of class names.
        settings: The content of data.yaml, whose entries are image directories or list files.
            Where it has none, list files such as `root/val.txt` are used.
    """
    roots = [root, *_find_subpaths(root, str(settings.get("path") or ""))]
    entries = _parse_split_entries(settings) or _find_list_files(root, file_index)
    splits: dict[Path, set[Split]] = defaultdict(set)
    for split, entry in entries:
        path = next((path for base in roots[::-1] for path in _find_subpaths(base, entry)), None)
        if path is None and entry.lower().endswith(".txt"):
            importer.add_note(f"split lists that data.yaml names for {split}, but that are missing")
        for image in _list_images(path, roots, importer, file_index) if path else ():
            splits[image].add(split)
    return {
        image: image_split
        for image, image_splits in splits.items()
        if (image_split := _choose_split(image_splits))
    }


def _parse_split_entries(settings: Mapping[object, object]) -> list[tuple[Split, str]]:
    return [
        (split, str(entry))
        for key, value in settings.items()
        if (split := parse_split(str(key))) and value
        for entry in (value if isinstance(value, list) else [value])
    ]


def _find_list_files(root: Path, file_index: FileIndex) -> list[tuple[Split, str]]:
    """Return the split and name of each file such as val.txt that is not an image's label file."""
    return [
        (split, path.name)
        for path in file_index.list_directory(root).values()
        if path.suffix == ".txt" and (split := parse_split_from_file_name(path))
        if not file_index.find_image_by_stem(root, path.stem)
    ]


def _choose_split(splits: Collection[Split]) -> Split | None:
    """Resolve an image's splits. `val` often repeats `train`, as Ultralytics requires the key."""
    if len(splits) == 1:
        return next(iter(splits))
    return None if Split.TRAIN in splits else Split.VALIDATION


def _find_subpaths(root: Path, entry: str) -> Iterator[Path]:
    """Yield each suffix of `entry` that exists in `root`. It may be another machine's path."""
    parts = parse_path_components(entry)
    candidates = (root.joinpath(*parts[start:]) for start in range(len(parts)))
    # A bare images/ would be another split's directory if the entry's own is missing.
    return (
        path
        for path in candidates
        if path.exists() and not (path.parent == root and any(map(parse_split, parts[-2:-1])))
    )


def _list_images(
    path: Path, roots: list[Path], importer: DatasetImporter, file_index: FileIndex
) -> list[Path]:
    if path.is_dir():
        return [
            image for image in path.rglob("*") if image.suffix.lower() in LABELLED_IMAGE_SUFFIXES
        ]
    with importer.capture_errors(path):
        names = [re.sub(r'^"|"$', "", line) for line in decode_lines(read_label_file(path)) if line]
        bases = [path.parent, *roots, *file_index.list_image_directories(path.parent, path.stem)]
        images = [
            file_index.search_by_path(bases, name)
            or file_index.find_input_image(name, label_directory=path.parent)
            for name in names
        ]
        importer.add_note("entries of split lists without an image", images.count(None))
        return [image for image in images if image]
    importer.withhold_all_frames()
    return []
