"""The shipped models' scores: python -m benchmarks.quality DATA [--model DIRECTORY].

DATA holds arcade/, cadica/, cadica-patients/, danilov-patients/ and dicom/.
"""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np
import typer

from annotator.evaluation.frames import build_metrics_report, read_labelled_frames, score_frames
from annotator.imaging.discovery.scan import scan_files
from annotator.imaging.records import LabelledFrame
from annotator.prediction.files import FilePredictor
from annotator.prediction.suggester import Suggester
from benchmarks import arcade
from benchmarks.distilled.calibration import match_lesions
from benchmarks.distilled.samples import compress_jpeg
from benchmarks.distilled.sources import parse_patient_and_series, read_box_frames, split_arcade
from benchmarks.lesion_scores import estimate_measures, score_boxes, score_outlines
from learners.regions import Regions
from learners.registry import STARTER
from learners.shapes import Image
from learners.tasks import Task

FRAMES_BEFORE_CONTRAST = 16
FIRST_FILLED_FRAME = 34
SCORE_BIN_EDGES = (0.2, 0.4, 0.6, 0.8)


def predict_regions(model: Suggester, images: Sequence[Image]) -> list[Regions]:
    return [prediction.regions for prediction in model.predict_unmeasured(images)]


def print_set_scores(
    model: Suggester, title: str, frames: Sequence[LabelledFrame]
) -> list[tuple[float, bool]]:
    """Print a set's measures, and return each candidate's score and whether it is a lesion."""
    name, images = title.split()[0].lower(), [frame.load() for frame in frames]
    pairs = list(
        zip(
            model.predict_unmeasured(images), (f.labels[Task.STENOSIS] for f in frames), strict=True
        )
    )
    score_frame = score_outlines if name == "arcade" else score_boxes
    ratios = [score_frame(prediction.regions, annotated) for prediction, annotated in pairs]
    recompressed = predict_regions(model, [compress_jpeg(image, 92) for image in images])
    for frame_ratios, (prediction, _), regions in zip(ratios, pairs, recompressed, strict=True):
        frame_ratios["count_changed_by_jpeg"] = len(regions) != len(prediction.regions), 1
    patients = [f.name if name == "arcade" else parse_patient_and_series(f)[0] for f in frames]
    print(f"{title}: {len(frames)} frames")
    for measure, (value, low, high) in estimate_measures(ratios, patients).items():
        print(f"  {measure}: {value:.3f} ({low:.3f} to {high:.3f})")
    return [
        (candidate.score, bool(match_lesions(name, (candidate,), annotated)[0]))
        for prediction, annotated in pairs
        for candidate in chain(prediction.regions, prediction.doubtful)
    ]


def print_calibration(outcomes: Sequence[tuple[float, bool]]) -> None:
    scores, is_lesion = np.array(outcomes).T
    bins = np.digitize(scores, SCORE_BIN_EDGES)
    for in_bin in (bins == index for index in np.unique(bins)):
        mean_score, frequency = scores[in_bin].mean(), is_lesion[in_bin].mean()
        print(f"mean score {mean_score:.2f}: {frequency:.2f} of {in_bin.sum()} are lesions")


def print_frames_without_arteries(model: Suggester, directory: Path) -> None:
    cine_path, rng = directory / "cine_96_frames.dcm", np.random.default_rng(1)
    cine, cerebral = (next(scan_files([path])) for path in (cine_path, directory / "XA1_JPLL.dcm"))
    views = [np.rot90(cerebral.frames[0], turn_count) for turn_count in range(4)]
    image_sets = {
        "before contrast, as stills": [cine.frames[i] for i in range(FRAMES_BEFORE_CONTRAST)],
        "a cerebral angiogram, rotated and flipped": views + [cv2.flip(v, 1) for v in views],
        "blank": [np.full((512, 512), intensity) for intensity in range(0, 256, 16)],
        "noise": [rng.normal(128, sigma, (512, 512)).clip(0, 255) for sigma in range(2, 130, 8)],
    }
    predictions = {
        name: predict_regions(model, [np.ascontiguousarray(image, np.uint8) for image in images])
        for name, images in image_sets.items()
    }
    cine_predictions = FilePredictor(model, all_frames=True).predict_files([cine_path])
    predictions["a cine until it is filled"] = [
        each.frame.labels[Task.STENOSIS] for each in islice(cine_predictions, FIRST_FILLED_FRAME)
    ]
    for name, regions in predictions.items():
        print(f"{name}: no suggestion on {regions.count(())} of {len(regions)}")


def main(data: Path, model: Path = STARTER) -> None:
    stenosis_model = Suggester(model, Task.STENOSIS)
    sets = {
        "ARCADE held-out fifth": split_arcade(data)[2],
        "ARCADE val": arcade.read_frames(data / "arcade", Task.STENOSIS, "val"),
        "CADICA val": read_box_frames(data, "cadica", "val"),
        "Danilov val": read_box_frames(data, "danilov", "val"),
    }
    outcomes = [print_set_scores(stenosis_model, title, frames) for title, frames in sets.items()]
    print_calibration(list(chain.from_iterable(outcomes)))
    unaltered = read_labelled_frames(data / "cadica", Task.STENOSIS)[0]
    print_set_scores(stenosis_model, "CADICA without CLAHE", unaltered)
    print_frames_without_arteries(stenosis_model, data / "dicom")
    for task in (Task.VESSELS, Task.SEGMENTS):
        frames = arcade.read_frames(data / "arcade", task, "val")
        print(build_metrics_report(score_frames(Suggester(model, task), frames, task), task))


if __name__ == "__main__":
    typer.run(main)
