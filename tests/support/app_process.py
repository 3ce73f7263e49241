"""Runs a real `annotator up` for tests and benchmarks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
from label_studio_sdk import LabelStudio
from sqlalchemy import select

from annotator.store.queries.annotations import get_regions
from annotator.store.tables import Annotation, ProjectLink, QueueItem, QueueItemState
from annotator.workspace import WorkspaceContext
from backend.results.serializer import serialize_regions
from learners.metrics.frame_scores import compute_dice_matrix, match_greedily
from learners.regions import Region
from learners.tasks import Task
from tests.support.factories import fetch_rows, get_phantom

ANNOTATOR_EXECUTABLE = str(Path(sys.executable).with_name("annotator"))
QUIET_SETTINGS = {"round_after_readings": 0, "read_twice": 0}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate, timeout_s=60):
    """Poll `predicate` and return its first truthy result. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"not within {timeout_s} s: {predicate}"
        time.sleep(0.2)
    return result


def build_true_result(frame, prediction=None):
    """Return a demo frame's true lesions as a result, reusing the ids of matching predictions."""
    lesions = get_phantom(int(frame.name.removeprefix("synthetic-"))).stenoses
    predicted_ids = list(prediction.regions) if prediction else []
    predicted_regions = get_regions(prediction) if prediction else ()
    matches = match_greedily(compute_dice_matrix(predicted_regions, lesions))
    ids_by_lesion_index = {
        lesion_index: predicted_ids[prediction_index] for prediction_index, lesion_index in matches
    }
    regions = {
        ids_by_lesion_index.get(index, f"true{index}"): Region(lesion.label, lesion.shape)
        for index, lesion in enumerate(lesions)
    }
    return serialize_regions(regions, frame.size_hw)


def sign_up(signup_url, email):
    """Return a client that is logged in as a new reader."""
    client = httpx.Client(base_url=re.match(r"http://[^/]+", signup_url)[0], timeout=120)
    client.get(signup_url)
    form = {"email": email, "password": "a simulated reader", "how_find_us": "Other"}
    client.post(signup_url, data=form | {"csrfmiddlewaretoken": client.cookies["csrftoken"]})
    return client


def log_in(base_url, email, password):
    """Return a client that is logged in as an existing user."""
    client = httpx.Client(base_url=base_url, timeout=120)
    client.get("/user/login/")
    form = {"email": email, "password": password}
    client.post("/user/login/", data=form | {"csrfmiddlewaretoken": client.cookies["csrftoken"]})
    return client


class AppProcess:
    """An `annotator up` on free ports, with `settings` written to its annotator.toml.

    Attributes:
        sdk: A client of its Label Studio.
        backend: An authenticated client of its ML backend and dashboard.
    """

    def __init__(self, directory, executable=ANNOTATOR_EXECUTABLE, **settings):
        settings = {"port": find_free_port(), "backend_port": find_free_port()} | settings
        self.executable = executable
        directory.mkdir(exist_ok=True)
        lines = (f"{name} = {_format_toml(value)}\n" for name, value in settings.items())
        (directory / "annotator.toml").write_text("".join(lines))
        self.workspace = WorkspaceContext(directory)
        self.log_path = directory.with_suffix(".log")
        self.label_studio_url = f"http://127.0.0.1:{settings['port']}"
        self.backend_url = f"http://127.0.0.1:{settings['backend_port']}"
        self.process = None
        secrets = self.workspace.secrets
        self.sdk = LabelStudio(base_url=self.label_studio_url, api_key=secrets.token, timeout=120)
        self.backend = httpx.Client(
            base_url=self.backend_url, auth=("", secrets.backend), timeout=300
        )

    def launch(self, *arguments):
        """Start the process without waiting for it."""
        command = [self.executable, "up", "--workspace", self.workspace.directory]
        command += map(str, arguments)
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.log_path.parent
            )

    def start(self, *arguments):
        """Start the process, and wait until it is ready."""
        self.launch(*arguments)
        wait_until(
            lambda: "Ready." in self.log_path.read_text() or self.process.poll() is not None, 900
        )
        assert self.process.poll() is None, self.log_path.read_text()
        return self

    def stop(self, signal_number=signal.SIGINT):
        """Signal the process, wait for its subprocesses to exit, and return its exit code."""
        if self.process is None or self.process.poll() is not None:
            return None
        children = self.list_subprocesses()
        self.process.send_signal(signal_number)
        exit_code = self.process.wait(120)
        wait_until(lambda: not any(map(_is_alive, children)), 20)
        return exit_code

    def list_subprocesses(self, command_substring=""):
        descendants = psutil.Process(self.process.pid).children(recursive=True)
        return [
            child
            for child in descendants
            if _is_alive(child) and command_substring in " ".join(child.cmdline())
        ]

    def run_command(self, *arguments):
        environment = os.environ | {"ANNOTATOR_WORKSPACE": str(self.workspace.directory)}
        return subprocess.run(
            [ANNOTATOR_EXECUTABLE, *map(str, arguments)],
            env=environment,
            capture_output=True,
            text=True,
        )

    def query_rows(self, query):
        return fetch_rows(self.workspace, query)

    def get_project_id(self, task=Task.STENOSIS):
        return self.query_rows(select(ProjectLink.ls_project_id).filter_by(task=task))[0]

    def list_waiting_items(self, task=Task.STENOSIS):
        query = select(QueueItem).filter_by(task=task, state=QueueItemState.WAITING)
        return self.query_rows(
            query.where(QueueItem.ls_task_id.is_not(None)).order_by(QueueItem.rank)
        )

    def get_queue_item(self, ls_task_id):
        return self.query_rows(select(QueueItem).filter_by(ls_task_id=ls_task_id))[0]

    def list_annotations(self, queue_item):
        return self.query_rows(
            select(Annotation)
            .filter_by(frame_id=queue_item.frame_id, task=queue_item.task)
            .order_by(Annotation.id)
        )

    def submit(self, queue_item, result):
        return self.sdk.annotations.create(queue_item.ls_task_id, result=result)


def _format_toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{key} = {json.dumps(item)}" for key, item in value.items()) + "}"


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
