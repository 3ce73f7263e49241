"""The dashboard's routes and templates, which raise on a name that is not defined."""

import html
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, select

from annotator.demo import add_ct_demo
from annotator.imaging.records import Split
from annotator.reports.audit import AuditSection, run_audit
from annotator.reports.round_progress import RoundProgress
from annotator.server.app import create_app
from annotator.server.dashboard.round_panel import RoundPanel
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.models import get_served_model
from annotator.store.tables import Frame, QueueItem
from annotator.training.rounds import RoundRequest, run_round
from annotator.training.scheduler import SchedulerState
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from learners.regions import Region
from learners.shapes import Mask, Polygon
from learners.tasks import STENOSIS, VESSEL, Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

pytestmark = pytest.mark.usefixtures("stub_learner")


@pytest.fixture
def workspace(tmp_path):
    return WorkspaceContext(tmp_path / "Ann's <data> set", gate_frames=3)


@pytest.fixture
def service(workspace):
    return WorkspaceService(workspace)


@pytest.fixture
def client(workspace, service):
    label_studio = LabelStudioClient("http://127.0.0.1", "unused")
    client = TestClient(create_app(workspace, service, label_studio))
    client.auth = ("owner", workspace.secrets.password)
    return client


def post_form(client, path, **parameters):
    csrf_token = re.search(r"csrf_token=(\w+)", client.get("/").text)[1]
    return client.post(path, params={"task": "stenosis", "csrf_token": csrf_token, **parameters})


def list_commands(page_html):
    return [
        shlex.split(html.unescape(code)) for code in re.findall("<code>(.*?)</code>", page_html)
    ]


@pytest.mark.parametrize("task", Task)
def test_pages_of_a_new_workspace_render_for_every_task(client, task):
    assert f"3 more validation {task.spec.unit}" in client.get("/", params={"task": task}).text
    assert "0 frames" in client.get("/frames", params={"task": task, "page": 10**30}).text
    assert "looks for label errors" in client.get("/audit", params={"task": task}).text


def test_displayed_commands_work_as_typed_in_another_directory(workspace, client, run):
    frame = add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (make_lesion(),))
    run_round(workspace, Task.STENOSIS, RoundRequest("stub_learner"))
    annotate_frame(workspace, frame, task=Task.VESSELS)
    commands = [
        command
        for task in ("stenosis", "vessels", "segments")
        for command in list_commands(client.get("/", params={"task": task}).text)
    ]
    assert {command[1] for command in commands} == {"audit", "models", "readers"}
    for program, *arguments in commands:
        assert Path(program).is_file() or program == "annotator"
        exit_code, _, error = run(*arguments)
        assert "Label Studio is not running" in error if "invite" in arguments else exit_code == 0
    assert "Audited" in client.get("/audit?task=vessels").text
    with workspace.sessions() as session:
        assert get_served_model(session, Task.STENOSIS).name == "stenosis-1"


def test_every_kind_of_finding_links_to_its_frames(workspace, client):
    crossed = Region(STENOSIS, Polygon.from_points([0, 0, 30, 30, 30, 0, 0, 30]))
    add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (crossed,))
    add_labelled_frame(workspace, draw_texture(0) // 2, Split.TRAIN)
    add_labelled_frame(workspace, draw_texture(1), Split.TRAIN, patient="a")
    frame = add_labelled_frame(workspace, draw_texture(2), Split.TEST, patient="a")
    annotate_frame(workspace, frame, withheld_reasons=["<i>`annotator remove --yes`"])
    report = run_audit(workspace, Task.STENOSIS)
    keys = {frame.id: frame.key for frame in fetch_rows(workspace, select(Frame))}
    for section in AuditSection:
        page_html = client.get("/audit", params={"section": section}).text
        frame_ids = [each for finding in report.get_findings(section) for each in finding.frame_ids]
        paths = re.findall(r'class="frame" href="([^?"]+)', page_html)
        assert paths == [f"/frames/{keys[frame_id]}" for frame_id in frame_ids] != []
        assert 'id="findings"' in client.get(paths[0]).text
    overview_html = client.get("/").text
    assert [command[1] for command in list_commands(overview_html)] == ["audit", "resplit"]
    assert "<i>" not in overview_html

    assert "Read again since the audit" not in overview_html
    annotate_frame(workspace, frame, is_adjudication=True)
    assert "Read again since the audit" in client.get("/").text


def test_requeue_ignores_held_out_frames_and_repeated_requests(workspace, client):
    frames = [add_labelled_frame(workspace, draw_texture(i), each) for i, each in enumerate(Split)]
    for frame in frames * 2:
        assert post_form(client, f"/frames/{frame.key}/requeue").status_code == 200
    assert fetch_rows(workspace, select(QueueItem.frame_id)) == [frames[0].id]
    page_html = client.get(f"/frames/{frames[0].key}").text
    assert list_commands(page_html)[0][1:4] == ["up", "--task", "stenosis"]
    assert post_form(client, "/frames/unknown/requeue").status_code == 404


@pytest.mark.parametrize("model", ["stenosis-1", "vessels-starter", "unknown"])
def test_promote_refuses_a_model_that_was_never_served_for_the_task(workspace, client, model):
    add_labelled_frame(workspace, draw_texture(0), Split.TRAIN, (make_lesion(),))
    run_round(workspace, Task.STENOSIS, RoundRequest("stub_learner"))
    deployment_id = re.search(r"deployment_id=(\d+)", client.get("/").text)[1]
    response = post_form(client, "/promote", model=model, deployment_id=deployment_id)
    assert (response.status_code, "was never served" in response.text) == (422, True)


def test_round_panel_reports_a_process_that_ended_without_a_round(service, client, monkeypatch):
    subprocess = SimpleNamespace(is_alive=False, process=SimpleNamespace(returncode=1))
    monkeypatch.setattr("annotator.training.scheduler.SupervisedProcess", lambda *_: subprocess)
    post_form(client, "/train")
    service.scheduler.poll([])
    panel_html = client.get("/round?task=stenosis").text
    assert "ended without a result" in panel_html
    assert "disabled" not in panel_html
    assert "A round is requested" in post_form(client, "/train").text


@pytest.mark.parametrize(
    ("stage", "remaining_s", "student_s", "expected"),
    [
        ("teacher", None, None, None),
        ("teacher", 120, 360, "about 8 minutes of training left"),
        ("student", 9000, None, "about 2.5 hours of training left"),
        ("scoring", 1.2, None, "about 1 second left in this stage"),
    ],
)
def test_time_left_includes_the_student_until_it_begins(stage, remaining_s, student_s, expected):
    progress = RoundProgress(
        round_id=1,
        stage=stage,
        completed_fraction=0.5,
        remaining_s=remaining_s,
        student_s=student_s,
    )
    panel = RoundPanel(SchedulerState.RUNNING, progress, None, None, "", Path())
    assert panel.describe_time_left() == expected


def test_frame_browser_shows_ct_slices_with_their_masks(workspace, client):
    add_ct_demo(workspace, volume_count=1)
    frame = fetch_rows(workspace, select(Frame).order_by(Frame.id))[0]
    mask = np.zeros(frame.size_hw, bool)
    mask[4:8, 10:20] = True
    annotate_frame(workspace, frame, Region(VESSEL, Mask.from_array(mask)), task=Task.CT_CORONARY)
    assert 'd="M10.5,4.5 10.5,7.5 19.5,7.5 19.5,4.5Z"' in client.get("/frames").text
    png = client.get(f"/frames/{frame.key}/image.png").content
    assert (cv2.imdecode(np.frombuffer(png, np.uint8), 0) == workspace.read_frame(frame)).all()
    assert client.get(f"/frames/{frame.key}/thumbnail.jpg").content[:2] == b"\xff\xd8"


def test_frame_browser_runs_no_query_for_each_frame(workspace, client):
    statements, statement_counts = [], []
    event.listen(workspace.engine, "before_cursor_execute", lambda *args: statements.append(args))
    for seeds in (range(2), range(2, 12)):
        for frame in add_stills(workspace, map(draw_texture, seeds))[seeds.start :]:
            with workspace.sessions.begin() as session:
                item = QueueItem(task=Task.STENOSIS, frame_id=frame.id, rank=1, reason="")
                session.add(item)
            annotate_frame(workspace, frame, make_lesion(), queue_item_id=item.id)
        statements.clear()
        assert client.get("/frames").text.count("<figure>") == seeds.stop
        statement_counts.append(len(statements))
    assert statement_counts[0] == statement_counts[1]
