"""Simulated readers and an owner act at random in the real Label Studio, beside a DecisionModel."""

import json
import random
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from annotator.exporting.frames import list_export_frames
from annotator.formats import registry
from annotator.server.supervisor import Supervisor
from annotator.store.tables import Consensus, Frame
from annotator.sync.synchronizer import ManagedProjectSynchronizer
from backend.results.serializer import serialize_regions
from learners.tasks import Task
from tests.support.app_process import log_in, sign_up
from tests.support.decision_model import LESION_SITES_PX, UNCLEAR, DecisionModel
from tests.support.factories import fetch_rows, make_lesion

ACTION_WEIGHTS = {
    "submit": 38,
    "update": 12,
    "edit_as_owner": 6,
    "skip": 7,
    "delete_annotation": 7,
    "delete_task": 4,
    "delete_newest_task": 5,
    "bulk_delete_tasks": 2,
    "delete_all_tasks": 1,
    "bulk_delete_annotations": 3,
    "copy_predictions": 4,
    "delete_predictions": 4,
    "retrieve_predictions": 1,
    "edit_config": 2,
    "restart_sync": 3,
    "restart_servers": 0.4,
}
SYNC_PROBABILITY = 0.35
EXTRA_LABEL = '<Label value="calcium"/>'
UNLABELLED_POLYGON = {
    "id": "unlabelled",
    "from_name": "polygon",
    "to_name": "image",
    "type": "polygonlabels",
    "value": {"points": [[10, 10], [40, 10], [40, 40]], "polygonlabels": []},
}


class RandomActions:
    """Runs `up`'s servers, but calls the sync itself, so that a seed fixes the interleaving.

    Several actions may pass between two syncs, as they do while `up` is busy or down. A sync
    precedes each task deletion, since Label Studio keeps nothing of a deleted task's annotations.
    """

    def __init__(self, workspace, seed):
        self.workspace = workspace
        self.rng = random.Random(seed)
        self.model = DecisionModel()
        self.action_counts = Counter()
        self.check_count = 0
        self.history = []
        self.frames = {frame.key: frame for frame in fetch_rows(workspace, select(Frame))}
        self.servers = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.push(self.servers)
            self._start_servers()
            secrets, client = self.workspace.secrets, self.supervisor.client
            self.owner = secrets.email
            self.clients = {self.owner: log_in(client.base_url, secrets.email, secrets.password)}
            for email in ("first@example.org", "second@example.org"):
                self.clients[email] = sign_up(client.base_url + client.get_signup_path(), email)
            self.sync_and_check()
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.servers.close()

    def sample_actions(self, count):
        return self.rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()), k=count)

    def run_action(self, name):
        """Run the action, or a submit if the action has nothing to act on."""
        self.history.append([name])
        if getattr(self, name)() is False:
            self.run_action("submit")
            return
        self.action_counts[name] += 1
        if self.rng.random() < SYNC_PROBABILITY:
            self.sync_and_check()

    def sync_and_check(self):
        self.synchronizer.synchronize_project()
        self.history.append(["sync"])
        self.tasks = self._list_tasks()
        self._check_labels({frame.name: read_marks(frame) for frame in self._load_dataset()})

    def check_coco_export(self):
        self.sync_and_check()
        with TemporaryDirectory() as directory:
            registry.export(self._load_dataset(), Task.STENOSIS, "coco", Path(directory) / "out")
            labels = {}
            for path in Path(directory).rglob("*.json"):
                labels |= read_coco_marks(json.loads(path.read_text()))
        self._check_labels(labels)

    def submit(self):
        # Half go to a task that has an annotation, or else few frames would get a second reader.
        annotated_tasks = [task for task in self.tasks if self._list_keys(task) or is_dispute(task)]
        task = self.rng.choice(self.rng.choice([annotated_tasks, self.tasks]) or self.tasks)
        self.submit_marks(task, self.rng.choice(sorted(self.clients)), self._sample_marks())

    def submit_marks(self, task, reader, marks):
        body = self._build_body(task, marks)
        response = self.request(reader, "POST", f"/api/tasks/{task['id']}/annotations/", body)
        key = (task["created_at"], task["id"], response["id"])
        self.model.submit(key, self._get_file_name(task), reader, marks, is_dispute(task))

    def update(self, editor=None):
        marks = self._sample_marks()
        if marks in ((), UNCLEAR):
            # The sync cannot see an edit that is undone before it looks.
            self.sync_and_check()
        candidates = [
            (task, key)
            for task, key in self._list_annotations()
            if self.model.annotations[key].marks != marks
            and self.model.annotations[key].statement.reader != editor
        ]
        if not candidates:
            return False
        task, key = self.rng.choice(candidates)
        editor = editor or self.model.annotations[key].statement.reader
        self.request(editor, "PATCH", f"/api/annotations/{key[2]}/", self._build_body(task, marks))
        return self.model.update(key, editor, marks)

    def edit_as_owner(self):
        return self.update(self.owner)

    def skip(self):
        task = self.rng.choice([*filter(is_dispute, self.tasks), self.rng.choice(self.tasks)])
        body = self._build_body(task, self._sample_marks()) | {"was_cancelled": True}
        reader = self.rng.choice(sorted(self.clients))
        self.request(reader, "POST", f"/api/tasks/{task['id']}/annotations/", body)

    def delete_annotation(self):
        if not (annotations := self._list_annotations()):
            return False
        _, key = self.rng.choice(annotations)
        self.request(self.owner, "DELETE", f"/api/annotations/{key[2]}/")
        return self.model.annotations.pop(key)

    def delete_task(self, index=None):
        self.sync_and_check()
        task = self.rng.choice(self.tasks) if index is None else self.tasks[index]
        self.request(self.owner, "DELETE", f"/api/tasks/{task['id']}/")
        self._forget_tasks([task])

    def delete_newest_task(self):
        self.delete_task(-1)

    def bulk_delete_tasks(self, fraction=0.3):
        self.sync_and_check()
        self._forget_tasks(self._run_bulk_action("delete_tasks", fraction))

    def delete_all_tasks(self):
        self.bulk_delete_tasks(fraction=1)

    def bulk_delete_annotations(self):
        for task in self._run_bulk_action("delete_tasks_annotations", 0.2):
            for key in self._list_keys(task):
                del self.model.annotations[key]

    def copy_predictions(self):
        self._run_bulk_action("predictions_to_annotations", 0.4)

    def delete_predictions(self):
        self._run_bulk_action("delete_tasks_predictions", 0.8)

    def retrieve_predictions(self):
        self._run_bulk_action("retrieve_tasks_predictions", 0.3)

    def edit_config(self):
        path = f"/api/projects/{self.project_id}/"
        config, end_tag = self.request(self.owner, "GET", path)["label_config"], "</PolygonLabels>"
        if EXTRA_LABEL in config:
            config = config.replace(EXTRA_LABEL, "")
        else:
            config = config.replace(end_tag, EXTRA_LABEL + end_tag)
        self.request(self.owner, "PATCH", path, {"label_config": config})

    def restart_sync(self):
        self.synchronizer.reset()

    def restart_servers(self):
        self.servers.close()
        self._start_servers()

    def _start_servers(self):
        self.supervisor = self.servers.enter_context(
            Supervisor(self.workspace, [Task.STENOSIS], None)
        )
        self.supervisor.label_studio.wait_until_healthy()
        self.synchronizer = ManagedProjectSynchronizer(
            self.workspace, self.supervisor.client, Task.STENOSIS
        )
        self.project_id = self.synchronizer.project.id

    def _load_dataset(self):
        has_labels = fetch_rows(
            self.workspace, select(Consensus).where(Consensus.annotation_id > 0)
        )
        return list_export_frames(self.workspace, Task.STENOSIS)[0] if has_labels else []

    def _check_labels(self, actual):
        expected = self.model.get_labels()
        differences = {
            name: {"expected": expected.get(name), "actual": actual.get(name)}
            for name in expected.keys() | actual.keys()
            if expected.get(name) != actual.get(name)
        }
        assert not differences, f"{differences} after {self.history[-12:]}"
        self.check_count += 1

    def _list_tasks(self):
        path = f"/api/tasks?project={self.project_id}&include=id,created_at,data&page_size=1000"
        return sorted(self.request(self.owner, "GET", path)["tasks"], key=lambda task: task["id"])

    def _list_keys(self, task):
        return [
            key for key in self.model.annotations if key[:2] == (task["created_at"], task["id"])
        ]

    def _list_annotations(self):
        return [(task, key) for task in self.tasks for key in self._list_keys(task)]

    def _forget_tasks(self, deleted_tasks):
        self.tasks = [task for task in self.tasks if task not in deleted_tasks]
        if not self.tasks:
            self.sync_and_check()

    def _run_bulk_action(self, name, fraction):
        tasks = self.rng.sample(self.tasks, max(1, round(fraction * len(self.tasks))))
        body = {"selectedItems": {"all": False, "included": [task["id"] for task in tasks]}}
        path = f"/api/dm/actions?id={name}&project={self.project_id}"
        self.request(self.owner, "POST", path, body)
        return tasks

    def _sample_marks(self):
        """Readers agree exactly when they mark the same sites; the offsets tell marks apart."""
        sites = self.rng.choices([LESION_SITES_PX[:1], LESION_SITES_PX, (), None], [12, 3, 3, 1])[0]
        if sites is None:
            return UNCLEAR
        return tuple(
            (round(site + 2 * self.rng.random(), 1), round(10 + 2 * self.rng.random(), 1))
            for site in sites
        )

    def _build_body(self, task, marks):
        if marks == UNCLEAR:
            return {"result": [UNLABELLED_POLYGON], "lead_time": 5}
        regions = {f"mark{index}": make_lesion(*corner) for index, corner in enumerate(marks)}
        size_hw = self.frames[task["data"]["frame"]].size_hw
        return {"result": serialize_regions(regions, size_hw), "lead_time": 5}

    def _get_file_name(self, task):
        """Return the export's name for the image that the task displays."""
        [frame] = (frame for key, frame in self.frames.items() if key in task["data"]["image"])
        return f"{frame.name}.png"

    def request(self, email, method, path, body=None):
        response = self.clients[email].request(method, path, json=body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text[:300]}"
        if method != "GET":
            self.history[-1] += [email, method, path]
        return response.json() if response.content else None


def is_dispute(task):
    return "readers disagree" in task["data"]["note"]


def read_marks(frame):
    corners = (region.shape.geometry().bounds[:2] for region in frame.labels[Task.STENOSIS])
    return round_corners(corners)


def read_coco_marks(document):
    return {
        Path(image["file_name"]).name: round_corners(
            annotation["bbox"][:2]
            for annotation in document["annotations"]
            if annotation["image_id"] == image["id"]
        )
        for image in document.get("images", ())
    }


def round_corners(corners):
    return tuple(sorted((round(left, 1), round(top, 1)) for left, top in corners))
