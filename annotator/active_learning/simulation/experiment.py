"""Running every simulation arm at every seed, and writing the learning curves."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from annotator.active_learning.simulation.arm import run_arm, score_model
from annotator.active_learning.simulation.frames import split_simulation_frames
from annotator.active_learning.simulation.plan import (
    DOUBLED_RANDOM_ARM,
    LOOP_ARM,
    RANDOM_ARM,
    SELECTION_ARM,
    HeldOutScores,
    LearningCurve,
    SimulationPlan,
    build_arms,
)
from annotator.distributed.cluster import RayCluster
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress

ARM_CAPTIONS = {
    LOOP_ARM: "selection and pseudo-labels",
    SELECTION_ARM: "selection alone",
    RANDOM_ARM: "random, supervised",
    DOUBLED_RANDOM_ARM: "random, supervised, twice the labels",
}
COMPARED_ARMS = {
    "from selection": (SELECTION_ARM, RANDOM_ARM),
    "from pseudo-labels": (LOOP_ARM, SELECTION_ARM),
    "over random with twice the labels": (LOOP_ARM, DOUBLED_RANDOM_ARM),
}


class SeedSpread(BaseModel):
    """The mean, minimum (`least`) and maximum (`most`) of a value over the seeds."""

    mean: float
    least: float
    most: float

    @classmethod
    def from_values(cls, values: Sequence[float]) -> SeedSpread:
        """Summarize one value for each seed."""
        return cls(mean=round(float(np.mean(values)), 4), least=min(values), most=max(values))

    def __str__(self) -> str:
        return f"{self.mean:.3f} ({self.least:.3f} to {self.most:.3f})"


class SimulationResult(BaseModel):
    """The contents of `curves.json`.

    Attributes:
        scores: The held-out score by arm name and label count.
        gains: For each of `COMPARED_ARMS`, the seeds' score differences after the last round.
        start_score: The held-out score of the plan's model before any round, if it has one.
        start: All of that model's held-out scores.
    """

    plan: SimulationPlan
    metric: str
    scores: dict[str, dict[int, SeedSpread]]
    gains: dict[str, SeedSpread]
    curves: list[LearningCurve]
    start_score: float | None = None
    start: HeldOutScores | None = None


def run_simulation(
    plan: SimulationPlan,
    seed_count: int,
    output_directory: Path,
    cluster: RayCluster,
    progress: ProgressCallback = ignore_progress,
) -> SimulationResult:
    """Run each arm at `seed_count` seeds, and write `curves.json` and `curves.png`.

    Args:
        output_directory: A new or empty directory, or that of an earlier call with the same
            `plan`, which is then resumed.
    """
    _prepare_output_directory(output_directory, plan)
    empty_curves = [
        LearningCurve(arm=arm, seed=seed)
        for seed in range(seed_count)
        for arm in build_arms(plan.strategy)
    ]
    curves: list[LearningCurve] = []

    def report_arm_progress(stage: str, fraction: float) -> None:
        progress(f"run {len(curves) + 1} of {len(empty_curves)}, {stage}", fraction)

    arm_progress = ignore_progress if cluster.address else report_arm_progress
    complete_curve = partial(run_arm, plan, output_directory, progress=arm_progress)
    for curve in cluster.map(complete_curve, empty_curves, use_gpu=True):
        curves.append(curve)
        progress("runs", len(curves) / len(empty_curves))
    result = _summarize_curves(plan, curves)
    if plan.model:
        result.start = score_model(plan.model, plan.task, split_simulation_frames(plan)[1])
        result.start_score = result.start.score
    (output_directory / "curves.json").write_text(result.model_dump_json(indent=2) + "\n")
    _plot_curves(result, output_directory / "curves.png")
    return result


def _prepare_output_directory(output_directory: Path, plan: SimulationPlan) -> None:
    plan_path = output_directory / "plan.json"
    if plan_path.exists():
        if SimulationPlan.model_validate_json(plan_path.read_bytes()) != plan:
            raise UserError(f"--out {output_directory} holds a simulation with other options")
    elif output_directory.exists() and any(output_directory.iterdir()):
        raise UserError(f"--out {output_directory} exists and is not an empty directory")
    else:
        # This raises for an unsuitable dataset before anything is written.
        split_simulation_frames(plan)
        output_directory.mkdir(parents=True, exist_ok=True)
        plan_path.write_text(plan.model_dump_json(indent=2) + "\n")


def _summarize_curves(plan: SimulationPlan, curves: list[LearningCurve]) -> SimulationResult:
    curves_by_arm = {
        name: [curve for curve in curves if curve.arm.name == name] for name in ARM_CAPTIONS
    }
    scores = {name: _summarize_scores(arm_curves) for name, arm_curves in curves_by_arm.items()}
    gains = {
        name: _summarize_gain(curves_by_arm[arm_name], curves_by_arm[baseline_name])
        for name, (arm_name, baseline_name) in COMPARED_ARMS.items()
    }
    return SimulationResult(
        plan=plan, metric=plan.task.spec.metric, scores=scores, gains=gains, curves=curves
    )


def _summarize_scores(curves: Sequence[LearningCurve]) -> dict[int, SeedSpread]:
    points_by_round = zip(*(curve.points for curve in curves), strict=True)
    return {
        points[0].labels: SeedSpread.from_values([point.score for point in points])
        for points in points_by_round
    }


def _summarize_gain(
    curves: Sequence[LearningCurve], baselines: Sequence[LearningCurve]
) -> SeedSpread:
    gains = [
        round(curve.points[-1].score - baseline.points[-1].score, 4)
        for curve, baseline in zip(curves, baselines, strict=True)
    ]
    return SeedSpread.from_values(gains)


def _plot_curves(result: SimulationResult, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, spread_by_label_count in result.scores.items():
        label_counts = list(spread_by_label_count)
        spreads = spread_by_label_count.values()
        means = [spread.mean for spread in spreads]
        minima = [spread.least for spread in spreads]
        maxima = [spread.most for spread in spreads]
        axes.plot(label_counts, means, marker="o", label=ARM_CAPTIONS[name])
        axes.fill_between(label_counts, minima, maxima, alpha=0.15)
    if result.start_score is not None:
        axes.axhline(result.start_score, color="grey", linestyle=":", label="the starting model")
    axes.set(xlabel="Frames read by the simulated reader", ylabel=f"Held-out {result.metric}")
    axes.set(title="Mean and range over the seeds", xlim=0, ylim=0)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
