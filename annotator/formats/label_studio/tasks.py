"""Label Studio's JSON export and import format: a list of tasks with their annotations."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, FiniteFloat

from annotator.formats.base.file_index import FileIndex, strip_upload_prefix
from annotator.formats.base.reader import DatasetImporter, open_frame, validate_region
from annotator.formats.base.writer import DatasetExporter, collect_attributes, get_split_name
from annotator.formats.label_studio.images import (
    CONFIG_NAME,
    ImageField,
    list_image_fields,
    read_data_keys,
    select_labelled_images,
)
from annotator.imaging.records import LabelledDataset
from backend.label_config.rendering import render_export_config
from backend.results.parser import parse_result
from backend.results.serializer import serialize_no_lesion, serialize_regions
from learners.shapes import SizeHW
from learners.tasks import Task


class _ExportedAnnotation(BaseModel):
    """An annotation or a prediction of one task."""

    result: list[object]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None
    lead_time: FiniteFloat | None = None
    parent_prediction: int | None = None

    @property
    def is_unreviewed_prediction(self) -> bool:
        """Whether Label Studio's bulk action copied this from a prediction, without a reader.

        Deleting the prediction clears `parent_prediction`, but its scores remain in the copy.
        """
        has_score = any(
            isinstance(item, dict) and item.get("score") is not None for item in self.result
        )
        return self.lead_time is None and (self.parent_prediction is not None or has_score)


class _ExportedTask(BaseModel):
    data: dict[str, object]
    annotations: list[_ExportedAnnotation] = []
    predictions: list[_ExportedAnnotation | int] = []


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each JSON file that is a list of Label Studio tasks."""
    return [
        _read_dataset(path, content, file_index)
        for path, content in file_index.json_documents.items()
        if isinstance(content, list) and any(map(_is_exported_task, content))
    ]


def write(exporter: DatasetExporter) -> None:
    """Write tasks.json, its label config and the images. Model labels become predictions."""
    task_lines = []
    control_names: set[str] = set()
    for frame in exporter.frames:
        regions = {
            f"r{index}": region for index, region in enumerate(frame.labels[exporter.task], 1)
        }
        result = serialize_regions(regions, frame.size_hw, frame.acquisition.mm_per_px)
        if exporter.task is Task.LESION and not result:
            result = serialize_no_lesion(frame.size_hw)
        control_names.update(item["from_name"] for item in result)
        image_path = f"images/{get_split_name(frame)}/{frame.name}"
        key = "predictions" if frame.model_labelled else "annotations"
        version = {"model_version": "model-labelled"} if frame.model_labelled else {}
        data = {"image": f"/data/local-files/?d={quote(image_path)}"}
        task_lines.append(json.dumps({"data": data, key: [{"result": result, **version}]}))
        exporter.write_image(frame, image_path)
        exporter.count_omitted_fields(frame, "measurement", "segment")
        exporter.record_frame(frame, _serialize_canonically(result))
    exporter.write_file("tasks.json", "[\n" + ",\n".join(task_lines) + "\n]\n")
    all_regions = [region for frame in exporter.frames for region in frame.labels[exporter.task]]
    used_labels = [region.label for region in all_regions]
    labels = list(dict.fromkeys([*exporter.task.labels, *used_labels]))
    config = render_export_config(
        exporter.task, labels, control_names, collect_attributes(all_regions)
    )
    exporter.write_file(CONFIG_NAME, config)


def _serialize_canonically(result: object) -> bytes:
    return json.dumps(result, sort_keys=True).encode()


def _is_exported_task(raw_task: object) -> bool:
    if not isinstance(raw_task, dict):
        return False
    return "annotation_id" in raw_task or (
        "data" in raw_task and bool({"annotations", "predictions"} & {*raw_task})
    )


def _locate_images(path: Path, names: list[str], file_index: FileIndex) -> dict[str, Path | None]:
    images = file_index.locate_images(path, [*names, *map(strip_upload_prefix, names)])
    return {name: images.get(name) or images.get(strip_upload_prefix(name)) for name in names}


def _read_dataset(path: Path, content: list[object], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter("label-studio", path.parent, file_index)
    fields_by_task = [list_image_fields(raw_task) for raw_task in content]
    names = [field.name for fields in fields_by_task for field in fields]
    paths = _locate_images(path, names, file_index)
    importer.claim_files([*filter(None, paths.values()), path.with_name(CONFIG_NAME)])
    task = None
    with importer.capture_errors(path):
        if not any(isinstance(raw_task, dict) and "data" in raw_task for raw_task in content):
            raise ValueError("JSON-MIN does not mark skipped frames; export as JSON instead")
        if not any(paths.values()):
            raise ValueError(
                f"no listed image was found, of {len(paths):,}; "
                "put them next to this file or in images/"
            )
        images_by_task = select_labelled_images(content, fields_by_task, read_data_keys(path))
        use_counts = Counter(paths[image.name] for images in images_by_task for image in images)
        for unlabelled_path in set(paths.values()) - set(use_counts):
            importer.release_image(unlabelled_path)
        for number, (raw_task, images) in enumerate(zip(content, images_by_task, strict=True), 1):
            with importer.capture_errors(path, f"entry {number}"):
                located_images = [(image, paths[image.name]) for image in images]
                ls_task = _ExportedTask.model_validate(raw_task)
                if _add_task(importer, ls_task, located_images, use_counts):
                    task = Task.LESION
    return importer.build_dataset(path, task=task)


def _add_task(
    importer: DatasetImporter,
    ls_task: _ExportedTask,
    images: Sequence[tuple[ImageField, Path | None]],
    use_counts: Counter[Path | None],
) -> bool:
    """Add the task's images, and return whether it has a label for the `lesion` task."""
    annotation, is_model_labelled = _select_annotation(ls_task, importer)
    if annotation is None:
        importer.add_note(
            "frames that were skipped or never read, left unread", max(1, len(images))
        )
        for _, path in images:
            importer.release_image(path if use_counts[path] == 1 else None)
        return False
    if not images:
        raise ValueError("the task's data has no URL of a labelled image")
    answers_lesion = False
    for image, path in images:
        if path is None or use_counts[path] > 1:
            cause = "is listed twice" if path else "was not found"
            raise ValueError(f"the image under data key {image.data_key[:40]!r} {cause}")
        needs_mark = image.is_context or annotation.result
        if needs_mark and not any(map(image.is_target_of, annotation.result)):
            importer.add_note("images without a mark in a task with marks on another, left unread")
            importer.release_image(path)
        else:
            answers_lesion |= _add_frame(importer, path, image, annotation, is_model_labelled)
    return answers_lesion


def _select_annotation(
    ls_task: _ExportedTask, importer: DatasetImporter
) -> tuple[_ExportedAnnotation | None, bool]:
    """Return the annotation to import, if any, and whether it is model-labelled."""
    submitted = [annotation for annotation in ls_task.annotations if not annotation.was_cancelled]
    reviewed = [annotation for annotation in submitted if not annotation.is_unreviewed_prediction]
    if reviewed:
        subject = "further readings left out for the ground truth or the newest"
        importer.add_note(subject, len(reviewed) - 1)
        # Of equal candidates, the last in the file is selected.
        return max(reversed(reviewed), key=_get_priority), False
    if ls_task.annotations:
        return next(reversed(submitted), None), True
    predictions = [entry for entry in ls_task.predictions if isinstance(entry, _ExportedAnnotation)]
    return next(reversed(predictions), None), True


def _get_priority(annotation: _ExportedAnnotation) -> tuple[bool, str]:
    return annotation.ground_truth, annotation.updated_at or ""


def _get_declared_size(items: Sequence[object]) -> SizeHW | None:
    for item in items:
        match item:
            case {"original_height": int(height), "original_width": int(width)}:
                return height, width
    return None


def _add_frame(
    importer: DatasetImporter,
    path: Path,
    image: ImageField,
    annotation: _ExportedAnnotation,
    is_model_labelled: bool,
) -> bool:
    """Add one image, and return whether `annotation` has a label for the `lesion` task."""
    declared_size_hw = _get_declared_size(list(filter(image.is_target_of, annotation.result)))
    frame = replace(open_frame(path, declared_size_hw), model_labelled=is_model_labelled)
    parsed = parse_result(annotation.result, frame.size_hw, None, image.tag_name, image.index)
    if parsed.faults:
        raise ValueError(parsed.faults[0])
    if parsed.unknown_choices and not parsed.regions and not parsed.answers_lesion:
        raise ValueError(f"choice {parsed.unknown_choices[0]!r} is neither lesion nor no lesion")
    importer.add_note("choices that are no labels, left out", len(parsed.unknown_choices))
    regions = [validate_region(region, frame.size_hw) for region in parsed.regions.values()]
    importer.add_frame(frame, regions, _serialize_canonically(annotation.result))
    return parsed.answers_lesion
