"""Recording a run's curve, validating its network, and detecting a plateau."""

import copy
from collections.abc import Callable
from dataclasses import asdict
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from learners.curves import CurvePoint, append_curve_point, write_curve
from learners.protocol import Run

ScoreFunction = Callable[[nn.Module], float]

DENSE_POINT_COUNT = 50
"""Points are `step // DENSE_POINT_COUNT` steps apart, so a curve grows logarithmically."""
VALIDATION_COUNT = 4
PLATEAU_VALIDATION_COUNT = 25
MIN_VALIDATION_INTERVAL_STEPS = 10
PLATEAU_LENGTH = 5
PLATEAU_MIN_GAIN = 0.005


class TrainingMonitor:
    """Writes the curve of `run`. `score_network` adds validation scores to it.

    Attributes:
        best_weights: The best-scoring state of the network, if the run stops at a plateau.
    """

    def __init__(self, run: Run, score_network: ScoreFunction | None) -> None:
        self._run = run
        self._score_network = score_network
        self._points: list[CurvePoint] = []
        self._scores: list[float] = []
        self._pending_losses: list[float] = []
        self._learning_rate = 0.0
        self._last_validation = 0, 0.0
        self.best_weights: dict[str, Tensor] | None = None
        write_curve(run.folder, ())

    @property
    def has_plateaued(self) -> bool:
        """Whether the run stops at a plateau, and the last scores have not beaten the earlier ones.

        A network that still scores 0 has not begun to learn, so it is not on a plateau.
        """
        earlier_best = max(self._scores[:-PLATEAU_LENGTH], default=0)
        return (
            self._run.stops_at_plateau
            and earlier_best > 0
            and max(self._scores[-PLATEAU_LENGTH:]) < earlier_best + PLATEAU_MIN_GAIN
        )

    def record_step(self, loss: float, learning_rate: float) -> None:
        """Remember one step's values for the next point."""
        self._pending_losses.append(loss)
        self._learning_rate = learning_rate

    def update_curve(self, network: nn.Module, step: int, spent_fraction: float) -> None:
        """Add a point for the recorded steps if one is due, and validate `network` if that is."""
        if not self._pending_losses:
            return
        score = self._validate_if_due(network, step, spent_fraction)
        is_due = len(self._pending_losses) >= step // DENSE_POINT_COUNT or spent_fraction >= 1
        if is_due or score is not None:
            point = CurvePoint(step, fmean(self._pending_losses), self._learning_rate, score)
            self._pending_losses = []
            self._points.append(point)
            append_curve_point(self._run.folder, point)

    def get_state(self) -> dict[str, Any]:
        """Return what a checkpoint stores of this monitor."""
        return {
            "points": [asdict(point) for point in self._points],
            "scores": self._scores,
            "pending_losses": self._pending_losses,
            "learning_rate": self._learning_rate,
            "last_validation": self._last_validation,
            "best_weights": self.best_weights,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `get_state`'s result. Points written after it are dropped."""
        self._points = [CurvePoint(**point) for point in state["points"]]
        self._scores = state["scores"]
        self._pending_losses = state["pending_losses"]
        self._learning_rate = state["learning_rate"]
        self._last_validation = state["last_validation"]
        self.best_weights = state["best_weights"]
        write_curve(self._run.folder, self._points)

    def _validate_if_due(
        self, network: nn.Module, step: int, spent_fraction: float
    ) -> float | None:
        count = PLATEAU_VALIDATION_COUNT if self._run.stops_at_plateau else VALIDATION_COUNT
        last_step, last_fraction = self._last_validation
        is_due = spent_fraction >= 1 or (
            int(spent_fraction * count) > int(last_fraction * count)
            and step - last_step >= MIN_VALIDATION_INTERVAL_STEPS
        )
        if self._score_network is None or not is_due:
            return None
        cpu_network = copy.deepcopy(network).cpu().eval()
        score = self._score_network(cpu_network)
        if self._run.stops_at_plateau and score >= max(self._scores, default=0):
            self.best_weights = cpu_network.state_dict()
        self._scores.append(score)
        self._last_validation = step, spent_fraction
        return score
