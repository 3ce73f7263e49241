"""Computes the SVG coordinates of the dashboard's quality and loss charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from annotator.reports.status import RoundStatus
from learners.curves import CurvePoint

# The plot area, in the SVG coordinates of templates/charts.html.
LEFT, RIGHT, TOP, BOTTOM = 44, 510, 10, 150
MIN_COLUMN_COUNT = 4
GRIDLINE_SCORES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class ChartMark:
    """One round: its model with a 95% interval, and the model that it was compared with."""

    round_id: int
    is_promoted: bool
    x: float
    y: float
    y_low: float
    y_high: float
    y_served: float


@dataclass(frozen=True)
class QualityChart:
    """The marks of the rounds, and the y coordinate of each gridline by score."""

    marks: list[ChartMark]
    gridlines: dict[float, float]


@dataclass(frozen=True)
class LossChart:
    """The `points` of an SVG polyline, and the y coordinate of each gridline by its caption."""

    points: str
    gridlines: dict[str, float]
    first: CurvePoint
    last: CurvePoint


def build_loss_chart(curve: Sequence[CurvePoint]) -> LossChart | None:
    """Scale `curve` to fill the plot area. Return None if it has fewer than two points."""
    if len(curve) < 2:
        return None
    first, last = curve[0], curve[-1]
    min_loss, max_loss = min(point.loss for point in curve), max(point.loss for point in curve)
    loss_range = max_loss - min_loss or 1
    x_per_step = (RIGHT - LEFT) / max(1, last.step - first.step)
    points = " ".join(
        f"{LEFT + (point.step - first.step) * x_per_step:.1f},"
        f"{_fraction_to_y((point.loss - min_loss) / loss_range)}"
        for point in curve
    )
    gridlines = {
        f"{min_loss + fraction * loss_range:.3g}": _fraction_to_y(fraction)
        for fraction in (0, 0.5, 1)
    }
    return LossChart(points, gridlines, first, last)


def build_quality_chart(rounds: Sequence[RoundStatus]) -> QualityChart:
    """Lay out `rounds` from left to right, omitting those gated on a different metric."""
    comparisons = [
        (round_.number, decision.promote, decision.candidate, decision.served)
        for round_ in rounds
        if (decision := round_.verdict) and decision.candidate and decision.served
        if round_.metric == round_.task.spec.gate_metric
    ]
    column_width = (RIGHT - LEFT) / max(len(comparisons), MIN_COLUMN_COUNT)
    marks = [
        ChartMark(
            round_id=round_id,
            is_promoted=is_promoted,
            x=LEFT + column_width * (index + 0.5),
            y=_fraction_to_y(candidate.value),
            y_low=_fraction_to_y(candidate.low),
            y_high=_fraction_to_y(candidate.high),
            y_served=_fraction_to_y(served.value),
        )
        for index, (round_id, is_promoted, candidate, served) in enumerate(comparisons)
    ]
    return QualityChart(marks, {score: _fraction_to_y(score) for score in GRIDLINE_SCORES})


def _fraction_to_y(fraction: float) -> float:
    return round(BOTTOM - fraction * (BOTTOM - TOP), 1)
