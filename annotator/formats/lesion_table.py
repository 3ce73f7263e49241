"""CSV export with one row for each region, and one for each negative frame."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from annotator.formats.base.writer import (
    DatasetExporter,
    collect_attributes,
    compute_bounding_box,
    format_decimal,
    serialize_measurement,
)
from annotator.imaging.records import LabelledFrame
from learners.files import write_atomically
from learners.regions import Author, Region
from learners.tasks import Task

_COLUMNS = (
    *("frame", "split", "patient", "series", "labelled_by", "label", "segment", "grade", "score"),
    *("percent_stenosis", "minimal_diameter_mm", "reference_diameter_mm", "length_mm"),
    *("minimal_diameter_px", "reference_diameter_px", "length_px", "area_px"),
    *("left_px", "top_px", "right_px", "bottom_px"),
    *("mm_per_px", "primary_angle_deg", "secondary_angle_deg"),
    *("is_normal", "is_mild", "grade_by", "segment_by", "measured_by"),
    *("reader_percent", "segment_name", "is_occlusion", "is_stent"),
)
_ATTRIBUTE_COLUMN_PREFIX = "attribute_"
_NORMAL_CELLS: dict[str, object] = {"is_normal": "true", "is_mild": "false"}


def write(exporter: DatasetExporter) -> None:
    """Write lesions.csv."""
    _write_table(exporter.frames, exporter.task, exporter.prepare_path("lesions.csv"))
    for frame in exporter.frames:
        region_count = len(frame.labels[exporter.task])
        exporter.add_note("outlines, of which the table has the area and the box", region_count)
        exporter.record_frame(frame)


def write_predictions(frames: Sequence[LabelledFrame], task: Task, path: Path) -> None:
    """Write the table of the model-labelled `frames` atomically to `path`."""
    with write_atomically(path) as temporary_path:
        _write_table(frames, task, temporary_path)


def _write_table(frames: Sequence[LabelledFrame], task: Task, path: Path) -> None:
    attributes = collect_attributes(region for frame in frames for region in frame.labels[task])
    attribute_columns = [_ATTRIBUTE_COLUMN_PREFIX + name for name in attributes]
    # Excel decodes a CSV file as UTF-8 only if it starts with a byte-order mark.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, [*_COLUMNS, *attribute_columns])
        writer.writeheader()
        for frame in frames:
            rows = [_build_region_cells(region, frame) for region in frame.labels[task]]
            # A frame without a prediction may show no artery, so only a person's is normal.
            empty_row = {} if frame.model_labelled else _NORMAL_CELLS
            writer.writerows(_build_frame_cells(frame) | row for row in rows or [empty_row])


def _build_frame_cells(frame: LabelledFrame) -> dict[str, object]:
    texts = {
        "frame": frame.name,
        "split": frame.split,
        "patient": frame.patient,
        "series": frame.series,
        "labelled_by": _get_author(frame),
    }
    angles = {
        "primary_angle_deg": frame.acquisition.primary_angle_deg,
        "secondary_angle_deg": frame.acquisition.secondary_angle_deg,
    }
    return _format_cells(texts, angles) | {"mm_per_px": frame.acquisition.mm_per_px}


def _build_region_cells(region: Region, frame: LabelledFrame) -> dict[str, object]:
    box = compute_bounding_box(region.shape, frame.size_hw)
    texts = {
        "label": region.label,
        "segment": region.segment,
        "grade": region.grade,
        "is_normal": "false",
        "is_mild": "true" if region.is_mild else "false",
        "grade_by": region.grade and _get_author(frame),
        "segment_by": region.segment and region.segment_author,
        "segment_name": region.segment_name,
        "is_occlusion": "true" if region.is_occlusion else "false",
        "is_stent": "true" if region.is_stent else "false",
        **{_ATTRIBUTE_COLUMN_PREFIX + name: value for name, value in region.attributes.items()},
        "measured_by": Author.MODEL if region.measurement else None,
    }
    numbers = {
        **serialize_measurement(region, frame),
        "reader_percent": region.reader_percent,
        "score": region.score,
        "area_px": region.shape.geometry().area,
        "left_px": box.left,
        "top_px": box.top,
        "right_px": box.right,
        "bottom_px": box.bottom,
    }
    return _format_cells(texts, numbers)


def _get_author(frame: LabelledFrame) -> Author:
    return Author.MODEL if frame.model_labelled else Author.PERSON


def _format_cells(
    texts: Mapping[str, str | None], numbers: Mapping[str, float | None]
) -> dict[str, object]:
    return {
        **{column: _escape_formula(text) for column, text in texts.items() if text},
        **{
            column: format_decimal(number)
            for column, number in numbers.items()
            if number is not None
        },
    }


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
