"""The registry of annotation formats: finds the datasets among files, and exports one.

A format is a module with `find(file_index)`, `write(exporter)` or both. A built-in format has a
line in `BUILTIN_FORMATS`. Another package declares an entry point in `annotator.formats`.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from annotator.formats.base.empty_frames import resolve_empty_frames
from annotator.imaging.records import LabelledDataset, LabelledFrame
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.formats.base.file_index import FileIndex

ENTRY_POINT_GROUP = "annotator.formats"


@dataclass(frozen=True)
class FormatSpec:
    """A format's module, by name so that it is imported only on use, and which functions it has."""

    module_name: str
    can_import: bool = True
    can_export: bool = True


# In order of priority: if several formats label an image, the first one is imported.
BUILTIN_FORMATS = {
    "coco": FormatSpec("annotator.formats.coco"),
    "label-studio": FormatSpec("annotator.formats.label_studio.tasks"),
    "labelme": FormatSpec("annotator.formats.labelme", can_export=False),
    "cadica": FormatSpec("annotator.formats.cadica"),
    "nnunet": FormatSpec("annotator.formats.nnunet.dataset"),
    "yolo": FormatSpec("annotator.formats.yolo.dataset"),
    "voc": FormatSpec("annotator.formats.voc"),
    "masks": FormatSpec("annotator.formats.masks.dataset"),
    "dicom-seg": FormatSpec("annotator.formats.dicom_seg", can_import=False),
    "csv": FormatSpec("annotator.formats.lesion_table", can_import=False),
    "unknown": FormatSpec("annotator.formats.unknown_labels", can_export=False),
}
EXPORT_FORMATS = tuple(name for name, spec in BUILTIN_FORMATS.items() if spec.can_export)


@lru_cache(maxsize=1)
def _list_entry_points(_search_path: tuple[str, ...]) -> tuple[EntryPoint, ...]:
    """Read every installed package's metadata, once for each value of `sys.path`."""
    return tuple(sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name))


def load_formats() -> dict[str, FormatSpec]:
    """Return all formats by name in order of priority: installed ones, then built-in ones.

    Installed formats come first, because the built-in ones recognise files by heuristics and
    would report another format's files as invalid.

    Raises:
        UserError: An entry point repeats a format's name, or does not name a format module.
    """
    formats: dict[str, FormatSpec] = {}
    for entry_point in _list_entry_points(tuple(sys.path)):
        name = entry_point.name.lower()
        location = f"{ENTRY_POINT_GROUP} entry point {entry_point.name} = {entry_point.value!r}"
        if name in formats or name in BUILTIN_FORMATS:
            raise UserError(f"{location} has the name of another format; rename it")
        try:
            module = import_module(entry_point.value)
        except ImportError as error:
            raise UserError(f"{location} is not an importable module: {error}") from error
        spec = FormatSpec(entry_point.value, hasattr(module, "find"), hasattr(module, "write"))
        if not (spec.can_import or spec.can_export):
            raise UserError(f"{location} defines neither find nor write")
        formats[name] = spec
    return formats | BUILTIN_FORMATS


def find_data_sets(
    files: Sequence[Path], *, empty_is_negative: bool = False
) -> list[LabelledDataset]:
    """Return the datasets whose label files are among `files`. Their images need not be.

    Args:
        empty_is_negative: Treat a frame that a label file lists without regions as a negative,
            even if the format does not record that a person labelled it.
    """
    from annotator.formats.base.file_index import FileIndex

    file_index = FileIndex(files)
    all_datasets: list[LabelledDataset] = []
    for spec in load_formats().values():
        if not spec.can_import:
            continue
        datasets = import_module(spec.module_name).find(file_index)
        datasets = resolve_empty_frames(datasets, empty_is_negative=empty_is_negative)
        datasets = _demote_errors(datasets, all_datasets, file_index)
        all_datasets += _drop_duplicate_frames(datasets, all_datasets)
        file_index.claimed_files.update(*(dataset.files for dataset in datasets))
    return [
        replace(dataset, files=file_index.restore_input_paths(dataset.files))
        for dataset in all_datasets
    ]


def read_mask_directories(
    image_directory: Path, mask_directory: Path, task: Task, *, empty_is_negative: bool = False
) -> LabelledDataset:
    """Read the masks under `mask_directory` as `task` labels of the images with the same names.

    An image without a mask is not among the result's `files`.
    """
    from annotator.formats.masks.dataset import read_directories

    dataset = read_directories(image_directory, mask_directory, task)
    return resolve_empty_frames([dataset], empty_is_negative=empty_is_negative)[0]


def export(
    frames: Sequence[LabelledFrame],
    task: Task,
    format: str,
    out: Path,
    progress: ProgressCallback = ignore_progress,
    *,
    notes: Sequence[str] = (),
) -> list[str]:
    """Write the `frames` that are labelled for `task` as a dataset, with its data card.

    Args:
        format: The name of a built-in or installed format.
        out: The output directory, which must be new or empty.
        notes: Data that the caller has already omitted, for the data card.

    Returns:
        `notes`, followed by one note for each kind of data that the export omits.
    """
    from annotator.formats.base.writer import write_export

    formats = {name: spec for name, spec in load_formats().items() if spec.can_export}
    if format not in formats:
        raise UserError(f"format {format!r} is not one of {', '.join(formats)}")
    write = import_module(formats[format].module_name).write
    return write_export(frames, task, format, write, out, progress, notes)


def _demote_errors(
    datasets: list[LabelledDataset], earlier_datasets: list[LabelledDataset], file_index: FileIndex
) -> list[LabelledDataset]:
    """Turn an unreadable dataset's errors into a note if earlier ones label all of its images."""
    labelled_images = {frame.file for dataset in earlier_datasets for frame in dataset.frames}
    if not labelled_images or not any(map(_is_unreadable, datasets)):
        return datasets
    claimed_files = file_index.claimed_files.union(*(dataset.files for dataset in datasets))
    has_withheld_images = any(dataset.withheld_count for dataset in earlier_datasets)
    is_complete = claimed_files.issuperset(file_index.input_images) and not has_withheld_images
    results = []
    for dataset in datasets:
        shared_count = len(dataset.files & labelled_images)
        is_copy = dataset.withheld_count == shared_count and (shared_count or is_complete)
        if is_copy and _is_unreadable(dataset):
            note = f"ignored, since another format labels the images: {dataset.errors[0]}"
            dataset = replace(dataset, errors=(), notes=[note], withheld_count=0)
        results.append(dataset)
    return results


def _is_unreadable(dataset: LabelledDataset) -> bool:
    return bool(dataset.errors) and not dataset.frames


def _drop_duplicate_frames(
    datasets: list[LabelledDataset], earlier_datasets: list[LabelledDataset]
) -> list[LabelledDataset]:
    """Drop the frames whose every task already has a person's labels from an earlier format."""
    if not datasets:
        return []
    labelled_keys = {
        (frame.file, task)
        for dataset in earlier_datasets
        for frame in dataset.frames
        if not frame.model_labelled
        for task in frame.labels
    }
    results = []
    for dataset in datasets:
        frames = [
            frame
            for frame in dataset.frames
            if not (tasks := (*frame.labels, *frame.empty_tasks))
            or any((frame.file, task) not in labelled_keys for task in tasks)
        ]
        if duplicate_count := len(dataset.frames) - len(frames):
            note = f"frames whose labels were already read from another format: {duplicate_count}"
            dataset = replace(dataset, frames=frames, notes=[*dataset.notes, note])
        results.append(dataset)
    return results
