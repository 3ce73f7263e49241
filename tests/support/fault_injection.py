"""A simulated reader submits, edits and deletes while our processes are killed at random."""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx
import psutil
from sqlalchemy import select

from annotator.store.queries.annotations import IS_ACTIVE
from annotator.store.tables import Annotation
from backend.results.serializer import serialize_regions
from tests.support.app_process import wait_until
from tests.support.factories import make_lesion


class FaultInjector:
    """Sends random annotation requests to `app` while killing its processes.

    Each request draws a square at a unique x offset, which identifies it.

    Attributes:
        acknowledged: The offsets that Label Studio confirmed, by annotation id.
        uncertain: The offsets of requests without a response, which may or may not be stored.
    """

    def __init__(self, app, seed):
        self.app = app
        self.rng = random.Random(seed)
        self.ls_task_ids = [item.ls_task_id for item in app.list_waiting_items()]
        self.acknowledged = {}
        self.uncertain = set()
        self.kill_counts = Counter()
        self.action_counts = Counter()
        headers = {"Authorization": f"Token {app.workspace.secrets.token}"}
        self.client = httpx.Client(base_url=app.label_studio_url, headers=headers, timeout=120)

    def run(self, submit_count, kill_count):
        """Submit `submit_count` annotations, with `kill_count` evenly spaced kills mid-request."""
        targets = [("up", "backend.launch", "train")[index % 3] for index in range(kill_count)]
        self.rng.shuffle(targets)
        targets_by_submit_count = {
            submit_count * (index + 1) // (kill_count + 1): target
            for index, target in enumerate(targets)
        }
        while self.action_counts["submit"] < submit_count:
            target = targets_by_submit_count.pop(self.action_counts["submit"], None)
            kill_timer = threading.Timer(self.rng.uniform(0, 0.08), self._kill_process, [target])
            if target == "train":
                self._wait_for_training_process()
            if target:
                kill_timer.start()
            self._send_random_request()
            if target:
                kill_timer.join()

    def count_stored_offsets(self):
        annotations = self.app.query_rows(select(Annotation).where(IS_ACTIVE))
        return Counter(
            round(annotation.regions["a"].shape.points_xy[0][0], 1) for annotation in annotations
        )

    def find_differences(self):
        """Return the lost offsets, and the offsets that are duplicated or should be deleted."""
        stored, expected = self.count_stored_offsets(), Counter(self.acknowledged.values())
        return sorted(expected - stored), sorted(stored - expected - Counter(self.uncertain))

    def _send_random_request(self):
        offset = round(sum(self.action_counts.values()) / 10 + 1, 1)
        body = {"result": serialize_regions({"a": make_lesion(offset)}, (512, 512))}
        action = self.rng.choices(
            ("submit", "edit", "delete"), (7, 2, 1) if self.acknowledged else (1, 0, 0)
        )[0]
        method, path = "POST", f"/api/tasks/{self.rng.choice(self.ls_task_ids)}/annotations/"
        previous_offset = None
        if action != "submit":
            annotation_id = self.rng.choice(sorted(self.acknowledged))
            previous_offset = self.acknowledged.pop(annotation_id)
            method = "PATCH" if action == "edit" else "DELETE"
            path = f"/api/annotations/{annotation_id}/"
        try:
            response = self.client.request(method, path, json=body).raise_for_status()
        except httpx.TransportError:
            self.uncertain |= {offset, previous_offset} - {None}
            self.action_counts["unanswered"] += 1
            wait_until(self._is_label_studio_healthy, 300)
            return
        self.action_counts[action] += 1
        if action != "delete":
            self.acknowledged[response.json()["id"]] = offset

    def _is_label_studio_healthy(self):
        with suppress(httpx.TransportError):
            return self.client.get("/health").is_success

    def _wait_for_training_process(self):
        def request_training():
            with suppress(httpx.TransportError):
                self.app.backend.post(
                    "/webhook", json={"action": "START_TRAINING", "project": {"id": 1}}
                )
            time.sleep(1)
            return self.app.list_subprocesses("annotator train")

        wait_until(request_training, 300)

    def _kill_process(self, target):
        if target == "up":
            self.app.stop(signal.SIGKILL)
            self.app.launch()
            self.kill_counts[target] += 1
            return
        for child in self.app.list_subprocesses(f" {target}"):
            with suppress(psutil.NoSuchProcess):
                child.kill()
                self.kill_counts[target] += 1
