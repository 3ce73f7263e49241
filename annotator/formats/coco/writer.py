"""COCO export, in ARCADE's directory layout and with ARCADE's category ids."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pycocotools import mask as mask_utils

from annotator.formats.base.label_files import describe_error
from annotator.formats.base.label_names import STENT_CLASS_NAME, get_class_name
from annotator.formats.base.writer import (
    DatasetExporter,
    compute_bounding_box,
    get_split_name,
    serialize_measurement,
)
from annotator.formats.coco.schema import (
    ARCADE_CLASS_NAMES,
    EXPORT_DESCRIPTION,
    JsonObject,
    serialize_rle,
)
from annotator.imaging.records import LabelledFrame
from learners.errors import UserError
from learners.files import write_atomically
from learners.regions import Grade, Region
from learners.shapes import Box, Mask, Shape, SizeHW
from learners.tasks import LESION, VESSEL, Task

_CLASS_NAMES = (*ARCADE_CLASS_NAMES, VESSEL, LESION, Grade.P0_20, Grade.P20_50, STENT_CLASS_NAME)
_CATEGORY_IDS = {str(name): category_id for category_id, name in enumerate(_CLASS_NAMES, 1)}


def write(exporter: DatasetExporter) -> None:
    """Write SPLIT/images and SPLIT/annotations/SPLIT.json for each split."""
    frames_by_split = defaultdict(list)
    for frame in exporter.frames:
        split = get_split_name(frame)
        exporter.write_image(frame, f"{split}/images/{frame.name}")
        exporter.record_frame(frame)
        frames_by_split[split].append(frame)
    class_names = exporter.list_class_names()
    for split, frames in frames_by_split.items():
        document = _serialize_document(frames, exporter.task, class_names, get_class_name)
        exporter.write_file(f"{split}/annotations/{split}.json", document)


def write_predictions(frames: Iterable[LabelledFrame], task: Task, path: Path) -> None:
    """Write one COCO file without images, with every frame marked as model-labelled."""
    model_frames = (replace(frame, model_labelled=True) for frame in frames)
    document = _serialize_document(model_frames, task, task.labels, lambda region: region.label)
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(document, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {path}: {describe_error(error)}") from error


def _serialize_document(
    frames: Iterable[LabelledFrame],
    task: Task,
    class_names: Sequence[str],
    get_category_name: Callable[[Region], str],
) -> str:
    images: list[JsonObject] = []
    annotations: list[JsonObject] = []
    for image_id, frame in enumerate(frames, 1):
        images.append({"id": image_id, **_serialize_image(frame)})
        for region in frame.labels[task]:
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": _CATEGORY_IDS[get_category_name(region)],
                "iscrowd": 0,
                **_serialize_shape(region.shape, frame.size_hw),
                **_serialize_findings(region, frame),
            }
            annotations.append(annotation)
    document = {
        "info": {"description": EXPORT_DESCRIPTION, "task": task},
        "licenses": [],
        "categories": [
            {"id": _CATEGORY_IDS[name], "name": name, "supercategory": ""} for name in class_names
        ],
        "images": images,
        "annotations": annotations,
    }
    return json.dumps(document, default=float)


def _serialize_image(frame: LabelledFrame) -> JsonObject:
    fields = {
        "file_name": frame.name,
        "height": int(frame.size_hw[0]),
        "width": int(frame.size_hw[1]),
        "model_labelled": frame.model_labelled,
        "patient": frame.patient,
        "series": frame.series,
        "acquisition": _drop_none_values(asdict(frame.acquisition)) or None,
        "credit": frame.attribution,
    }
    return _drop_none_values(fields)


def _serialize_shape(shape: Shape, size_hw: SizeHW) -> JsonObject:
    box = shape if isinstance(shape, Box) else compute_bounding_box(shape, size_hw)
    bbox = [box.left, box.top, box.right - box.left, box.bottom - box.top]
    if isinstance(shape, Mask):
        rle = serialize_rle(shape)
        return {"bbox": bbox, "area": int(mask_utils.area(rle)), "segmentation": rle}
    # A box is written as a polygon too, since pycocotools cannot draw an empty segmentation.
    polygon = shape.to_polygon() if isinstance(shape, Box) else shape
    return {
        "bbox": bbox,
        "area": round(shape.geometry().area, 2),
        "segmentation": [[coordinate for point in polygon.points_xy for coordinate in point]],
        **({"shape": "box"} if isinstance(shape, Box) else {}),
    }


def _serialize_findings(region: Region, frame: LabelledFrame) -> JsonObject:
    fields: JsonObject = {
        "score": region.score,
        "grade": region.grade,
        "reader_percent": region.reader_percent,
        "is_stent": region.is_stent or None,
        "lesion_attributes": dict(region.attributes) or None,
        "segment": region.segment,
        "segment_by": region.segment_author if region.segment else None,
        "measurement": serialize_measurement(region, frame) or None,
    }
    return _drop_none_values(fields)


def _drop_none_values(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}
