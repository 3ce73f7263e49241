"""The sync of an external project, on a real server whose page size is capped at two tasks."""

import cv2
import httpx
import pytest

from annotator.distributed.subprocesses import SupervisedProcess
from annotator.ingestion.frames import compute_frame_key
from annotator.server.label_studio_process import LabelStudioProcess
from annotator.sync.external_project import ExternalProjectSynchronizer
from annotator.workspace import ExternalProjectConfig, WorkspaceContext
from backend.messages import PredictionPayload
from tests.support.app_process import wait_until
from tests.support.factories import draw_texture, make_lesion
from tests.support.fake_project import SIZE_HW, get_labels, patch_predictor

CONFIG = """<View><Image name="xray" value="$url"/>
<PolygonLabels name="marks" toName="xray"><Label value="stenosis"/></PolygonLabels></View>"""


@pytest.fixture(scope="module")
def server(demo_copy):
    server = demo_copy()
    label_studio = LabelStudioProcess(server.workspace)
    config = label_studio.config
    environment = config.build_environment() | {"LABEL_STUDIO_TASK_API_PAGE_SIZE_MAX": "2"}
    process = SupervisedProcess(config.build_command(), label_studio.log_path, environment)
    try:
        wait_until(config.is_healthy, 400)
        headers = {"Authorization": f"Token {server.workspace.secrets.token}"}
        server.http = httpx.Client(base_url=server.label_studio_url, headers=headers, timeout=120)
        yield server
    finally:
        process.stop()


@pytest.fixture
def synchronizer(server, tmp_path):
    project_id = server.sdk.projects.create(title="Joined", label_config=CONFIG).id
    config = ExternalProjectConfig(
        address=server.label_studio_url,
        token=server.workspace.secrets.token,
        project=project_id,
    )
    with patch_predictor():
        yield ExternalProjectSynchronizer(WorkspaceContext(tmp_path / "workspace"), config)


def upload_image(server, synchronizer, seed):
    """Return the id of the new task, and the key that its frame will have."""
    path = f"/api/projects/{synchronizer.project.id}/import?return_task_ids=true"
    png = cv2.imencode(".png", draw_texture(seed))[1].tobytes()
    response = server.http.post(path, files={"file": (f"{seed}.png", png)})
    [task_id] = response.json()["task_ids"]
    return task_id, compute_frame_key(synchronizer.workspace, draw_texture(seed))


def build_result(synchronizer, left):
    return synchronizer.project.control.serialize_annotation(
        PredictionPayload({"mark": make_lesion(left)}, SIZE_HW)
    )


def test_sync_reads_past_capped_pages_and_follows_a_reused_id(server, synchronizer):
    expected = {}
    for seed in range(5):
        task_id, key = upload_image(server, synchronizer, seed)
        server.sdk.annotations.create(task_id, result=build_result(synchronizer, 10 + seed))
        expected[key] = [10 + seed]
    assert len(server.sdk.tasks.list(project=synchronizer.project.id, page_size=9).items) == 2
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == expected

    server.sdk.tasks.delete(str(task_id))
    reused_id, key = upload_image(server, synchronizer, 5)
    assert reused_id == task_id
    server.sdk.annotations.create(reused_id, result=build_result(synchronizer, 30))
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == expected | {key: [30]}


def test_imported_annotations_are_labels_unless_they_disagree(server, synchronizer):
    keys = []
    for seed, lefts in enumerate([[10], [4, 36]]):
        task_id, key = upload_image(server, synchronizer, seed)
        url = synchronizer.project.get_task(task_id).image_url
        server.sdk.tasks.delete(str(task_id))
        keys.append(key)
        annotations = [
            {"result": build_result(synchronizer, left), "completed_by": user_id}
            for left, user_id in zip(lefts, (1, create_user(server, seed)), strict=False)
        ]
        task = {"data": {"url": url}, "annotations": annotations}
        server.sdk.projects.import_tasks(synchronizer.project.id, request=[task])
    synchronizer.synchronize_project()
    assert get_labels(synchronizer.workspace) == {keys[0]: [10]}


def create_user(server, index):
    return server.sdk.users.create(email=f"reader{index}@example.org", username=f"reader{index}").id
