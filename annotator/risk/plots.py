"""ROC, calibration and confusion plots of the held-out predictions."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from annotator.risk.report import RiskReport
from learners.risk.validation import OutOfFoldProbabilities
from learners.shapes import BoolArray


def draw_plots(
    held_out: OutOfFoldProbabilities,
    diseased: BoolArray,
    report: RiskReport,
    output_directory: Path,
) -> None:
    """Write roc.png, calibration.png and confusion.png to `output_directory`.

    The repeats are pooled, so each plot shows a typical run rather than their ensemble.
    """
    truth = np.tile(diseased, report.repeats)
    for name, draw in {
        "roc": _draw_roc,
        "calibration": _draw_calibration,
        "confusion": _draw_confusion_matrix,
    }.items():
        figure = Figure(figsize=(5.5, 5.5), layout="constrained")
        draw(figure.subplots(), held_out, truth, report)
        figure.savefig(output_directory / f"{name}.png", dpi=130)


def _draw_roc(
    axes: Axes, held_out: OutOfFoldProbabilities, truth: BoolArray, report: RiskReport
) -> None:
    for name, probabilities in held_out.by_method.items():
        label = f"{name}: {report.models[name]['auc'].value:.3f}"
        axes.plot(*roc_curve(truth, probabilities.ravel())[:2], linewidth=1, label=label)
    label = f"whole procedure: {report.auc:.3f}"
    axes.plot(*roc_curve(truth, held_out.selected.ravel())[:2], "k", linewidth=2, label=label)
    axes.legend(title="AUC", loc="lower right")
    _format_square_axes(axes, "ROC, cross-validated", "1 - specificity", "Sensitivity")


def _draw_calibration(
    axes: Axes, held_out: OutOfFoldProbabilities, truth: BoolArray, report: RiskReport
) -> None:
    bin_count = int(np.clip(report.rows // 30, 3, 10))
    probabilities = held_out.selected.ravel()
    observed, predicted = calibration_curve(
        truth, probabilities, n_bins=bin_count, strategy="quantile"
    )
    axes.plot(predicted, observed, "ko-")
    title = f"Calibration, cross-validated (Brier {report.scores['brier'].value:.3f})"
    x_label = f"Predicted probability, in {len(predicted)} groups of equal size"
    _format_square_axes(axes, title, x_label, "Share with disease")


def _draw_confusion_matrix(
    axes: Axes, held_out: OutOfFoldProbabilities, truth: BoolArray, report: RiskReport
) -> None:
    counts = confusion_matrix(truth, held_out.selected.ravel() >= report.threshold) / report.repeats
    fractions = counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(fractions):
        text = f"{counts[row, column]:.1f}\n({fraction:.0%})"
        colour = "white" if fraction > 0.5 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=14)
    axes.set_xticks([0, 1], ["no disease", "disease"])
    axes.set_yticks([0, 1], ["no disease", "disease"], rotation=90, va="center")
    axes.set(xlabel=f"Predicted, from a probability of {report.threshold}", ylabel="Actual")
    axes.set_title("Rows per repeat, cross-validated")


def _format_square_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey", zorder=0)
    axes.set(title=title, xlabel=x_label, ylabel=y_label, aspect="equal")
