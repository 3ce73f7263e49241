"""Time per frame, file in and polygons out, beside the peers: python -m benchmarks.speed IMAGES.

The peers have random weights, so they find nothing and trace no outline. We measure lesions too.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import httpx
import torch
import typer
from sqlalchemy import delete

import learners.angiography.yolo.network  # noqa: F401 (it takes Ultralytics offline)
from annotator.formats.coco import write_predictions
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.images import read_image
from annotator.imaging.records import Split
from annotator.prediction.files import FilePredictor
from annotator.prediction.suggester import Suggester
from annotator.server.app import create_app, open_listener, serve_in_thread
from annotator.server.ml_backend import WorkspaceService
from annotator.store.tables import ServedPrediction
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.label_config.rendering import render_label_config
from backend.server import LOOPBACK
from learners.angiography.measurement.stenosis import trace_lumen_cached
from learners.inference.device import CPU_COUNT
from learners.registry import STARTER
from learners.tasks import Task
from tests.support.factories import add_labelled_frame

Job = Callable[[Sequence[Path]], object]
FRAME_COUNT = 32
REPEAT_COUNT = 7
LARGE_PEER = "YOLOv8m-seg at 640"
SMALL_PEER = "YOLOv8n-seg at 512, ONNX Runtime"
# The large peer takes about a second per frame, whatever the content.
LARGE_PEER_FRAME_COUNT = 4


def build_peer_jobs(directory: Path) -> dict[str, Job]:
    from ultralytics import YOLO

    large, small = YOLO("yolov8m-seg.yaml"), YOLO("yolov8n-seg.yaml")
    small.model.pt_path = str(directory / "small.pt")
    exported = YOLO(small.export(format="onnx", imgsz=512, simplify=False), task="segment")

    def build_job(model: YOLO, image_size: int) -> Job:
        def run_model(files: Sequence[Path]) -> object:
            results = [result for file in files for result in model.predict(file, imgsz=image_size)]
            return [result.masks.xy for result in results if result.masks]

        return run_model

    large.predict(torch.zeros(1, 3, 64, 64))
    torch.set_num_threads(CPU_COUNT)  # Ultralytics leaves one core idle.
    return {LARGE_PEER: build_job(large, 640), SMALL_PEER: build_job(exported, 512)}


def build_own_jobs(
    directory: Path, files: Sequence[Path], stack: ExitStack
) -> tuple[dict[str, Job], Callable[[], None]]:
    """Return our jobs by name, and a function that clears all that they have cached."""
    model, workspace = Suggester(STARTER, Task.STENOSIS), WorkspaceContext(directory / "workspace")
    keys = {
        file: add_labelled_frame(workspace, read_image(file), Split.TRAIN).key for file in files
    }
    app = create_app(
        workspace, WorkspaceService(workspace), LabelStudioClient(f"http://{LOOPBACK}", "unused")
    )
    listener = stack.enter_context(open_listener(0, "--backend-port"))
    stack.enter_context(serve_in_thread(app, listener))
    url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    client = stack.enter_context(httpx.Client(base_url=url, timeout=None, trust_env=False))
    client.auth = ("", workspace.secrets.backend)
    config = render_label_config(Task.STENOSIS)

    def predict_files(batch: Sequence[Path]) -> None:
        frames = (predicted.frame for predicted in FilePredictor(model).predict_files(batch))
        write_predictions(frames, Task.STENOSIS, directory / "predictions.json")

    def request_predictions(batch: Sequence[Path]) -> None:
        tasks = [{"data": {"frame": keys[file], "entry": 1}} for file in batch]
        request = {"project": "1", "label_config": config, "tasks": tasks}
        client.post("/predict", json=request).raise_for_status()

    def clear_prediction_cache() -> None:
        trace_lumen_cached.cache_clear()
        with workspace.sessions.begin() as session:
            session.execute(delete(ServedPrediction))

    return {"predict": predict_files, "backend": request_predictions}, clear_prediction_cache


def measure_ms_per_frame(job: Job, files: Sequence[Path], *, bulk: bool) -> float:
    start_time = time.perf_counter()
    for batch in [files] if bulk else [[file] for file in files]:
        job(batch)
    return 1000 * (time.perf_counter() - start_time) / len(files)


def compare_speeds(
    source_paths: Sequence[Path], image_size: int, directory: Path, stack: ExitStack
) -> None:
    files = [directory / source_path.name for source_path in source_paths]
    for source_path, file in zip(source_paths, files, strict=True):
        cv2.imwrite(
            file,
            cv2.resize(
                read_image(source_path), (image_size, image_size), interpolation=cv2.INTER_CUBIC
            ),
        )
    own_jobs, clear_prediction_cache = build_own_jobs(directory, files, stack)
    peer_jobs = build_peer_jobs(directory)
    timings_ms = defaultdict(list)
    for _ in range(1 + REPEAT_COUNT):
        for name, job in peer_jobs.items():
            timings_ms[name].append(
                measure_ms_per_frame(
                    job, files[: LARGE_PEER_FRAME_COUNT if name == LARGE_PEER else None], bulk=True
                )
            )
        for name, job in own_jobs.items():
            for mode in ("one frame", "in bulk"):
                clear_prediction_cache()
                timings_ms[f"{name}, {mode}"].append(
                    measure_ms_per_frame(job, files, bulk=mode == "in bulk")
                )
    medians_ms = {name: median(elapsed_ms[1:]) for name, elapsed_ms in timings_ms.items()}
    for name, elapsed_ms in medians_ms.items():
        large_ratio = medians_ms[LARGE_PEER] / elapsed_ms
        small_ratio = medians_ms[SMALL_PEER] / elapsed_ms
        ratios = f"{large_ratio:5.1f} and {small_ratio:.1f} times faster"
        print(
            f"{image_size} px  {name:<34}{elapsed_ms:7.1f} ms  {ratios * (name not in peer_jobs)}"
        )


def main(images: Path) -> None:
    for image_size in (512, 1024):
        with TemporaryDirectory() as directory, ExitStack() as stack:
            compare_speeds(find_files([images])[:FRAME_COUNT], image_size, Path(directory), stack)


if __name__ == "__main__":
    typer.run(main)
