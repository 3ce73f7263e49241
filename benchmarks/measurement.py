"""The error of percent diameter stenosis on synthetic vessels.

python -m benchmarks.measurement
"""

from collections.abc import Sequence

import cv2
import numpy as np

from annotator.prediction.suggester import Suggester
from benchmarks.vessels import LUMENS, OUTLINES, draw_vessel
from learners.angiography.measurement.stenosis import measure
from learners.angiography.phantom.angiogram import draw_phantom
from learners.regions import Measurement
from learners.registry import STARTER
from learners.tasks import Task

# The method's constants were chosen on seeds under 100.
SEEDS = range(10_000, 10_200)
MeasurementPair = tuple[Measurement | None, Measurement]


def format_errors(pairs: Sequence[MeasurementPair]) -> str:
    """Format the mean absolute error, the bias and the measurable fraction of `pairs`."""
    errors = np.array(
        [measurement.percent - truth.percent for measurement, truth in pairs if measurement]
    )
    if not errors.size:
        return "none measured"
    return f"{np.abs(errors).mean():.1f} ({errors.mean():+.1f}, {len(errors) / len(pairs):.0%})"


def report_single_vessels() -> None:
    """Print the errors on single vessels, by lumen profile and outline."""
    print("lumen", *OUTLINES, sep=" | ")
    all_pairs: list[MeasurementPair] = []
    for lumen in LUMENS:
        vessels = [draw_vessel(seed, lumen) for seed in SEEDS]
        columns = [
            [(measure(vessel.image, vessel.outlines[kind]), vessel.truth) for vessel in vessels]
            for kind in OUTLINES
        ]
        print(lumen, *map(format_errors, columns), sep=" | ")
        all_pairs += [pair for column in columns for pair in column]
    print("all:", format_errors(all_pairs))
    for field_name in ("minimal_diameter_px", "reference_diameter_px", "length_px"):
        errors = np.array(
            [
                getattr(measured, field_name) - getattr(truth, field_name)
                for measured, truth in all_pairs
                if measured
            ]
        )
        print(f"{field_name}: {np.abs(errors).mean():.1f} ({errors.mean():+.1f})")


def report_phantoms() -> None:
    """Print the errors on phantoms, with the true and with the starter's outlines."""
    model = Suggester(STARTER, Task.STENOSIS)
    true_outline_pairs: list[MeasurementPair] = []
    suggested_pairs: list[MeasurementPair] = []
    for phantom in map(draw_phantom, SEEDS[:100]):
        (regions,) = model.suggest([phantom.image])
        for lesion in phantom.stenoses:
            assert lesion.measurement
            true_outline_pairs.append((measure(phantom.image, lesion.shape), lesion.measurement))
            geometry = lesion.shape.geometry()
            for region in regions:
                if (geometry & region.shape.geometry()).area > geometry.area / 2:
                    suggested_pairs.append((region.measurement, lesion.measurement))
    print(
        f"whole frames, {len(true_outline_pairs)} true outlines:", format_errors(true_outline_pairs)
    )
    print(
        f"whole frames, {len(suggested_pairs)} suggested outlines:", format_errors(suggested_pairs)
    )


def main() -> None:
    cv2.setNumThreads(1)
    report_single_vessels()
    report_phantoms()


if __name__ == "__main__":
    main()
