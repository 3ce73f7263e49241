"""Joining a project on an external Label Studio server."""

import cv2
import httpx
import pytest
from sqlalchemy import select

from annotator.imaging.records import Split
from annotator.server.label_studio_process import LabelStudioProcess
from annotator.store.tables import Annotation, Frame
from backend.label_config.controls import LabelControl
from backend.messages import PredictionPayload
from learners.metrics.frame_scores import compute_region_dice
from learners.tasks import Task
from tests.support.app_process import AppProcess, wait_until
from tests.support.factories import get_phantom, make_lesion

CONFIG = """<View><Image name="xray" value="$url"/><{0} name="marks" toName="xray">
<Label value="Kalk"/><Label value="Enge &lt;i&gt;"/></{0}></View>"""
SIZE_HW = (512, 512)
LESION = make_lesion(100, 100, 40)


@pytest.fixture(scope="module")
def server(demo_copy):
    server = demo_copy()
    label_studio = LabelStudioProcess(server.workspace)
    label_studio.start()
    try:
        label_studio.wait_until_healthy()
        token = {"Authorization": f"Token {server.workspace.secrets.token}"}
        server.http = httpx.Client(base_url=server.label_studio_url, headers=token, timeout=120)
        server.http.post(
            "/api/jwt/settings",
            json={"legacy_api_tokens_enabled": True, "api_tokens_enabled": True},
        )
        server.tokens = {
            "legacy": server.workspace.secrets.token,
            "personal": server.http.post("/api/token/").json()["token"],
        }
        yield server
    finally:
        label_studio.stop()


def get_project_settings(server, project_id):
    project = server.http.get(f"/api/projects/{project_id}").json()
    links = [
        server.http.get(f"/api/{kind}/?project={project_id}").json() for kind in ("ml", "webhooks")
    ]
    settings = {
        key: value
        for key, value in project.items()
        if "num" not in key and not key.startswith("queue_")
    }
    return settings | {"links": links}


def create_external_project(server, tool):
    """Create a project with eight images, a missing file and one annotation, and return its id."""
    config = CONFIG.format(tool)
    project_id = server.sdk.projects.create(title=tool, label_config=config).id
    for seed in range(8):
        png = cv2.imencode(".png", get_phantom(seed).image)[1].tobytes()
        server.http.post(f"/api/projects/{project_id}/import", files={"file": (f"{seed}.png", png)})
    server.sdk.projects.import_tasks(project_id, request=[{"url": "/data/upload/gone.png"}])
    first_task_id = min(task.id for task in server.sdk.tasks.list(project=project_id).items)
    control = LabelControl.from_config(config, Task.STENOSIS, {"Enge <i>": "stenosis"})
    result = control.serialize_annotation(PredictionPayload({"a": LESION}, SIZE_HW))
    server.sdk.annotations.create(first_task_id, result=result)
    return project_id


def get_predicted_result(server, ls_task_id):
    return server.http.get(f"/api/tasks/{ls_task_id}").json()["predictions"][0]["result"]


@pytest.mark.parametrize(
    ("tool", "token", "prefill"),
    [
        ("PolygonLabels", "legacy", False),
        ("BrushLabels", "personal", False),
        ("RectangleLabels", "legacy", True),
    ],
)
def test_up_joins_an_external_project_without_changing_its_settings(
    server, tmp_path, tool, token, prefill
):
    project_id = create_external_project(server, tool)
    expected_settings = get_project_settings(server, project_id)
    app = AppProcess(tmp_path / "workspace")

    join_options = [
        "--label-studio",
        server.label_studio_url,
        "--project",
        project_id,
        "--token",
        server.tokens[token],
    ]
    stderr = app.run_command("up", *join_options).stderr
    assert "--label which is a stenosis: 'Kalk', 'Enge <i>'" in stderr
    if prefill:
        stderr = app.run_command("up", *join_options, "--label", "enge").stderr
        assert "'enge' is not in project" in stderr
    app.start(
        *join_options, "--label", "Enge <i>", "--label", "Kalk=mild", *["--prefill"] * prefill
    )
    try:
        assert app.list_subprocesses() == []
        assert len(app.query_rows(select(Frame))) == 8
        assert "was skipped" in app.log_path.read_text()
        [annotation] = app.query_rows(select(Annotation))
        regions = tuple(annotation.regions.values())
        assert compute_region_dice(regions, (LESION,), SIZE_HW) == 1

        predicted_results = {
            queue_item: get_predicted_result(server, queue_item.ls_task_id)
            for queue_item in app.list_waiting_items()
        }
        assert not any(
            items
            for queue_item, items in predicted_results.items()
            if queue_item.frame.split is not Split.TRAIN
        )
        queue_item, items = next(
            (queue_item, items) for queue_item, items in predicted_results.items() if items
        )
        assert items[0]["value"][tool.lower()] == ["Enge <i>"]
        server.sdk.annotations.create(queue_item.ls_task_id, result=items)
        [annotation] = wait_until(lambda: app.list_annotations(queue_item))
        assert set(annotation.outcomes.values()) == {"accepted"}
        mild_item = {**items[0], "id": "b", "value": {**items[0]["value"], tool.lower(): ["Kalk"]}}
        other_item = next(item for item in predicted_results if item.id != queue_item.id)
        server.sdk.annotations.create(other_item.ls_task_id, result=[mild_item])
        [annotation] = wait_until(lambda: app.list_annotations(other_item))
        assert annotation.regions["b"].is_mild
        if prefill:
            expected_settings["model_version"] = queue_item.model_version
        assert get_project_settings(server, project_id) == expected_settings
        assert server.tokens[token] not in app.log_path.read_text()
    finally:
        app.stop()
