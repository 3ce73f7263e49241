"""Times the starter on the device that is in use: python -m benchmarks.device.

Run it again with ANNOTATOR_DEVICE=cpu to time the same machine's CPU.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from annotator.prediction.suggester import Suggester
from learners.angiography.phantom.angiogram import Phantom, draw_phantom
from learners.angiography.unet.learner import UNetLearner
from learners.angiography.unet.settings import UNetSettings
from learners.batches import BATCH_SIZE, iterate_batches
from learners.inference.device import CPU_COUNT, get_device_name
from learners.protocol import Budget, Example, Run
from learners.registry import STARTER
from learners.shapes import Image
from learners.tasks import Task

FRAME_COUNT = 64


def measure_frame_time_ms(model: Suggester, images: Sequence[Image], batch_size: int) -> float:
    model.suggest(images[:batch_size])
    start_s = time.perf_counter()
    for batch in iterate_batches(images, batch_size=batch_size):
        model.suggest(batch)
    return 1000 * (time.perf_counter() - start_s) / len(images)


def measure_sample_rate(phantoms: Sequence[Phantom], minutes: float) -> float:
    """Return a round's samples per second, including the time of its first, slow steps."""
    examples = [Example(each.image.view, {Task.STENOSIS: each.stenoses}) for each in phantoms]
    with TemporaryDirectory() as directory:
        UNetLearner().fit(examples, Task.STENOSIS, STARTER, Run(Path(directory), Budget(minutes)))
        after, before = (UNetSettings.read(path) for path in (Path(directory), STARTER))
    return (after.samples_learned - before.samples_learned) / (60 * minutes)


def main(minutes: float = 0.5) -> None:
    phantoms = [draw_phantom(seed) for seed in range(FRAME_COUNT)]
    model, images = Suggester(STARTER, Task.STENOSIS), [each.image for each in phantoms]
    single_ms, bulk_ms = (measure_frame_time_ms(model, images, size) for size in (1, BATCH_SIZE))
    print(f"{get_device_name()} with {CPU_COUNT} cores")
    print(f"prediction: {single_ms:.1f} ms for one frame, {bulk_ms:.1f} ms each in bulk")
    print(f"training: {measure_sample_rate(phantoms, minutes):.0f} samples a second")


if __name__ == "__main__":
    typer.run(main)
