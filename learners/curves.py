"""The loss, learning-rate and validation curves that training keeps beside a model."""

import csv
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory

CURVE_FILE_NAME = "curve.csv"
EVENT_FILE_NAME = "events.out.tfevents.curve"


@dataclass(frozen=True)
class CurvePoint:
    """The state of training after `step` steps.

    Attributes:
        loss: The mean training loss since the previous point.
        validation_score: The score on held-out training patients, if it was computed at `step`.
    """

    step: int
    loss: float
    learning_rate: float
    validation_score: float | None = None


def write_curve(directory: Path, points: Iterable[CurvePoint]) -> None:
    """Replace the curve in `directory` by `points`."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / CURVE_FILE_NAME).open("w", newline="") as file:
        header = [field.name for field in fields(CurvePoint)]
        csv.writer(file).writerows([header, *map(astuple, points)])


def append_curve_point(directory: Path, point: CurvePoint) -> None:
    """Add `point` to the curve in `directory`, and create the curve if there is none."""
    if not (directory / CURVE_FILE_NAME).exists():
        write_curve(directory, ())
    with (directory / CURVE_FILE_NAME).open("a", newline="") as file:
        csv.writer(file).writerow(astuple(point))


def read_curve(directory: Path) -> list[CurvePoint]:
    """Return the curve of the model or running stage in `directory`. It is empty without one."""
    try:
        text = (directory / CURVE_FILE_NAME).read_text()
    except FileNotFoundError:
        return []
    # The text after the last line break is a row that is still being written.
    rows = csv.reader(text.split("\n")[1:-1])
    return [
        CurvePoint(int(step), float(loss), float(rate), float(score) if score else None)
        for step, loss, rate, score in rows
    ]


def write_tensorboard_events(model_directory: Path) -> None:
    """Write a TensorBoard event file beside each curve under `model_directory`."""
    from tensorboardX import SummaryWriter

    for curve_path in list(model_directory.rglob(CURVE_FILE_NAME)):
        with TemporaryDirectory() as log_directory:
            with SummaryWriter(log_directory) as writer:
                for point in read_curve(curve_path.parent):
                    writer.add_scalar("train/loss", point.loss, point.step)
                    writer.add_scalar("train/learning_rate", point.learning_rate, point.step)
                    if point.validation_score is not None:
                        writer.add_scalar("validation/score", point.validation_score, point.step)
            # The writer's own file name contains the host name, which must not be exported.
            [event_path] = Path(log_directory).iterdir()
            event_path.copy(curve_path.with_name(EVENT_FILE_NAME))
