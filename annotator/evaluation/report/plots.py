"""The report's plots, as SVG files."""

import io
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from learners.metrics.detection import DetectionCurve

CURVE_COLOUR = "#1f6feb"
POINT_COLOUR = "#d1491d"
MAX_FALSE_PER_FRAME = 4.0
OPERATING_POINT_LABEL = "As scored above"


def plot_froc(curve: DetectionCurve, false_per_frame: float, recall: float) -> bytes:
    """Plot recall against false suggestions per frame, and mark the operating point."""
    axes = _create_axes("FROC", "False suggestions per frame", "Recall")
    axes.step([0, *curve.false_per_frame], [0, *curve.recall], CURVE_COLOUR, where="post")
    _mark_operating_point(axes, false_per_frame, recall)
    max_x = min(MAX_FALSE_PER_FRAME, curve.false_per_frame.max(initial=0))
    axes.set(xlim=(0, 1.05 * max(max_x, false_per_frame, 0.1)), ylim=(0, 1.02))
    return _render_svg(axes)


def plot_precision_recall(curve: DetectionCurve, recall: float, precision: float) -> bytes:
    """Plot precision against recall, and mark the operating point."""
    axes = _create_axes("Precision-recall", "Recall", "Precision")
    axes.step(curve.recall, curve.precision, CURVE_COLOUR, where="pre")
    _mark_operating_point(axes, recall, precision)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return _render_svg(axes)


def plot_calibration(curve: DetectionCurve) -> bytes:
    """Plot each score interval's hit fraction, labelled with its number of candidates."""
    axes = _create_axes("Calibration", "Mean score", "Fraction that found a lesion")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    bins = curve.list_calibration_bins()
    points = [(each.mean_score, each.hit_fraction) for each in bins]
    axes.plot(*zip(*points, strict=True), color=CURVE_COLOUR, marker="o", clip_on=False)
    for each, point in zip(bins, points, strict=True):
        label = str(each.candidate_count)
        axes.annotate(label, point, (0, 6), textcoords="offset points", ha="center", fontsize=8)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.1))
    return _render_svg(axes)


def plot_histogram(values: Sequence[float], metric: str, unit: str) -> bytes:
    """Plot the distribution of a metric that lies between 0 and 1."""
    axes = _create_axes(f"{metric} of {unit}".capitalize(), metric.capitalize(), unit.capitalize())
    axes.hist(values, bins=20, range=(0, 1), color=CURVE_COLOUR)
    axes.locator_params(axis="y", integer=True)
    return _render_svg(axes)


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(3.8, 3.4), layout="constrained").subplots()
    axes.set(title=title, xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(alpha=0.25)
    return axes


def _mark_operating_point(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=POINT_COLOUR, label=OPERATING_POINT_LABEL, clip_on=False)
    axes.legend(loc="best", fontsize=8)


def _render_svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    axes.figure.canvas.print_figure(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
