"""The reader's tools and a team's workflow, in a browser behind a reverse proxy."""

import csv
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from annotator.formats.registry import export
from annotator.imaging.records import LabelledFrame, Split
from annotator.store.queries.annotations import list_labelled_frames
from annotator.store.tables import Annotation, Consensus, ServedPrediction
from backend.results.captions import format_caption
from backend.results.parser import parse_result
from backend.results.serializer import serialize_regions
from learners.metrics.frame_scores import compute_dice_matrix, match_greedily
from learners.regions import Author, Grade, Region
from learners.shapes import Box, Mask
from learners.tasks import Task
from tests.e2e.reader import SELECTED_ANNOTATION_JS, BrowserReader, is_prompt_request
from tests.support.app_process import build_true_result, find_free_port, sign_up, wait_until
from tests.support.configs import RELEASED_CONFIG
from tests.support.dicom_cd import IDENTIFIERS, write_cd
from tests.support.factories import get_phantom

NGINX_CONFIG = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{ listen 127.0.0.1:{port};
    location / {{ proxy_pass {upstream_url}; proxy_set_header Host $http_host; }} }} }}"""


@pytest.fixture(scope="module")
def app(demo_copy, tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("proxy"), find_free_port()
    attributes = {"calcification": ["mild", "<b>severe</b>"]}
    app = demo_copy(
        public_address=f"http://localhost:{port}", read_twice=1, lesion_attributes=attributes
    )
    (directory / "nginx.conf").write_text(
        NGINX_CONFIG.format(port=port, upstream_url=app.label_studio_url)
    )
    command = ["/usr/sbin/nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as proxy:
        try:
            yield app.start()
        finally:
            proxy.terminate()


def list_unlabelled_items(app):
    """Return the waiting training items without an annotation, lowest priority first."""
    return [
        item
        for item in app.list_waiting_items()[::-1]
        if item.frame.split is Split.TRAIN and not app.list_annotations(item)
    ]


def get_true_lesions(frame):
    return get_phantom(int(frame.name.removeprefix("synthetic-"))).stenoses


@pytest.mark.parametrize("tool", ["click", "box"])
def test_prompt_is_replaced_by_its_outline(app, reader, tool):
    queue_item = list_unlabelled_items(app)[0]
    lesion = get_true_lesions(queue_item.frame)[0]
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    reader.delete_regions()
    geometry = lesion.shape.geometry()
    if tool == "click":
        reader.send_prompt(geometry.buffer(-1).representative_point().coords[0])
    else:
        reader.send_prompt(*np.reshape(geometry.buffer(5).bounds, (2, 2)))
    reader.submit()
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    [prediction] = app.query_rows(
        select(ServedPrediction).filter_by(frame_id=queue_item.frame_id, is_prompted=True)
    )
    assert annotation.regions.keys() == prediction.regions.keys()
    assert compute_dice_matrix(tuple(annotation.regions.values()), (lesion,))[0, 0] > 0.4


def test_consecutive_clicks_give_two_gradable_outlines(app, reader):
    queue_item, lesions = next(
        (queue_item, lesions)
        for queue_item in list_unlabelled_items(app)
        if len(lesions := get_true_lesions(queue_item.frame)) == 2
    )
    first_xy, second_xy = (
        lesion.shape.geometry().buffer(-1).representative_point().coords[0] for lesion in lesions
    )
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    reader.delete_regions()
    reader.click_without_reply(first_xy)
    reader.send_prompt(second_xy)
    reader.select_region(reader.list_region_ids()[0])
    reader.page.get_by_text("70-89%").first.click()
    reader.submit()
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    dice_matrix = compute_dice_matrix(tuple(annotation.regions.values()), lesions)
    assert len(match_greedily(dice_matrix)) == 2
    assert {region.grade for region in annotation.regions.values()} == {Grade.P70_90, None}


def test_box_on_a_blinded_frame_is_stored(app, reader):
    queue_item = next(
        item for item in app.list_waiting_items()[::-1] if item.frame.split is not Split.TRAIN
    )
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    assert reader.page.locator(".banner").get_by_text("Blind reading").is_visible()
    reader.send_prompt((100, 120))
    reader.page.get_by_text("A click draws nothing on a blind reading").wait_for()
    reader.send_prompt((100, 120), (160, 200))
    reader.wait_for_caption(re.compile("^stenosis$"))
    assert not reader.page.locator(".lesion-figure").is_visible()
    reader.send_prompt((150, 160), (220, 240))
    reader.submit()
    first, overlapping = wait_for_regions(app, queue_item)
    assert astuple(first.shape) == pytest.approx((100, 120, 160, 200), abs=2)
    assert astuple(overlapping.shape) == pytest.approx((150, 160, 220, 240), abs=2)


def test_unanswered_click_withholds_only_its_own_frame(app, reader):
    queue_item = app.get_queue_item(reader.open_queue(app.get_project_id()))
    reader.delete_regions()
    reader.click_without_reply((200, 200))
    with reader.page.expect_response(lambda response: is_prompt_request(response.request)):
        reader.submit()
    reader.wait_for_frame(previous_task_id=queue_item.ls_task_id)
    assert reader.page.evaluate(f"{SELECTED_ANNOTATION_JS}.suggestions.size") == 0
    assert not reader.page.evaluate(
        f"{SELECTED_ANNOTATION_JS}.regions.some(region => region.fromSuggestion)"
    )
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    assert "has no outline" in annotation.withheld_reasons[0]


def test_label_studio_export_opens_with_its_config(app, reader, tmp_path):
    shapes = (
        Box(10, 10, 60, 60),
        Box(90, 10, 150, 60).to_polygon(),
        Mask.from_array(np.eye(512, dtype=bool)),
    )
    regions = tuple(Region("stenosis", shape, grade=Grade.P20_50) for shape in shapes)
    frame = LabelledFrame("a.png", (512, 512), get_phantom(0).image.copy, {Task.STENOSIS: regions})
    export([frame], Task.STENOSIS, "label-studio", tmp_path)
    config = (tmp_path / "label_config.xml").read_text()
    project_id = app.sdk.projects.create(title="Export", label_config=config).id
    app.sdk.views.create(project=project_id, data={"title": "All"})
    [task] = json.loads((tmp_path / "tasks.json").read_text())
    reader.page.route(
        "**/data/local-files/**", lambda route: route.fulfill(path=next(tmp_path.rglob("a.png")))
    )
    response = app.sdk.projects.import_tasks(project_id, request=[task], return_task_ids=True)
    reader.open_task(project_id, response.task_ids[0])
    displayed = parse_result(
        reader.page.evaluate(f"{SELECTED_ANNOTATION_JS}.serializeAnnotation()"), (512, 512)
    )
    assert [(type(region.shape), region.grade) for region in displayed.regions.values()] == [
        (type(shape), Grade.P20_50) for shape in shapes
    ]


def open_suggested_lesion(app, reader):
    """Open an unread frame with one measured suggestion, and return its item and the region."""
    predictions = {
        prediction.frame_id: list(prediction.regions.values())
        for prediction in app.query_rows(select(ServedPrediction).filter_by(is_prompted=False))
    }
    queue_item, region = next(
        (queue_item, regions[0])
        for queue_item in list_unlabelled_items(app)[::-1]
        if len(regions := predictions.get(queue_item.frame_id, [])) == 1 and regions[0].measurement
    )
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    reader.wait_for_caption(f"{region.measurement.percent:.0f}% estimated")
    return queue_item, region


def wait_for_regions(app, queue_item):
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    assert annotation.withheld_reasons is None
    return list(annotation.regions.values())


def test_one_key_accepts_the_figure_on_screen(app, reader):
    queue_item, suggested = open_suggested_lesion(app, reader)
    assert reader.page.locator(".lesion-figure").is_visible()
    assert not re.search(
        r"p\d+_\d+|[0-9a-f]{12}|0\.\d\d\b(?!%)", reader.page.inner_text(".lsf-editor")
    )
    reader.submit("Enter")
    [region] = wait_for_regions(app, queue_item)
    assert (region.measurement, region.segment) == (suggested.measurement, suggested.segment)
    assert (region.grade, region.segment_author) == (None, Author.MODEL)


def test_one_key_stores_no_stenosis(app, reader):
    queue_item, _ = open_suggested_lesion(app, reader)
    reader.submit("n")
    assert wait_for_regions(app, queue_item) == []


def test_corrections_are_exported_as_the_readers(app, reader, tmp_path):
    queue_item, _ = open_suggested_lesion(app, reader)
    reader.page.keyboard.press("3")
    reader.wait_for_caption("20-49%")
    percent_field = reader.page.locator("input[name=reader_percent]")
    percent_field.fill("10")
    reader.wait_for_caption("10%")
    percent_field.clear()
    reader.wait_for_caption("estimated")
    percent_field.fill("83")
    reader.choose_option("Segment", "left PDA")
    reader.choose_option("Calcification", "<b>severe</b>")
    reader.wait_for_caption("left PDA, 83%")
    reader.submit("Enter")
    wait_for_regions(app, queue_item)
    app.run_command("export", "--format", "csv", "--out", tmp_path / "out")
    with (tmp_path / "out" / "lesions.csv").open(encoding="utf-8-sig") as file:
        [row] = [row for row in csv.DictReader(file) if row["reader_percent"]]
    columns = ("reader_percent", "grade", "grade_by", "segment", "segment_by")
    assert [row[column] for column in columns] == ["83", "p70_90", "person", "15", "person"]
    assert row["attribute_calcification"] == "<b>severe</b>"


def test_edit_removes_the_outdated_figure(app, reader):
    queue_item, suggested = open_suggested_lesion(app, reader)
    held_routes = []
    reader.page.route("**/interactive-annotating", lambda route: held_routes.append(route))
    reader.select_region(reader.list_region_ids()[0])
    start_xy = suggested.shape.geometry().buffer(-1).representative_point().coords[0]
    reader.drag(start_xy, (start_xy[0] + 60, start_xy[1] + 60))
    reader.wait_for_caption(re.compile("^…$"))
    assert not reader.page.locator(".lesion-figure").is_visible()
    reader.page.unroute("**/interactive-annotating")
    reader.wait_for_caption(re.compile("estimated|not measurable"))
    caption = reader.page.inner_text(".region-caption")
    reader.submit("Enter")
    [region] = wait_for_regions(app, queue_item)
    assert region.measurement != suggested.measurement
    assert caption == format_caption(region)


def test_occlusion_and_stent_are_drawn_while_another_outline_is_selected(app, reader):
    queue_item, _ = open_suggested_lesion(app, reader)
    reader.page.keyboard.press("8")
    reader.wait_for_caption("total occlusion")
    reader.draw_polygon([(20, 440), (70, 440), (70, 490)])
    reader.page.locator(".lesion-row.is-selected").filter(has_text="2.").wait_for()
    reader.page.keyboard.press("s")
    reader.wait_for_caption("2. stent")
    reader.submit("Enter")
    occlusion, stent = wait_for_regions(app, queue_item)
    assert (occlusion.is_occlusion, occlusion.is_stent, occlusion.measurement) == (
        True,
        False,
        None,
    )
    assert (stent.is_stent, stent.grade, stent.is_mild) == (True, None, True)


def test_unusable_frame_is_no_negative(app, reader):
    queue_item, _ = open_suggested_lesion(app, reader)
    reader.delete_regions()
    reader.page.keyboard.press("x")
    reader.submit("Enter")
    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    assert annotation.withheld_reasons == ["choice 'unusable' marks the frame as unreadable"]


def test_project_of_version_0_3_0_takes_the_screen_with_its_annotations(demo_copy, browser):
    app = demo_copy(queue_size=1).start()
    project_id, queue_item = app.get_project_id(), app.list_waiting_items()[0]
    ls_task_id = str(queue_item.ls_task_id)
    app.sdk.projects.update(project_id, label_config=RELEASED_CONFIG)
    data = app.sdk.tasks.get(ls_task_id).data
    old_keys = ("image", "name", "note", "cine", "frame", "entry")
    region = Region("stenosis", Box(100, 120, 160, 200).to_polygon(), grade=Grade.P70_90)
    result = serialize_regions({"old": region}, (512, 512))
    result[0]["meta"] = {"text": ["22% (p20_50)"]}
    app.submit(queue_item, result)
    [stored] = wait_until(lambda: app.list_annotations(queue_item))
    app.stop()
    with closing(sqlite3.connect(next(app.workspace.directory.glob("*/*.sqlite3")))) as database:
        old_data = json.dumps({key: data[key] for key in old_keys})
        database.execute("UPDATE task SET data = ? WHERE id = ?", (old_data, ls_task_id))
        database.commit()

    reader = BrowserReader(browser, app.start().label_studio_url)
    reader.start_session(app.workspace.secrets.email, app.workspace.secrets.password)
    reader.open_task(project_id, ls_task_id)
    reader.wait_for_caption(re.compile("^70-89%$"))
    assert reader.page.get_by_text("dissection").is_visible()
    assert "22%" not in reader.page.inner_text(".lsf-editor")
    assert [annotation.id for annotation in app.list_annotations(queue_item)] == [stored.id]
    reader.page.context.close()


def test_disagreement_with_an_invited_reader_is_adjudicated(app):
    public_url = app.workspace.settings.public_address
    uninvited_client = sign_up(f"{public_url}/user/signup/", "stranger@example.org")
    assert uninvited_client.get("/api/projects").status_code == 401
    queue_item = list_unlabelled_items(app)[0]
    image_url = app.sdk.tasks.get(str(queue_item.ls_task_id)).data["image"]
    assert uninvited_client.get(image_url).status_code == 401

    signup_url = app.run_command("readers", "invite").stdout.strip()
    invited_client = sign_up(signup_url, "second@example.org")
    image_path = app.workspace.get_image_path(queue_item.frame.key)
    assert invited_client.get(image_url).content == image_path.read_bytes()
    annotations_path = f"/api/tasks/{queue_item.ls_task_id}/annotations/"
    invited_client.post(annotations_path, json={"result": []}).raise_for_status()
    wait_until(lambda: app.get_queue_item(queue_item.ls_task_id).required_reader_count == 2)
    assert not app.sdk.tasks.get(str(queue_item.ls_task_id)).is_labeled
    app.submit(queue_item, build_true_result(queue_item.frame))

    adjudication = wait_until(
        lambda: next((item for item in app.list_waiting_items() if item.is_adjudication), None)
    )
    wait_until(lambda: app.get_queue_item(adjudication.ls_task_id).model_version)
    next_task_path = f"/api/dm/actions?id=next_task&project={app.get_project_id()}"
    next_task = invited_client.post(next_task_path, json={}).json()
    assert next_task["id"] == adjudication.ls_task_id
    assert adjudication.frame_id == queue_item.frame_id
    app.submit(adjudication, next_task["predictions"][0]["result"])
    adjudicated_query = (
        select(Annotation)
        .join(Consensus, Consensus.annotation_id == Annotation.id)
        .where(Annotation.is_adjudication)
    )
    assert wait_until(lambda: app.query_rows(adjudicated_query))[0].regions
    assert len(app.list_annotations(queue_item)) == 3
    reports = {
        report["reader"]: report
        for report in json.loads(app.run_command("readers", "--json").stdout)
    }
    assert reports["second@example.org"]["agreement"]["lesion_f1"] == 0


def test_dicom_cine_is_marked_on_any_frame_and_no_identifier_is_stored(app, reader, tmp_path):
    added = app.run_command("add", write_cd(tmp_path))
    assert added.returncode == 0, added.stderr
    queue_item = wait_until(
        lambda: next(
            (item for item in app.list_waiting_items() if item.frame.series.frame_count > 1), None
        )
    )
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    frame = queue_item.frame
    assert "RAO 30, CRA 20" in reader.page.inner_text(".beside")
    status = reader.page.locator(".cine-status")
    expect(status).to_have_text(f"Frame {frame.frame_index + 1}")
    reader.page.keyboard.press("Space")
    expect(status).not_to_have_text(f"Frame {frame.frame_index + 1}", timeout=45_000)
    reader.page.keyboard.press("Home")
    reader.page.locator(".cine-preview").wait_for(state="hidden")
    reader.delete_regions()
    reader.step_frames(2)
    reader.send_prompt((100, 120), (160, 200))
    reader.page.locator(".lesion-row").get_by_text(f"frame {frame.frame_index + 3}").wait_for()
    reader.submit("Enter")
    wait_until(lambda: app.list_annotations(queue_item))
    with app.workspace.sessions() as session:
        [(marked_frame, [_])] = list_labelled_frames(session, Task.STENOSIS, frame.series_id)
    assert marked_frame.frame_index == frame.frame_index + 2
    for name in ("coco", "csv", "dicom-seg"):
        exported = app.run_command("export", "--format", name, "--out", app.log_path.parent / name)
        assert exported.returncode == 0
    file_contents = {
        file: file.read_bytes() for file in app.log_path.parent.rglob("*") if file.is_file()
    }
    file_contents |= {Path("messages"): (added.stdout + added.stderr).encode()}
    assert [
        (file.name, identifier)
        for file, content in file_contents.items()
        for identifier in IDENTIFIERS
        if identifier.lower().encode() in (content + bytes(file)).lower()
    ] == []
    assert queue_item.frame.name in app.run_command("trace", tmp_path).stdout


def test_other_tasks_store_annotations(demo_copy, browser):
    app = demo_copy(queue_size=4).start(
        "--task", "vessels", "--task", "segments", "--task", "lesion"
    )
    reader = BrowserReader(browser, app.label_studio_url)
    reader.log_in(app.workspace.secrets.email, app.workspace.secrets.password)
    expected_outcomes = {Task.VESSELS: "edited", Task.SEGMENTS: "accepted", Task.LESION: "added"}
    for task, expected_outcome in expected_outcomes.items():
        queue_item = app.list_waiting_items(task)[0]
        reader.open_task(app.get_project_id(task), queue_item.ls_task_id)
        if task is Task.LESION:
            reader.page.locator("input[name=lesion]").check()
        elif task is Task.VESSELS:
            reader.paint_stroke((20, 490), (60, 490), frame_size=512)
        else:
            reader.wait_for_caption(re.compile(r"[a-z]{3,}.* \(\d+[a-c]?\)"))
        reader.submit("Enter")
        [annotation] = wait_until(lambda queue_item=queue_item: app.list_annotations(queue_item))
        assert annotation.regions
        assert set(annotation.outcomes.values()) == {expected_outcome}
    reader.page.context.close()
