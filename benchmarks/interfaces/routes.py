"""Times each HTTP route through FastAPI's test client, whose own CPU time is included."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fastapi.testclient import TestClient
from sqlalchemy import select

from annotator.active_learning.queue import refill_queue
from annotator.imaging.records import Split
from annotator.server.app import create_app
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.models import get_current_deployment, list_served_model_names
from annotator.store.tables import Annotation, Frame, QueueItem
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.label_config.rendering import render_label_config
from backend.results.serializer import serialize_regions
from benchmarks.interfaces.usage import UsageByName, measure_calls
from learners.tasks import Task
from tests.support.factories import fetch_rows, make_lesion

REPEAT_COUNT = 21
_LESION_ITEMS = serialize_regions({"a": make_lesion(240, 240, 40)}, (512, 512))
# The `params.context` of each kind of /predict request.
_PREDICT_CONTEXTS = {
    "a queued frame": None,
    "a click": {"result": [{"value": {"x": 50, "y": 50}}]},
    "a caption": {"query": {"kind": "lesion", "image_index": 0, "items": _LESION_ITEMS}},
    "the other runs": {"query": {"kind": "runs"}},
}
ROUTES = (
    "GET /health",
    "POST /setup",
    "POST /webhook",
    *(f"POST /predict for {kind}" for kind in _PREDICT_CONTEXTS),
    "GET /",
    "GET /round",
    "GET /audit",
    "GET /static/{name}",
    "GET /frames",
    "POST /frames",
    "GET /frames/{key}",
    "GET /frames/{key}/thumbnail.jpg",
    "GET /frames/{key}/image.png",
    "POST /frames/{key}/requeue",
    "POST /train",
    "POST /promote",
    "POST /rollback",
)


def time_routes(directory: Path) -> UsageByName:
    """Time every route on the workspace that `time_commands` left in `directory`."""
    workspace = WorkspaceContext(directory / "workspace")
    refill_queue(workspace, Task.STENOSIS)
    ls_client = LabelStudioClient("http://127.0.0.1", "unused")
    app = create_app(workspace, WorkspaceService(workspace), ls_client)
    with TestClient(app, follow_redirects=False) as client:
        builder = _RequestBuilder(workspace, client)
        return {
            route: measure_calls(builder.build_request(route) for _ in range(REPEAT_COUNT))
            for route in ROUTES
        }


class _RequestBuilder:
    """No supervisor runs, so a sync or a round that a route schedules does not start."""

    def __init__(self, workspace: WorkspaceContext, client: TestClient) -> None:
        self._workspace = workspace
        self._client = client
        self._client.auth = ("", workspace.secrets.backend)
        self._csrf_token = re.findall(r"csrf_token=(\w+)", self._client.get("/").text)[0]
        labelled_keys = select(Frame.key).filter_by(split=Split.TRAIN).join(Annotation)
        self._labelled_key = fetch_rows(workspace, labelled_keys)[0]
        training_items = select(QueueItem).join(Frame).filter_by(split=Split.TRAIN)
        self._queue_item = fetch_rows(workspace, training_items)[0]

    def build_request(self, route: str) -> Callable[[], None]:
        """Return a function that sends one request to `route`, and raises on an HTTP error."""
        method, path = route.split()[:2]
        with self._workspace.sessions() as session:
            deployment = get_current_deployment(session, Task.STENOSIS)
            model_names = list_served_model_names(session, Task.STENOSIS)
        parameters = {
            "task": Task.STENOSIS.value,
            "csrf_token": self._csrf_token,
            "model": next(name for name in model_names if name != deployment.model_name),
            "deployment_id": deployment.id,
        }
        url = path.format(key=self._labelled_key, name="dashboard.css")
        return partial(self._send, method, url, params=parameters, **self._build_body(route))

    def _build_body(self, route: str) -> dict[str, object]:
        if route == "POST /frames":
            return {"data": {"patient": "p0"}}
        if route == "POST /setup":
            return {"json": {"project": "1"}}
        if route == "POST /webhook":
            return {"json": {"action": "ANNOTATION_CREATED", "project": {"id": 1}}}
        if kind := route.partition(" for ")[2]:
            data = {"frame": self._queue_item.frame.key, "entry": self._queue_item.id}
            body = {
                "project": "1",
                "label_config": render_label_config(Task.STENOSIS),
                "tasks": [{"data": data}],
                "params": {"context": _PREDICT_CONTEXTS[kind]},
            }
            return {"json": body}
        return {}

    def _send(self, method: str, url: str, **options: object) -> None:
        response = self._client.request(method, url, **options)
        if response.is_error:
            raise RuntimeError(f"{method} {url} returned {response.status_code}: {response.text}")
