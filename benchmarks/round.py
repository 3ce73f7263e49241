"""What one round gains at a new hospital: python -m benchmarks.round DATA RUN.

It starts from the starter of release 0.3.0, which has seen only ARCADE, and needs the git history.
A simulated reader annotates random frames of the `train` patients, and the `val` patients are
scored, without the promotion gate. Repeat the command to resume it.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

import typer

from annotator.imaging.records import LabelledFrame
from annotator.prediction.provenance import Provenance
from annotator.prediction.suggester import Suggester
from annotator.training.lazy_examples import prepare_stenosis_example
from benchmarks.distilled.fine_tuning import extract_base_model
from benchmarks.distilled.sources import read_box_frames
from learners.angiography.unet.learner import UNetLearner
from learners.metrics.detection import DetectionCurve
from learners.metrics.frame_scores import score_frame
from learners.metrics.gate import compute_recall
from learners.protocol import Budget, Example, Run
from learners.self_training import self_train
from learners.tasks import Task

TASK = Task.STENOSIS


def print_scores(title: str, model_directory: Path, frames: Sequence[LabelledFrame]) -> None:
    Provenance(learner="unet", tasks=(TASK,), minutes=0).write(model_directory)
    predictions = Suggester(model_directory, TASK).predict_unmeasured([f.load() for f in frames])
    pairs = list(zip(predictions, frames, strict=True))
    curve = DetectionCurve.from_frames(
        ((*p.regions, *p.doubtful), f.labels[TASK]) for p, f in pairs
    )
    scores = [score_frame(TASK, p.regions, f.labels[TASK], f.size_hw) for p, f in pairs]
    corrections = fmean(score.correction_count for score in scores)
    print(
        f"{title}: average precision {curve.compute_average_precision():.3f}, "
        f"{corrections:.2f} corrections a frame, recall {compute_recall(scores):.2f}",
        flush=True,
    )


def main(
    data: Path,
    output_directory: Path,
    hospital: Literal["cadica", "danilov"] = "cadica",
    labels: int = 100,
    steps: int = 200,
    seed: int = 0,
) -> None:
    start = extract_base_model(output_directory / "start")
    pool, held_out = (read_box_frames(data, hospital, split) for split in ("train", "val"))
    random.Random(seed).shuffle(pool)
    annotated = [prepare_stenosis_example(Example(f.load, f.labels)) for f in pool[:labels]]
    unlabelled = [Example(frame.load, {}, is_read=False) for frame in pool[labels:]]
    print_scores(f"{hospital}, start", start, held_out)
    for name, examples in (("supervised", annotated), ("semi", annotated + unlabelled)):
        run_directory = output_directory / f"{hospital}-{name}-{labels}-{seed}"
        run = Run(run_directory, Budget(0, steps), seed)
        model_directory = self_train(UNetLearner(), examples, TASK, start, run)
        print_scores(f"{hospital}, {name}", model_directory, held_out)


if __name__ == "__main__":
    typer.run(main)
