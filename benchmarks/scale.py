"""CPU time on a large workspace and on a tenth of it: python -m benchmarks.scale.

A quarter of the frames are annotated. They are 64 x 64 pixels, and a stub stands for the model, so
the times exclude its inference. The import includes the search for burned-in text.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import typer
from fastapi.testclient import TestClient
from sqlalchemy import select

import annotator
from annotator.active_learning import queue
from annotator.backup import back_up_workspace
from annotator.curation.removal import remove_selection
from annotator.curation.resplitting import resplit_workspace
from annotator.curation.selection import FrameSelection
from annotator.formats import registry
from annotator.imaging.records import LabelledFrame
from annotator.ingestion.frames import FrameIngester
from annotator.ingestion.options import GroupingOptions
from annotator.reports.audit import run_audit
from annotator.reports.status import get_status
from annotator.server.app import create_app
from annotator.server.ml_backend import WorkspaceService
from annotator.store.tables import Frame, QueueItem
from annotator.sync.pull import pull_annotations
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.label_config.controls import LabelControl
from backend.label_config.rendering import render_label_config
from backend.messages import LsAnnotation, LsTaskState, PredictionPayload
from backend.project import LsProject
from learners.curation.perceptual_hash import PerceptualHashIndex
from learners.curation.selection import (
    FrameGroups,
    SelectionCandidate,
    rank_by_uncertainty_and_diversity,
    select_frames,
)
from learners.tasks import Task
from tests.support.factories import draw_texture, fetch_rows, make_lesion
from tests.support.fake_project import patch_predictor

TASK = Task.STENOSIS
LS_CLIENT = LabelStudioClient("http://127.0.0.1", "unused")
FRAMES_PER_PATIENT = 20
FRAMES_PER_ANNOTATION = 4
PULLED_TASK_COUNT = 20
WARM_UP_FRAME_COUNT = 200
HASH_INDEX_SIZES = (10_000, 100_000, 1_000_000)


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median CPU time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return median(durations)


def add_frames(workspace: WorkspaceContext, frame_count: int) -> None:
    with workspace.sessions.begin() as session:
        ingester = FrameIngester(workspace, session)
        for index in range(frame_count):
            labels = {} if index % FRAMES_PER_ANNOTATION else {TASK: (make_lesion(),)}
            patient = str(index // FRAMES_PER_PATIENT)
            image = draw_texture(index)
            frame = LabelledFrame(f"{index}.png", (64, 64), image.copy, labels, patient=patient)
            ingester.add_labelled_frame(frame)


def prepare_pull(workspace: WorkspaceContext) -> Callable[[], None]:
    """Return a function that stores the next changed tasks, as if Label Studio had sent them."""
    control = LabelControl.from_config(render_label_config(TASK), TASK)
    project = LsProject(LS_CLIENT, 1, "2026-01-01", control, None)
    results = control.serialize_annotation(PredictionPayload({"a": make_lesion()}, (64, 64)))
    ls_tasks = []
    for item in fetch_rows(workspace, select(QueueItem)):
        timestamp = item.frame.added_at
        annotation = LsAnnotation(item.id, "simulated", results, False, 9, timestamp, timestamp)
        ls_tasks.append(LsTaskState(item.id, item.id, item.frame.key, "", [annotation]))
    return lambda: pull_annotations(
        workspace, project, [ls_tasks.pop() for _ in range(PULLED_TASK_COUNT)]
    )


def prepare_ranking(frame_count: int) -> Callable[[], object]:
    """Return a function that selects 200 of `frame_count` candidates with random embeddings."""
    rng = np.random.default_rng(0)
    candidates = [
        SelectionCandidate(
            rng.random(),
            rng.random(176, np.float32),
            FrameGroups(index, index // FRAMES_PER_PATIENT, index),
        )
        for index in range(frame_count)
    ]
    return lambda: select_frames(rank_by_uncertainty_and_diversity, candidates, 200, [], rng)


def search_duplicates(workspace: WorkspaceContext) -> None:
    hash_index = PerceptualHashIndex()
    for index, perceptual_hash in enumerate(fetch_rows(workspace, select(Frame.perceptual_hash))):
        hash_index.find_similar(perceptual_hash)
        hash_index.add(index, perceptual_hash)


def browse_frames(client: TestClient) -> None:
    """Load the last page of the unread training frames, the slowest kind of page."""
    parameters = {"split": "train", "outcome": "unread", "page": "1000000"}
    client.get("/frames", params=parameters).raise_for_status()


def measure_duplicate_query(index_size: int) -> float:
    """Return the CPU seconds of one search among `index_size` random hashes."""
    rng, hash_index = np.random.default_rng(0), PerceptualHashIndex()
    for frame_id in range(index_size):
        hash_index.add(frame_id, rng.bytes(64))
    return measure_cpu_seconds(lambda: hash_index.find_similar(rng.bytes(64)), 101)


def read_dataset(directory: Path) -> None:
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    if not any(dataset.frames for dataset in registry.find_data_sets(files)):
        raise RuntimeError(f"no labelled frame was found in {directory}")


def measure_serving(workspace: WorkspaceContext, frame_count: int) -> dict[str, float]:
    """Import `frame_count` frames, and return the CPU seconds of that and of what `up` does."""
    client = TestClient(create_app(workspace, WorkspaceService(workspace), LS_CLIENT))
    client.auth = ("", workspace.secrets.backend)
    return {
        "import": measure_cpu_seconds(lambda: add_frames(workspace, frame_count)),
        "duplicate search": measure_cpu_seconds(lambda: search_duplicates(workspace)),
        "top up the queue": measure_cpu_seconds(lambda: queue.refill_queue(workspace, TASK)),
        "rank stored embeddings": measure_cpu_seconds(prepare_ranking(frame_count), 3),
        "sync 20 readings": measure_cpu_seconds(prepare_pull(workspace), 5),
        "status": measure_cpu_seconds(lambda: get_status(workspace), 9),
        "dashboard": measure_cpu_seconds(lambda: client.get("/").raise_for_status(), 9),
        "frame browser": measure_cpu_seconds(lambda: browse_frames(client), 9),
    }


def build_curation_calls(
    workspace: annotator.Workspace, patient_count: int
) -> dict[str, Callable[[], object]]:
    """Return the calls that go through a whole workspace, by name and in running order."""
    context, directory = workspace.context, workspace.directory.parent
    selection = FrameSelection(patients=[str(index) for index in range(patient_count // 2)])
    calls: dict[str, Callable[[], object]] = {"snapshot": partial(workspace.create_snapshot, "v1")}
    for name in registry.EXPORT_FORMATS:
        calls[f"export {name}"] = partial(workspace.export, directory / name, format=name)
        if registry.BUILTIN_FORMATS[name].can_import:
            calls[f"parse {name}"] = partial(read_dataset, directory / name)
    return calls | {
        "evaluate --report": partial(workspace.evaluate, report_directory=directory / "scores"),
        "audit": partial(run_audit, context, TASK),
        "backup": partial(back_up_workspace, context, directory / "backup"),
        "resplit": partial(
            resplit_workspace, context, FrameSelection(), GroupingOptions(), redraw=True
        ),
        "snapshot diff": partial(workspace.diff_snapshots, "v1"),
        "remove half the patients": partial(remove_selection, context, selection, lambda _: True),
    }


def measure_operations(directory: Path, frame_count: int) -> dict[str, float]:
    """Return the CPU seconds of each operation, in a new workspace with `frame_count` frames."""
    seconds_by_name = measure_serving(WorkspaceContext(directory / "workspace"), frame_count)
    workspace = annotator.Workspace(directory / "workspace")
    calls = build_curation_calls(workspace, frame_count // FRAMES_PER_PATIENT)
    return seconds_by_name | {name: measure_cpu_seconds(call) for name, call in calls.items()}


def main(frames: int = 4000) -> None:
    with TemporaryDirectory() as directory, patch_predictor():
        # A first, discarded run pays for the imports, which would otherwise hide the growth.
        _, small, large = (
            measure_operations(Path(directory, str(index)), frame_count)
            for index, frame_count in enumerate((WARM_UP_FRAME_COUNT, frames // 10, frames))
        )
    for name, seconds in large.items():
        print(f"{name:<26}{small[name]:9.3f} s{seconds:9.3f} s{seconds / small[name]:6.1f} times")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    for size in HASH_INDEX_SIZES:
        print(f"one duplicate search among {size:,}: {1000 * measure_duplicate_query(size):.2f} ms")


if __name__ == "__main__":
    typer.run(main)
