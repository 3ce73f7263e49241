"""Percent diameter stenosis on real arteries: python -m benchmarks.real_stenoses DATA."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import typer

from annotator.evaluation.frames import read_labelled_frames
from annotator.prediction.suggester import Suggester
from benchmarks.lesion_scores import RESAMPLE_COUNT
from learners.angiography.click.predictor import outline_at
from learners.angiography.measurement import combine_measurements, measure
from learners.regions import Grade, Region
from learners.registry import STARTER
from learners.shapes import Box, Float64Array, Image, Shape
from learners.tasks import Task

SEVERE_GRADES = (Grade.P70_90, Grade.P90_98, Grade.P99, Grade.P100)
UNIFORM_BOX_SIZE_PX = 44


@dataclass(frozen=True)
class Lesion:
    """One labelled lesion on one frame. Where the patient is unknown, the frame stands in."""

    image: Image
    region: Region
    patient: str

    @property
    def box(self) -> Box:
        return Box(*self.region.shape.geometry().bounds)


def load_lesions(directory: Path) -> list[Lesion]:
    """Return each stenosis of the data set in `directory`, in the order of the frames' names."""
    frames, _ = read_labelled_frames(directory, Task.STENOSIS)
    lesions = []
    for frame in sorted(frames, key=lambda frame: frame.name):
        image = frame.load()
        lesions += [
            Lesion(image, region, frame.patient or frame.name)
            for region in frame.labels[Task.STENOSIS]
        ]
    return lesions


def measure_percents(
    lesions: Sequence[Lesion], get_shape: Callable[[Lesion], Shape | None]
) -> Float64Array:
    """Return each lesion's percentage from the shape that `get_shape` gives, or NaN."""
    shapes = map(get_shape, lesions)
    measurements = (
        measure(lesion.image, shape) if shape else None
        for lesion, shape in zip(lesions, shapes, strict=True)
    )
    return np.array([result.percent if result else np.nan for result in measurements])


def score_grades(lesions: Sequence[Lesion], percents: Float64Array) -> dict[str, Float64Array]:
    """Return each score with its 95% interval, from a bootstrap over patients."""
    patients, patient_indices = np.unique([each.patient for each in lesions], return_inverse=True)
    uniform = np.full(len(patients), 1 / len(patients))
    counts = np.random.default_rng(0).multinomial(len(patients), uniform, RESAMPLE_COUNT)
    weights = np.vstack([np.ones(len(patients)), counts])[:, patient_indices]
    is_measured = ~np.isnan(percents)
    is_severe = np.array([lesion.region.grade in SEVERE_GRADES for lesion in lesions])
    is_mild = np.array([lesion.region.grade is Grade.P0_20 for lesion in lesions])
    severe, mild = weights * (is_severe & is_measured), weights * (is_mild & is_measured)
    is_ranked_higher = (percents[:, None] > percents) + 0.5 * (percents[:, None] == percents)
    is_over_half = percents.round() >= 50
    ratios = {
        "AUC": ((severe @ is_ranked_higher * mild).sum(1), severe.sum(1) * mild.sum(1)),
        "severe at 50% or more": (severe @ is_over_half, severe.sum(1)),
        "the same, counting the unmeasurable": (severe @ is_over_half, weights @ is_severe),
        "mild at 50% or more": (mild @ is_over_half, mild.sum(1)),
        "measurable": (weights @ is_measured, weights.sum(1)),
    }
    scores = {}
    for name, (numerators, denominators) in ratios.items():
        values = numerators / np.where(denominators > 0, denominators, np.nan)
        scores[name] = np.array([values[0], *np.nanpercentile(values[1:], (2.5, 97.5))])
    return scores


def create_uniform_box(lesion: Lesion) -> Box:
    """Return a square of a fixed size at the lesion's centre, whose size reveals no grade."""
    centre_xy = np.tile(lesion.box.geometry().centroid.coords[0], 2)
    return Box(*(centre_xy + np.array([-1, -1, 1, 1]) * UNIFORM_BOX_SIZE_PX / 2))


def report_grades(directory: Path) -> None:
    """Print how well the measurement separates CADICA's grades."""
    lesions = load_lesions(directory)
    print(f"{directory}: {len(lesions)} boxes, {len({each.patient for each in lesions})} patients")
    percents = measure_percents(lesions, lambda lesion: lesion.box)
    for name, (value, low, high) in score_grades(lesions, percents).items():
        print(f"  {name}: {value:.3f} ({low:.3f} to {high:.3f})")
    for grade in Grade:
        values = percents[[lesion.region.grade is grade for lesion in lesions]]
        if not np.isnan(values).all():
            quartiles = np.nanpercentile(values, (25, 50, 75)).round()
            print(f"  {grade}: {len(values)} boxes, quartiles {quartiles}")
    controls = {
        "from boxes of one size": measure_percents(lesions, create_uniform_box),
        "of the box's area alone": np.array([each.box.geometry().area for each in lesions]),
    }
    for name, values in controls.items():
        print(f"  AUC {name}: {score_grades(lesions, values)['AUC'][0]:.3f}")


def report_sequences(directory: Path) -> None:
    """Print the difference between a lesion's figure from odd frames and from even frames."""
    results = defaultdict(list)
    for sequence in sorted(path for path in directory.iterdir() if path.is_dir()):
        measurements = [measure(lesion.image, lesion.box) for lesion in load_lesions(sequence)]
        odd, even = (combine_measurements(measurements[start::2]) for start in (0, 1))
        if odd and even:
            difference = abs(odd.measurement.percent - even.measurement.percent)
            results["odd against even frames"].append(difference)
            percents = [measurement.percent for measurement in measurements if measurement]
            results["standard deviation of single frames"].append(float(np.std(percents)))
    print(f"{directory}:")
    for name, values in results.items():
        print(f"  {name}: median {np.median(values):.1f} of {np.sort(values).round(1)}")


def report_shapes(directory: Path) -> None:
    """Print how much a lesion's figure depends on the shape, and on CLAHE, and what it costs."""
    lesions = load_lesions(directory)
    images = {lesion.patient: lesion.image for lesion in lesions}
    predictions = Suggester(STARTER, Task.STENOSIS).predict_unmeasured(list(images.values()))
    suggestions = dict(zip(images, predictions, strict=True))

    def find_suggestion(lesion: Lesion) -> Shape | None:
        geometry = lesion.region.shape.geometry()
        shapes = (region.shape for region in suggestions[lesion.patient].regions)
        return next((s for s in shapes if (s.geometry() & geometry).area > geometry.area / 2), None)

    def simulate_click(lesion: Lesion) -> Shape | None:
        point = lesion.region.shape.geometry().representative_point()
        return outline_at(lesion.image, (point.x, point.y))

    start_s = time.process_time()
    percents = measure_percents(lesions, lambda lesion: lesion.region.shape)
    cost_ms = 1000 * (time.process_time() - start_s) / len(lesions)
    print(f"{directory}: {np.isfinite(percents).sum()} of {len(lesions)} outlines measurable")
    print(f"  quartiles {np.nanpercentile(percents, (25, 50, 75)).round()}, {cost_ms:.1f} ms each")
    clahe = cv2.createCLAHE(2, (8, 8))
    equalized = [
        Lesion(np.asarray(clahe.apply(each.image), np.uint8), each.region, each.patient)
        for each in lesions
    ]
    variants = {
        "from its box": measure_percents(lesions, lambda lesion: lesion.box),
        "from a click": measure_percents(lesions, simulate_click),
        "from a suggestion": measure_percents(lesions, find_suggestion),
        "after CLAHE": measure_percents(equalized, lambda lesion: lesion.region.shape),
    }
    for name, values in variants.items():
        changes = (values - percents)[np.isfinite(values - percents)]
        median, ninth_decile = np.percentile(np.abs(changes), (50, 90))
        print(
            f"  change {name}: median {median:.1f}, 90th percentile {ninth_decile:.1f},",
            f"signed mean {changes.mean():+.1f}, {len(changes)} lesions",
        )


def main(data_directory: Path) -> None:
    cv2.setNumThreads(1)
    report_grades(data_directory / "cadica-patients" / "val")
    report_grades(data_directory / "cadica")
    report_sequences(data_directory / "danilov-sequences")
    report_shapes(data_directory / "arcade" / "stenosis" / "val")


if __name__ == "__main__":
    typer.run(main)
