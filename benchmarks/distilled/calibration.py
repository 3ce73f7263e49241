"""Fits the starter's score calibration and thresholds, on the three hospitals together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from benchmarks.distilled.sources import read_box_frames, split_arcade
from benchmarks.lesion_scores import compute_box_coverage, score_boxes, score_outlines
from learners.angiography.unet.postprocessing import UNetOutput
from learners.angiography.unet.predictor import UNetPredictor
from learners.angiography.unet.settings import UNetSettings
from learners.batches import iterate_batches
from learners.metrics.frame_scores import MIN_MATCH_DICE, compute_dice_matrix
from learners.regions import Region, Regions
from learners.tasks import STENOSIS, Task

THRESHOLD_PAIRS = np.array(list(combinations_with_replacement(np.arange(4, 37) / 40, 2)))
OPERATING_POINT = {
    ("arcade", "f1"): (0.55, 0.025),
    ("cadica", "clean_healthy_frames"): (0.8, 0.06),
    ("cadica", "recall"): (0.75, 0.08),
    ("cadica", "false_per_frame"): (0.3, -0.08),
    ("danilov", "recall"): (0.75, 0.07),
    ("danilov", "false_per_frame"): (0.6, -0.1),
}
"""Each measure's intended value, and its deviation between samples of patients. The deviation is
negative where lower is better. The thresholds maximize the probability of reaching all."""


@dataclass(frozen=True)
class CalibrationFrame:
    findings: UNetOutput
    annotated: Regions


type CalibrationSets = Mapping[str, Sequence[CalibrationFrame]]


def calibrate_model(model_directory: Path, data: Path) -> None:
    """Rewrite the model's `score_coefficients`, `first_score` and `further_score`."""
    predictor = UNetPredictor(model_directory)
    frames = {"arcade": split_arcade(data)[2]}
    frames |= {name: read_box_frames(data, name, "val") for name in ("cadica", "danilov")}
    sets = {
        name: [
            CalibrationFrame(findings, frame.labels[Task.STENOSIS])
            for batch in iterate_batches(frames[name])
            for frame, findings in zip(
                batch, predictor.compute_outputs([f.load() for f in batch]), strict=True
            )
        ]
        for name in frames
    }
    fit_thresholds(sets, fit_coefficients(sets, predictor.settings)).write(model_directory)


def fit_coefficients(sets: CalibrationSets, settings: UNetSettings) -> UNetSettings:
    """Fit the probability that a candidate lies on a marked lesion."""
    features, is_lesion = [], []
    for name, frames in sets.items():
        for frame in frames:
            findings = replace(frame.findings, settings=settings)
            candidates = findings.find_candidates()
            regions = tuple(Region(STENOSIS, outline) for _, outline in candidates)
            features.extend(findings.compute_score_features(candidates))
            is_lesion.extend(match_lesions(name, regions, frame.annotated))
    [coefficients] = (
        LogisticRegression(alpha=0.1, fit_intercept=False).fit(features, is_lesion).coef_
    )
    return settings.model_copy(update={"score_coefficients": tuple(coefficients.round(3).tolist())})


def match_lesions(set_name: str, predicted: Regions, annotated: Regions) -> np.ndarray:
    """Return for each suggestion whether it lies on a lesion."""
    if set_name == "arcade":
        return (compute_dice_matrix(predicted, annotated) >= MIN_MATCH_DICE).any(axis=1)
    return compute_box_coverage(predicted, annotated).any(axis=1)


def fit_thresholds(sets: CalibrationSets, settings: UNetSettings) -> UNetSettings:
    curves = compute_curves(sets, settings)
    log_probabilities = sum(
        norm.logcdf((curves[key] - value) / deviation)
        for key, (value, deviation) in OPERATING_POINT.items()
    )
    first, further = THRESHOLD_PAIRS[np.argmax(log_probabilities)].tolist()
    return settings.model_copy(update={"first_score": first, "further_score": further})


def compute_curves(
    sets: CalibrationSets, settings: UNetSettings
) -> dict[tuple[str, str], np.ndarray]:
    """Return each measure of `OPERATING_POINT` at each of `THRESHOLD_PAIRS`."""
    totals = {key: np.zeros((len(THRESHOLD_PAIRS), 2)) for key in OPERATING_POINT}
    for name, frames in sets.items():
        score_frame = score_outlines if name == "arcade" else score_boxes
        for frame in frames:
            prediction = replace(frame.findings, settings=settings).to_suggestion(Task.STENOSIS)
            candidates = (*prediction.regions, *prediction.doubtful)[: settings.most_lesions]
            thresholds = THRESHOLD_PAIRS[:, np.minimum(np.arange(len(candidates)), 1)]
            shown_counts = ([each.score for each in candidates] >= thresholds).sum(axis=1)
            ratios = [
                score_frame(candidates[:n], frame.annotated) for n in range(len(candidates) + 1)
            ]
            for measure in ratios[0]:
                if (name, measure) in totals:
                    totals[name, measure] += np.array([r[measure] for r in ratios], float)[
                        shown_counts
                    ]
    return {key: total[:, 0] / total[:, 1] for key, total in totals.items()}
