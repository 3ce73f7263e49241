"""The web app's authentication and input checks, against a mock of Label Studio on loopback."""

import asyncio
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event

from annotator.imaging.records import Split
from annotator.server.app import MAX_REQUEST_BYTES, create_app, open_listener
from annotator.server.ml_backend import WorkspaceService
from backend.client import LabelStudioClient
from backend.label_config.rendering import render_label_config
from learners.tasks import Task
from tests.support.factories import add_labelled_frame, get_phantom

CONFIG = """<View><Image name="i" value="$url"/>
<BrushLabels name="b" toName="i"><Label value="Artery"/></BrushLabels></View>"""


@pytest.fixture
def start_mock_server():
    """A function that starts a server, whose `requests` lists each path and Authorization."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append((self.path, self.headers["Authorization"]))
            self.send_response(302 if "redirect" in self.path else 200)
            self.send_header("Location", f"{servers[-1].url}/data/x.png")
            self.end_headers()
            self.wfile.write(cv2.imencode(".png", get_phantom(0).image)[1].tobytes())

    def start_server():
        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start_server
    for server in servers:
        server.shutdown()


@pytest.fixture
def label_studio(start_mock_server):
    return start_mock_server()


@pytest.fixture
def client(workspace, label_studio):
    client = TestClient(
        create_app(
            workspace, WorkspaceService(workspace), LabelStudioClient(label_studio.url, "our-token")
        )
    )
    client.auth = ("", workspace.secrets.backend)
    return client


def request_predictions(client, *data):
    """Return whether each task's prediction has any result item."""
    request = {
        "project": "7.1",
        "label_config": CONFIG,
        "tasks": [{"data": task_data} for task_data in data],
    }
    return [
        bool(prediction["result"])
        for prediction in client.post("/predict", json=request).json()["results"]
    ]


@pytest.mark.parametrize("password", [None, "", "wrong", "é"])
def test_every_route_but_health_requires_the_secret(client, password):
    client.auth = None if password is None else ("", password)
    status_codes = {
        path: client.request(method, path.format(key="a", name="a"), json={}).status_code
        for path, methods in client.app.openapi()["paths"].items()
        for method in methods
    }
    assert status_codes.pop("/health") == 200
    assert len(status_codes) >= 15
    assert set(status_codes.values()) == {401}


def test_predict_downloads_images_only_from_the_configured_label_studio(
    client, label_studio, start_mock_server, workspace
):
    other_server = start_mock_server()
    cv2.imwrite(local_path := workspace.directory.parent / "x.png", get_phantom(0).image)
    rejected_urls = [
        f"{other_server.url}/data/x.png",
        f"//127.0.0.1:{other_server.server_port}/data/x.png",
        f"{label_studio.url}@127.0.0.1:{other_server.server_port}/data/x.png",
        f"{label_studio.url}/data/../api/users",
        local_path.as_uri(),
        str(local_path),
        "/data/redirect.png",
    ]
    urls = ["/data/upload/7/x.png", *rejected_urls]
    assert request_predictions(client, *({"url": url} for url in urls)) == [True] + [False] * len(
        rejected_urls
    )
    assert request_predictions(client, {"frame": "../../x", "entry": 1}) == [False]
    assert other_server.requests == []
    assert label_studio.requests == [
        ("/data/upload/7/x.png", "Token our-token"),
        ("/data/redirect.png", "Token our-token"),
    ]


def test_invalid_request_is_rejected_without_being_echoed(client):
    response = client.post("/setup", json={"project": ["x"], "access_token": "their-token"})
    assert response.status_code == 422
    assert "their-token" not in response.text
    assert (
        client.post("/predict", headers={"content-length": str(MAX_REQUEST_BYTES + 1)}).status_code
        == 413
    )
    chunked_body = (bytes(MAX_REQUEST_BYTES // 10) for _ in range(11))
    assert client.post("/predict", content=chunked_body).status_code == 413


@pytest.mark.parametrize("path", ["/train", "/rollback", "/promote", "/frames/a/requeue"])
def test_form_requires_the_csrf_token(client, path):
    assert client.post(f"{path}?task=stenosis&model=stenosis-starter").status_code == 403


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/setup", {"project": "7.1", "schema": CONFIG}),
        ("/webhook", {"action": "START_TRAINING", "project": {"id": 7}}),
    ],
)
def test_route_runs_no_query_on_the_event_loop(client, workspace, path, body):
    running_loops = []

    @event.listens_for(workspace.engine, "before_cursor_execute")
    def record_running_loop(*_):
        running_loops.append(asyncio._get_running_loop())

    client.post(path, json=body).raise_for_status()
    assert set(running_loops) == {None}


def test_open_listener_disables_nagles_algorithm():
    with (
        open_listener(0, "--port") as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_predict_serves_an_unlinked_copy_of_a_managed_project(client, workspace):
    frame = add_labelled_frame(workspace, get_phantom(0).image, Split.TRAIN)
    config = render_label_config(Task.STENOSIS)
    assert client.post("/setup", json={"project": "7.1", "schema": config}).is_success
    tasks = [{"data": {"frame": frame.key, "entry": 1}}]
    request = {"project": "7.1", "label_config": config, "tasks": tasks}
    [prediction] = client.post("/predict", json=request).json()["results"]
    assert prediction["result"]
