"""Linked lesions against single frames: python -m benchmarks.linking DATA [--model DIRECTORY].

DATA holds danilov-sequences/. Each frame is predicted once, and the rest runs on those predictions.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import typer

from annotator.evaluation.frames import read_labelled_frames
from annotator.prediction.series import DEFAULT_RULE, SeriesPredictor, link_series
from annotator.prediction.suggester import Suggester
from benchmarks.lesion_scores import score_boxes
from learners.angiography.cine.lesions import LesionRule
from learners.regions import Regions, Suggestion
from learners.registry import STARTER
from learners.shapes import Image
from learners.tasks import Task

MIN_SCORES = (0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
MIN_AREA_FRACTIONS = (0.0, 0.5, 0.7)
SINGLE_FRAME_THRESHOLDS = np.arange(0.05, 1, 0.025)
SCORE_BIN_EDGES = (0.25, 0.5, 0.75)

type Counts = np.ndarray
"""The boxes found, the false suggestions and all boxes."""


class CachingSuggester(Suggester):
    """Predicts each array once. The caller keeps the arrays alive, so their ids are unique."""

    def __init__(self, model_directory: Path) -> None:
        super().__init__(model_directory, Task.STENOSIS)
        self._suggestions: dict[int, Suggestion] = {}

    def predict_unmeasured(self, images: Sequence[Image]) -> list[Suggestion]:
        new_images = [image for image in images if id(image) not in self._suggestions]
        suggestions = super().predict_unmeasured(new_images)
        self._suggestions.update(zip(map(id, new_images), suggestions, strict=True))
        return [self._suggestions[id(image)] for image in images]


@dataclass(frozen=True)
class LabelledSequence:
    name: str
    images: list[Image]
    boxes: list[Regions]

    @classmethod
    def read(cls, directory: Path) -> LabelledSequence:
        frames = sorted(read_labelled_frames(directory, Task.STENOSIS)[0], key=lambda f: f.name)
        boxes = [frame.labels[Task.STENOSIS] for frame in frames]
        return cls(directory.name, [frame.load() for frame in frames], boxes)


def count_outcomes(predictions: Iterable[Regions], boxes: Iterable[Regions]) -> Counts:
    ratios = [score_boxes(*pair) for pair in zip(predictions, boxes, strict=True)]
    return np.sum([(r["recall"][0], r["false_per_frame"][0], r["recall"][1]) for r in ratios], 0)


def predict_by_rule(
    model: Suggester, sequence: LabelledSequence, rules: Iterable[LesionRule]
) -> dict[LesionRule, list[Regions]]:
    """Return what `predict` gives the directory under each rule."""
    linked_by_fraction, predictions_by_lesions, predictions = {}, {}, {}
    for rule in rules:
        fraction = rule.min_area_fraction
        if fraction not in linked_by_fraction:
            linked_by_fraction[fraction] = link_series(
                model, sequence.images, LesionRule(0, fraction)
            )
        linked = linked_by_fraction[fraction]
        lesions = [lesion for lesion in linked.lesions if lesion.score >= rule.min_score]
        if (key := (fraction, len(lesions))) not in predictions_by_lesions:
            predictor = SeriesPredictor(model, sequence.images, replace(linked, lesions=lesions))
            indices = range(len(sequence.images))
            predictions_by_lesions[key] = predictor.predict_regions(indices, include_unfilled=True)
        predictions[rule] = predictions_by_lesions[key]
    return predictions


def sweep_single_frames(suggestions: Sequence[Suggestion], boxes: Sequence[Regions]) -> Counts:
    """Return a row for each pair of thresholds: of a frame's best candidate, and of the others."""
    thresholds = SINGLE_FRAME_THRESHOLDS
    candidates = [suggestion.regions + suggestion.doubtful for suggestion in suggestions]
    counts_by_length = [
        [count_outcomes([regions[:length]], [annotated]) for length in range(len(regions) + 1)]
        for regions, annotated in zip(candidates, boxes, strict=True)
    ]
    rows = []
    for first, further in product(thresholds, thresholds):
        if first <= further:
            lengths = [
                sum(
                    region.score >= (further if rank else first) for rank, region in enumerate(each)
                )
                for each in candidates
            ]
            rows.append(sum(map(list.__getitem__, counts_by_length, lengths, strict=True)))
    return np.array(rows)


def cross_validate(counts_by_rule: Mapping[LesionRule, Counts]) -> Counts:
    """Score each sequence by the rule with the most boxes found less false ones on the others."""
    counts = np.array(list(counts_by_rule.values()))
    gains = counts[..., 0] - counts[..., 1]
    gains_on_others = gains.sum(axis=1, keepdims=True) - gains
    # Tied rules are averaged, so that their order decides nothing.
    is_best = gains_on_others == gains_on_others.max(axis=0)
    return (counts * (is_best / is_best.sum(axis=0))[..., None]).sum(axis=(0, 1))


def print_comparison(title: str, counts: Counts, single_frame_sweep: Counts) -> None:
    found_count, false_count, box_count = counts
    text = f"{title}: recall {found_count / box_count:.1%}, {false_count:.0f} false"
    comparable = single_frame_sweep[single_frame_sweep[:, 0] >= found_count]
    if len(comparable):
        baseline = comparable[:, 1].min()
        text += f"; single frames at that recall: {baseline} ({false_count / baseline - 1:+.0%})"
    print(text)


def print_calibration(predictions: Iterable[Regions], boxes: Iterable[Regions]) -> None:
    scores, is_false = np.transpose(
        [
            (region.score, count_outcomes([(region,)], [annotated])[1])
            for regions, annotated in zip(predictions, boxes, strict=True)
            for region in regions
        ]
    )
    bins = np.digitize(scores, SCORE_BIN_EDGES)
    for in_bin in (bins == index for index in np.unique(bins)):
        mean_score, frequency = scores[in_bin].mean(), 1 - is_false[in_bin].mean()
        print(f"mean score {mean_score:.2f}: {frequency:.2f} of {in_bin.sum()} lie on a box")


def main(data: Path, model: Path = STARTER) -> None:
    suggester = CachingSuggester(model)
    sequences = list(map(LabelledSequence.read, sorted((data / "danilov-sequences").iterdir())))
    grid = [LesionRule(*values) for values in product(MIN_SCORES, MIN_AREA_FRACTIONS)]
    unfiltered_rule = replace(DEFAULT_RULE, min_score=0)
    counts_by_rule = {rule: [] for rule in (*grid, DEFAULT_RULE)}
    suggestions, boxes, unfiltered = [], [], []
    for sequence in sequences:
        suggestions += (sequence_suggestions := suggester.predict_unmeasured(sequence.images))
        boxes += sequence.boxes
        predictions = predict_by_rule(suggester, sequence, [*counts_by_rule, unfiltered_rule])
        unfiltered += predictions[unfiltered_rule]
        for rule, counts in counts_by_rule.items():
            counts.append(count_outcomes(predictions[rule], sequence.boxes))
        single = count_outcomes((each.regions for each in sequence_suggestions), sequence.boxes)
        linked = counts_by_rule[DEFAULT_RULE][-1]
        print(f"{sequence.name}: found, false, boxes: single {single}, linked {linked}", flush=True)
    sweep = sweep_single_frames(suggestions, boxes)
    print_comparison(
        "single frames", count_outcomes((s.regions for s in suggestions), boxes), sweep
    )
    print_comparison("linked", np.sum(counts_by_rule[DEFAULT_RULE], axis=0), sweep)
    cross_validated = cross_validate({rule: counts_by_rule[rule] for rule in grid})
    print_comparison("linked, cross-validated by sequence", cross_validated, sweep)
    print_calibration(unfiltered, boxes)


if __name__ == "__main__":
    typer.run(main)
