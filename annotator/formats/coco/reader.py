"""COCO import: locates a document's images, and groups its annotations into frames."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from annotator.formats.base import attributions
from annotator.formats.base.empty_frames import LABEL_STUDIO_NOTE, EmptyFramePolicy
from annotator.formats.base.file_index import (
    FileIndex,
    parse_split_from_file_name,
    strip_upload_prefix,
)
from annotator.formats.base.label_names import IMAGE_TASKS
from annotator.formats.base.reader import DatasetImporter, open_frame
from annotator.formats.coco.regions import parse_region
from annotator.formats.coco.schema import (
    ARCADE_CLASS_NAMES,
    CocoAnnotation,
    CocoDocument,
    CocoImage,
    JsonObject,
    normalize_id,
)
from annotator.imaging.records import LabelledDataset, LabelledFrame
from learners.regions import Region
from learners.shapes import Float64Array


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset for each COCO file, and for each JSON label file that does not parse."""
    return [
        _read_dataset(path, content, file_index)
        for path, content in file_index.json_documents.items()
        if isinstance(content, Exception)
        or (isinstance(content, dict) and "annotations" in content)
    ]


def _read_dataset(path: Path, content: object, file_index: FileIndex) -> LabelledDataset:
    policy = EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY
    importer = DatasetImporter("coco", path.parent, file_index, policy)
    with importer.capture_errors(path):
        if isinstance(content, Exception):
            raise content
        document = CocoDocument.model_validate(content)
        _add_frames(importer, path, document, file_index)
        if document.is_from_label_studio:
            importer.empty_policy = EmptyFramePolicy.UNLABELLED
            importer.add_note(LABEL_STUDIO_NOTE, len(document.images))
        elif document.is_own_export:
            importer.empty_policy = EmptyFramePolicy.NEGATIVE
        task = next((task for task in IMAGE_TASKS if task == document.get_info("task")), None)
        class_names = [category.name for category in document.categories]
        return importer.build_dataset(path, class_names, task)
    # The document is unusable, so withhold the images that it most likely refers to.
    directories = file_index.list_image_directories(path.parent, path.stem)
    nearest_images = next(filter(None, map(file_index.list_images, directories)), [])
    importer.claim_files(nearest_images)
    importer.add_note("pictures withheld until their label file is mended", len(nearest_images))
    return importer.build_dataset(path)


def _add_frames(
    importer: DatasetImporter, path: Path, document: CocoDocument, file_index: FileIndex
) -> None:
    annotations_by_image, orphan_count = _group_annotations(importer, path, document)
    image_paths = _locate_images(path, document, file_index)
    importer.claim_files(image_paths.values())
    if document.images and not image_paths:
        raise ValueError(
            f"no listed image was found, of {len(document.images):,}; "
            "put them next to this file or in images/"
        )
    use_counts = Counter(image_paths.get(image.file_name) for image in document.images)
    split = parse_split_from_file_name(path) or file_index.infer_split(path.parent)
    attribution = attributions.ARCADE if _is_arcade(document) else None
    for image in document.images:
        with importer.capture_errors(path, f"image {image.id}"):
            image_path = image_paths.get(image.file_name)
            if image_path is None or use_counts[image_path] > 1:
                base_name = re.split(r"[/\\]", image.file_name)[-1]
                cause = "is listed twice" if image_path else "was not found"
                raise ValueError(f"{base_name!r} {cause}")
            raw_annotations = annotations_by_image[image.id]
            frame, regions = _read_frame(image_path, image, raw_annotations, document)
            frame = replace(
                frame,
                split=split,
                patient=image.patient,
                series=image.series,
                acquisition=image.acquisition,
                model_labelled=image.model_labelled,
                attribution=image.credit or attribution,
            )
            if regions or not orphan_count:
                importer.add_frame(frame, regions)
            else:
                importer.add_note("empty frames withheld, since a stray annotation may be theirs")


def _locate_images(path: Path, document: CocoDocument, file_index: FileIndex) -> dict[str, Path]:
    names = [image.file_name for image in document.images]
    images = file_index.locate_images(path, names)
    if images or not document.is_from_label_studio:
        return images
    originals = {name: strip_upload_prefix(name) for name in names}
    images = file_index.locate_images(path, list(originals.values()))
    return {name: images[original] for name, original in originals.items() if original in images}


def _read_frame(
    path: Path, image: CocoImage, raw_annotations: list[JsonObject], document: CocoDocument
) -> tuple[LabelledFrame, list[Region]]:
    frame = open_frame(path, (image.height or 0, image.width or 0))
    if document.is_from_label_studio and (displayed := open_frame(path)).size_hw != frame.size_hw:
        # Label Studio shows the EXIF orientation, but scales polygons to the stored size.
        scale_xy = np.divide(displayed.size_hw, frame.size_hw)[::-1]
        raw_annotations = [_scale_polygons(raw, scale_xy) for raw in raw_annotations]
        frame = displayed
    return frame, [parse_region(raw, document, frame.size_hw) for raw in raw_annotations]


def _scale_polygons(raw_annotation: JsonObject, scale_xy: Float64Array) -> JsonObject:
    polygons = CocoAnnotation.model_validate(raw_annotation).segmentation
    if not isinstance(polygons, list):
        return raw_annotation
    scaled = [(np.reshape(polygon, (-1, 2)) * scale_xy).ravel().tolist() for polygon in polygons]
    return {**raw_annotation, "segmentation": scaled}


def _group_annotations(
    importer: DatasetImporter, path: Path, document: CocoDocument
) -> tuple[dict[str, list[JsonObject]], int]:
    """Return the raw annotations by image id, and the number whose image id is unknown."""
    for key, entries in (("images", document.images), ("categories", document.categories)):
        for entry_id, count in Counter(entry.id for entry in entries).most_common(1):
            if count > 1:
                raise ValueError(f"{count} {key} have the id {entry_id}")
    by_image: dict[str, list[JsonObject]] = {image.id: [] for image in document.images}
    orphan_count = 0
    for raw_annotation in document.annotations:
        image_id = normalize_id(str(raw_annotation.get("image_id")))
        if image_id in by_image:
            by_image[image_id].append(raw_annotation)
        else:
            cause = f"annotation {raw_annotation.get('id')}: no image has the id {image_id}"
            importer.report_error(path, cause)
            orphan_count += 1
    return by_image, orphan_count


def _is_arcade(document: CocoDocument) -> bool:
    class_names = [category.name for category in document.categories]
    return class_names == ARCADE_CLASS_NAMES and all(
        image.width == image.height == 512 and re.fullmatch(r"\d{1,4}\.\w+", image.file_name)
        for image in document.images
    )
