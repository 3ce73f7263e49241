"""The promotion gate, and confidence intervals, by a paired bootstrap over patients."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from learners.metrics.frame_scores import FrameScore, get_frame_classes
from learners.plurals import format_count
from learners.shapes import Float64Array
from learners.tasks import Task

RESAMPLE_COUNT = 2000
MAX_BATCH_VALUE_COUNT = 2**18
"""The number of terms that a batch of resamples may hold in memory."""
MISS_COST = 2
"""The number of false suggestions that one missed lesion counts as."""
MAX_RECALL_LOSS = 0.1


MetricTerms = Float64Array
"""A metric's numerator and denominator for each frame and class, with shape (frames, 2, classes).

The metric is the mean over the classes of the summed numerators over the summed denominators.
"""


@dataclass(frozen=True)
class Estimate:
    """A metric's value with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class PromotionDecision:
    """The result of the promotion gate. Its field names are stored as JSON keys.

    Attributes:
        metric: The name of the estimates' metric. None in decisions stored by version 0.3.0,
            whose metric is `TaskSpec.metric`.
    """

    promote: bool
    reason: str
    candidate: Estimate | None = None
    served: Estimate | None = None
    metric: str | None = None


@dataclass(frozen=True)
class PromotionGate:
    """The criteria for serving a candidate model.

    Attributes:
        min_frame_count: The minimum number of validation frames with regions.
        confidence: The minimum fraction of resamples in which the candidate is better.
    """

    min_frame_count: int = 20
    confidence: float = 0.8

    def explain_insufficient_data(
        self, task: Task, scores: Sequence[FrameScore], patients: Sequence[Hashable]
    ) -> str | None:
        """Return why these validation frames can promote no model, or None if they can."""
        missing_count = self.min_frame_count - sum(score.true > 0 for score in scores)
        if missing_count > 0:
            unit = f"more validation {task.spec.unit.removesuffix('s')}"
            forms = f"{unit} with regions is", f"{unit}s with regions are"
            return f"{format_count(missing_count, *forms)} needed"
        if len(set(patients)) < 2:
            return "validation frames of a second patient are needed"
        return None

    def compare_models(
        self,
        task: Task,
        candidate: Sequence[FrameScore],
        served: Sequence[FrameScore],
        patients: Sequence[Hashable],
    ) -> PromotionDecision:
        """Decide whether the candidate replaces the served model.

        `candidate`, `served` and `patients` describe the same validation frames, in the same order.
        """
        if explanation := self.explain_insufficient_data(task, served, patients):
            return PromotionDecision(False, explanation)
        ratios = compute_gate_ratios(task, candidate), compute_gate_ratios(task, served)
        candidate_estimate, served_estimate = (estimate_metric(terms, patients) for terms in ratios)
        win_fraction = float(np.mean(resample_gains(*ratios, patients) > 0))
        reason = f"{candidate_estimate.value:.3f} against {served_estimate.value:.3f}"
        reason += f" on {len(served)} {task.spec.unit}"
        candidate_recall = compute_recall(candidate)
        served_recall = compute_recall(served)
        if task is Task.STENOSIS:
            reason += f", with a recall of {candidate_recall:.2f} against {served_recall:.2f}"
        promote = False
        if candidate_recall == 0:
            reason += "; the new model finds nothing"
        elif task is Task.STENOSIS and round(served_recall - candidate_recall, 9) > MAX_RECALL_LOSS:
            reason += f"; recall may fall by {MAX_RECALL_LOSS} at most"
        else:
            reason += f"; better in {win_fraction:.0%} of resamples, {self.confidence:.0%} needed"
            promote = (
                candidate_estimate.value > served_estimate.value and win_fraction >= self.confidence
            )
        return PromotionDecision(
            promote, reason, candidate_estimate, served_estimate, task.spec.gate_metric
        )


def compute_recall(scores: Sequence[FrameScore]) -> float:
    """Return the fraction of the true regions that are matched, pooled over frames."""
    return sum(score.matched for score in scores) / max(1, sum(score.true for score in scores))


def compute_mean_ratios(task: Task, scores: Sequence[FrameScore]) -> MetricTerms:
    """Return the terms of the task's reported metric, which is a mean over frames."""
    classes = get_frame_classes(task, scores)
    ratios = np.zeros((len(scores), 2, classes.max() + 1))
    ratios[np.arange(len(scores)), :, classes] = [(score.value, 1) for score in scores]
    return ratios


def compute_gate_ratios(task: Task, scores: Sequence[FrameScore]) -> MetricTerms:
    """Return the terms of the metric that the gate compares.

    For stenoses it is an F-measure over lesions pooled across frames, with `MISS_COST` as beta
    squared, in which a found lesion earns its Dice. An empty prediction earns nothing.
    """
    if task is not Task.STENOSIS:
        return compute_mean_ratios(task, scores)
    terms = [
        (
            (1 + MISS_COST) * score.matched * score.matched_dice,
            MISS_COST * score.true + score.predicted,
        )
        for score in scores
    ]
    return np.array(terms, np.float64)[..., None]


def compute_metric(ratios: MetricTerms) -> float:
    """Return the metric whose terms are `ratios`."""
    return float(_divide_totals(ratios.sum(axis=0)))


def estimate_metric(ratios: MetricTerms, patients: Sequence[Hashable]) -> Estimate:
    """Return the metric with its bootstrap interval. `patients` has an id for each frame."""
    low, high = np.percentile(_resample_metric(ratios, patients), [2.5, 97.5])
    return Estimate(compute_metric(ratios), float(low), float(high))


def compute_mean_score(task: Task, scores: Sequence[FrameScore]) -> float:
    """Return the task's reported metric over `scores`."""
    return compute_metric(compute_mean_ratios(task, scores))


def estimate_mean_score(
    task: Task, scores: Sequence[FrameScore], patients: Sequence[Hashable]
) -> Estimate:
    """Return the task's reported metric with its bootstrap interval over `patients`."""
    return estimate_metric(compute_mean_ratios(task, scores), patients)


def resample_gains(
    new: MetricTerms, old: MetricTerms, patients: Sequence[Hashable]
) -> Float64Array:
    """Return by how much `new` beats `old` in each resample of the patients."""
    return _resample_metric(new, patients) - _resample_metric(old, patients)


def _resample_metric(ratios: MetricTerms, patients: Sequence[Hashable]) -> Float64Array:
    """Return the metric of each resample. The seed is fixed, which pairs two models' resamples."""
    indices = {patient: index for index, patient in enumerate(dict.fromkeys(patients))}
    totals = np.zeros((len(indices), *ratios.shape[1:]))
    np.add.at(totals, [indices[patient] for patient in patients], ratios)
    rng = np.random.default_rng(0)
    batch_size = max(1, MAX_BATCH_VALUE_COUNT // max(1, totals.size))
    metrics = []
    for start in range(0, RESAMPLE_COUNT, batch_size):
        shape = min(batch_size, RESAMPLE_COUNT - start), len(indices)
        resamples = rng.integers(len(indices), size=shape)
        metrics.append(_divide_totals(totals[resamples].sum(axis=1)))
    return np.concatenate(metrics)


def _divide_totals(totals: Float64Array) -> Float64Array:
    """Return the mean ratio over the classes that occur, for `totals` of (..., 2, classes)."""
    numerators, denominators = totals[..., 0, :], totals[..., 1, :]
    is_present = denominators > 0
    ratios = np.divide(numerators, denominators, out=np.zeros(numerators.shape), where=is_present)
    return np.asarray(ratios.sum(axis=-1) / np.maximum(1, is_present.sum(axis=-1)))
