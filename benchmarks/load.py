"""Ten simulated readers during a round, then bulk predictions: python -m benchmarks.load."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import typer
from sqlalchemy import select

from annotator.store.tables import Annotation, Frame
from backend.label_config.rendering import render_label_config
from learners.protocol import CHECKPOINT_FILE
from learners.tasks import Task
from tests.support.app_process import AppProcess, sign_up, wait_until
from tests.support.factories import add_stills, draw_texture

READER_COUNT = 10
FRAMES_PER_READER = 6
THINK_TIME_RANGE_S = (1, 5)


def simulate_reader(client: httpx.Client, project_id: int) -> list[float]:
    """Annotate frames, and return the seconds that each took to open. Any HTTP error is raised."""
    latencies_s = []
    for _ in range(FRAMES_PER_READER):
        time.sleep(random.uniform(*THINK_TIME_RANGE_S))
        start_time = time.perf_counter()
        ls_task = (
            client.post(f"/api/dm/actions?id=next_task&project={project_id}", json={})
            .raise_for_status()
            .json()
        )
        client.get(ls_task["data"]["image"]).raise_for_status()
        latencies_s.append(time.perf_counter() - start_time)
        annotation = {"result": ls_task["predictions"][0]["result"], "lead_time": 3}
        client.post(f"/api/tasks/{ls_task['id']}/annotations/", json=annotation).raise_for_status()
    return latencies_s


def benchmark_concurrent_readers(app: AppProcess) -> None:
    signup_url = app.run_command("readers", "invite").stdout.strip()
    clients = [
        sign_up(signup_url, f"simulated{index}@example.org") for index in range(READER_COUNT)
    ]
    for label in ("no round", "during a round"):
        with ThreadPoolExecutor(READER_COUNT) as pool:
            results = pool.map(simulate_reader, clients, [app.get_project_id()] * READER_COUNT)
            latencies_s = list(chain.from_iterable(results))
        print(
            f"{label}: the next frame opens in {median(latencies_s):.2f} s, "
            f"at worst {max(latencies_s):.2f} s"
        )
        if label == "no round":
            app.backend.post("/webhook", json={"action": "START_TRAINING", "project": {"id": 1}})
            wait_until(
                lambda: list(app.workspace.directory.glob(f"rounds/*/*/*/{CHECKPOINT_FILE}")), 300
            )
    assert app.list_subprocesses("annotator train")
    wait_until(
        lambda: len(app.query_rows(select(Annotation))) == 2 * READER_COUNT * FRAMES_PER_READER
    )


def benchmark_bulk_predictions(app: AppProcess, frame_count: int) -> None:
    add_stills(app.workspace, map(draw_texture, range(frame_count)))
    app.start()
    project_id = app.sdk.projects.create(
        title="Bulk", label_config=render_label_config(Task.STENOSIS)
    ).id
    credentials = {"basic_auth_user": "x", "basic_auth_pass": app.workspace.secrets.backend}
    app.sdk.ml.create(
        project=project_id,
        url=app.backend_url,
        title="ours",
        auth_method="BASIC_AUTH",
        **credentials,
    )
    keys = app.query_rows(select(Frame.key).limit(frame_count))
    data = {"images": ["/"], "note": "", "banner": "", "cine": "", "entry": 0}
    ls_tasks = [{**data, "frame": key} for key in keys]
    app.sdk.projects.import_tasks(project_id, request=ls_tasks)
    start_time = time.perf_counter()
    app.sdk.actions.create(
        id="retrieve_tasks_predictions",
        project=project_id,
        selected_items={"all": True, "excluded": []},
        request_options={"timeout_in_seconds": 3600, "max_retries": 0},
    )
    stored_count = app.sdk.projects.get(project_id).total_predictions_number
    elapsed_s = time.perf_counter() - start_time
    print(f"{stored_count} of {frame_count} predictions stored in {elapsed_s:.0f} s")


def main(bulk: int = 5000) -> None:
    with TemporaryDirectory() as directory:
        settings = {"round_after_readings": 0, "read_twice": 0}
        readers_app, bulk_app = (
            AppProcess(Path(directory) / name, **settings) for name in ("team", "many")
        )
        try:
            benchmark_concurrent_readers(readers_app.start("--demo"))
            readers_app.stop()
            benchmark_bulk_predictions(bulk_app, bulk)
        finally:
            readers_app.stop()
            bulk_app.stop()


if __name__ == "__main__":
    typer.run(main)
