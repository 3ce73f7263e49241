"""Writing the report's files."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined

from annotator.evaluation.frames import ScoredFrame, compute_detection_metrics
from annotator.evaluation.report import plots, tables
from annotator.evaluation.report.tables import ReportFrame, Row
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.overlays.drawing import draw_overlay
from annotator.risk.tabular.writer import write_rows
from learners.batches import iterate_with_progress
from learners.metrics.detection import DetectionCurve
from learners.metrics.frame_scores import filter_positives
from learners.protocol import ProgressCallback
from learners.tasks import Task

WORST_FRAME_COUNT = 12
FROC_OPERATING_POINTS = (0.125, 0.25, 0.5, 1, 2)
JPEG_QUALITY = 85


@dataclass(frozen=True)
class ReportHeader:
    """What was scored. `facts` are shown as a table, and `notes` as warnings."""

    model_name: str
    facts: Mapping[str, object]
    notes: Sequence[str]
    metrics: Mapping[str, object]


def write_report(
    scored_frames: Sequence[ScoredFrame],
    task: Task,
    header: ReportHeader,
    directory: Path,
    progress: ProgressCallback,
) -> None:
    """Write `frames.csv`, `patients.csv` and the self-contained `report.html` to `directory`."""
    frames = tables.group_frames(scored_frames)
    _write_csv(tables.build_frame_rows(frames, task), directory / "frames.csv")
    _write_csv(tables.build_group_rows(frames, task, "patient"), directory / "patients.csv")
    curve = _build_curve(scored_frames, task)
    worst_frames = tables.select_worst_frames(frames, WORST_FRAME_COUNT)
    environment = Environment(
        loader=PackageLoader("annotator.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters["cell"] = _format_cell
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = environment.get_template("report.html").render(
        header=header,
        task=task,
        unknown_patient_count=sum(scored.frame.patient is None for scored in scored_frames),
        plots=_plot_curves(curve, scored_frames, task),
        curve_metrics=_summarize_curve(curve) if curve else {},
        groups={name: tables.build_group_rows(frames, task, name) for name in ("site", "view")},
        severities=tables.build_severity_rows(frames) if task is Task.STENOSIS else [],
        worst=[
            (frame, _draw_frame(frame, task))
            for frame in iterate_with_progress(worst_frames, progress, "drawing")
        ],
    )
    (directory / "report.html").write_text(page, "utf-8", errors="replace")


def _write_csv(rows: Sequence[Row], path: Path) -> None:
    cells = [
        [round(cell, 4) if isinstance(cell, float) else cell for cell in row.values()]
        for row in rows
    ]
    write_rows([list(rows[0]), *cells], path)


def _build_curve(scored_frames: Sequence[ScoredFrame], task: Task) -> DetectionCurve | None:
    """Return None unless the task detects lesions, and there are candidates with scores."""
    candidates = [(*scored.predicted, *scored.doubtful) for scored in scored_frames]
    scores = [region.score for regions in candidates for region in regions]
    if task not in (Task.STENOSIS, Task.LESION) or not scores or None in scores:
        return None
    labels = [scored.frame.labels[task] for scored in scored_frames]
    return DetectionCurve.from_frames(zip(candidates, labels, strict=True))


def _has_probabilities(curve: DetectionCurve) -> bool:
    return bool(curve.scores.min() >= 0 and curve.scores.max() <= 1)


def _plot_curves(
    curve: DetectionCurve | None, scored_frames: Sequence[ScoredFrame], task: Task
) -> dict[str, bytes]:
    scores = [scored.score for scored in scored_frames]
    if curve:
        point = compute_detection_metrics(scores, task)
        return {
            "FROC": plots.plot_froc(curve, point["false_per_frame"], point["recall"]),
            "Precision-recall": plots.plot_precision_recall(
                curve, point["recall"], point["precision"]
            ),
            **({"Calibration": plots.plot_calibration(curve)} if _has_probabilities(curve) else {}),
        }
    values_by_metric = {task.spec.metric.replace("_", " "): [score.value for score in scores]}
    if task is Task.VESSELS:
        values_by_metric["centreline dice"] = [scored.centreline_dice for scored in scored_frames]
    return {
        metric: plots.plot_histogram(values, metric, task.spec.unit)
        for metric, values in values_by_metric.items()
    }


def _summarize_curve(curve: DetectionCurve) -> dict[str, float]:
    metrics = {"average precision": curve.compute_average_precision()}
    for limit in FROC_OPERATING_POINTS:
        metrics[f"recall at {limit:g} false per frame"] = curve.compute_recall_at(limit)
    if _has_probabilities(curve):
        metrics["expected calibration error"] = curve.compute_calibration_error()
    return metrics


def _draw_frame(frame: ReportFrame, task: Task) -> bytes:
    """Return a JPEG. Text is blanked, because the frame may come from outside any workspace."""
    image = frame.scored.frame.load()
    truth = filter_positives(frame.scored.frame.labels[task])
    overlay = draw_overlay(blank_text(image, find_text([image])), frame.scored.predicted, truth)
    # The panel of measurements lies to the right of the frame.
    frame_width = round(overlay.shape[0] * image.shape[1] / image.shape[0])
    parameters = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    return cv2.imencode(".jpg", overlay[:, :frame_width], parameters)[1].tobytes()


def _format_cell(value: object) -> str:
    if isinstance(value, list):
        return " to ".join(map(_format_cell, value))
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
