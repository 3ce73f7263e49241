"""Scoring another tool's predictions: a COCO file, or a list of COCO results."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from annotator.evaluation.frames import ScoredFrame
from annotator.formats.base.label_files import describe_error
from annotator.formats.base.label_names import are_class_indices, find_label
from annotator.formats.coco.regions import parse_region
from annotator.formats.coco.schema import (
    CocoCategory,
    CocoDocument,
    CocoImage,
    JsonObject,
    normalize_id,
)
from annotator.imaging.records import LabelledFrame
from annotator.ingestion.origins.file_names import get_stem
from learners.errors import UserError
from learners.metrics.frame_scores import filter_positives, score_frame
from learners.plurals import format_count
from learners.regions import Region, derive_vessel_labels
from learners.tasks import LESION, SYNTAX_SEGMENTS, Task

log = logging.getLogger(__name__)


def score_predictions(
    path: Path,
    frames: Sequence[LabelledFrame],
    task: Task,
    dataset_files: Sequence[Path] = (),
    min_score: float = 0,
) -> list[ScoredFrame]:
    """Score the predictions in the file `path` by the rules that score a model.

    A frame that the file does not list has an empty prediction.

    Args:
        dataset_files: The files of the dataset. A results list uses the ids of its COCO file.
        min_score: Regions below it count only in the curves over all thresholds.

    Raises:
        UserError: The file is invalid, or its images cannot be matched with `frames`.
    """
    try:
        document = _resolve_sole_category(_read_document(path, dataset_files), task)
        regions_by_index = _read_regions(document, frames, task)
    except ValueError as error:
        raise UserError(f"--predictions {path}: {describe_error(error)}") from None
    if missing_count := len(frames) - len(regions_by_index):
        missing = format_count(missing_count, "frame is", "frames are")
        log.warning("%s not in %s, which counts as an empty prediction", missing, path.name)
    return [
        _score_regions(frame, regions_by_index.get(index, []), task, min_score)
        for index, frame in enumerate(frames)
    ]


def _score_regions(
    frame: LabelledFrame, regions: Sequence[Region], task: Task, min_score: float
) -> ScoredFrame:
    is_shown = [region.score is None or region.score >= min_score for region in regions]
    predicted = tuple(region for region, shown in zip(regions, is_shown, strict=True) if shown)
    doubtful = tuple(region for region, shown in zip(regions, is_shown, strict=True) if not shown)
    if task is Task.VESSELS:
        predicted = derive_vessel_labels({Task.SEGMENTS: predicted}, frame.size_hw)[task]
    score = score_frame(task, predicted, frame.labels[task], frame.size_hw)
    return ScoredFrame(frame, predicted, score, doubtful)


def _read_document(path: Path, dataset_files: Sequence[Path]) -> CocoDocument:
    content = json.loads(path.read_bytes())
    if not isinstance(content, list):
        return CocoDocument.model_validate(content)
    json_paths = [file for file in dataset_files if file.suffix.lower() == ".json"]
    truths = [
        truth
        for file in json_paths
        if file.resolve() != path.resolve() and (truth := _read_coco_content(file))
    ]
    if len(truths) != 1:
        raise ValueError(
            "a list of results takes its ids from the data set's one COCO file, but the data set "
            f"has {len(truths)}; name one split, or give a COCO file with images and categories"
        )
    return CocoDocument.model_validate({**truths[0], "info": None, "annotations": content})


def _read_coco_content(path: Path) -> JsonObject | None:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return None
    return content if isinstance(content, dict) and "annotations" in content else None


def _read_regions(
    document: CocoDocument, frames: Sequence[LabelledFrame], task: Task
) -> dict[int, list[Region]]:
    """Return the predicted regions of `task`, by the index of each listed frame."""
    index_by_image_id = _match_images(document.images, frames)
    image_ids = {image.id for image in document.images}
    regions_by_index: dict[int, list[Region]] = {index: [] for index in index_by_image_id.values()}
    other_labels = set()
    for number, annotation in enumerate(document.annotations, 1):
        image_id = normalize_id(annotation.get("image_id"))
        if image_id not in image_ids:
            raise ValueError(f"annotation {number}: no image has the id {image_id}")
        if (index := index_by_image_id.get(image_id)) is not None:
            region = parse_region({"id": number, **annotation}, document, frames[index].size_hw)
            if region.label in _list_accepted_labels(task):
                regions_by_index[index] += filter_positives((region,))
            else:
                other_labels.add(region.label)
    if other_labels and not any(regions_by_index.values()):
        labels = ", ".join(sorted(other_labels))
        raise ValueError(f"it has no region for --task {task}, only the categories {labels}")
    return regions_by_index


def _list_accepted_labels(task: Task) -> tuple[str, ...]:
    return (*task.labels, *SYNTAX_SEGMENTS) if task is Task.VESSELS else task.labels


def _resolve_sole_category(document: CocoDocument, task: Task) -> CocoDocument:
    """The only category of a file means the only label of `task`, unless it names another."""
    if not len(document.categories) == len(task.labels) == 1:
        return document
    [category] = document.categories
    if find_label(category.name) not in (None, LESION) and not are_class_indices([category.name]):
        return document
    categories = [CocoCategory(id=category.id, name=task.labels[0])]
    return document.model_copy(update={"categories": categories})


def _match_images(images: Sequence[CocoImage], frames: Sequence[LabelledFrame]) -> dict[str, int]:
    """Return the index of each image's frame, by image id. File suffixes may differ."""
    indices_by_stem = defaultdict(list)
    for index, frame in enumerate(frames):
        indices_by_stem[get_stem(frame.name)].append(index)
    image_by_index: dict[int, CocoImage] = {}
    for image in images:
        path = PurePosixPath(image.file_name.replace("\\", "/"))
        if not (indices := indices_by_stem.get(get_stem(path.name))):
            continue
        if len(indices) > 1:
            indices = [index for index in indices if _is_in_directory(frames[index], path.parent)]
        if len(indices) != 1 or indices[0] in image_by_index:
            raise ValueError(
                f"several images are named {path.name!r}; evaluate one split, "
                "or give each file_name its directory"
            )
        _check_size(image, frames[indices[0]])
        image_by_index[indices[0]] = image
    if not image_by_index:
        raise ValueError(f"none of its images has the name of a frame, such as {frames[0].name!r}")
    return {image.id: index for index, image in image_by_index.items()}


def _is_in_directory(frame: LabelledFrame, directory: PurePosixPath) -> bool:
    parts = directory.parts
    return bool(frame.file and frame.file.parent.parts[-len(parts) :] == parts)


def _check_size(image: CocoImage, frame: LabelledFrame) -> None:
    height, width = frame.size_hw
    if (image.height or height, image.width or width) != (height, width):
        raise ValueError(
            f"{image.file_name!r} is {image.width} x {image.height}, "
            f"but the frame is {width} x {height}"
        )
