"""The whole loop: annotate, sync, train, promote and predict. The tests run in any order."""

import json
import shutil

import numpy as np
import pytest
import shapely
from sqlalchemy import select

from annotator.exporting.models import add_model
from annotator.imaging.records import Split
from annotator.store.queries.models import deploy_model, get_model
from annotator.store.tables import Annotation, QueueItemState, Round, ServedPrediction
from backend.results.serializer import serialize_regions
from learners.angiography.unet.settings import UNetSettings
from learners.registry import STARTER
from learners.tasks import Task
from tests.e2e.dashboard import open_dashboard
from tests.e2e.reader import BrowserReader
from tests.support.app_process import QUIET_SETTINGS, AppProcess, build_true_result, wait_until
from tests.support.factories import add_phantoms, make_lesion
from tests.support.label_studio_database import copy_empty_database


@pytest.fixture(scope="module")
def shared_app(demo_copy):
    return demo_copy()


@pytest.fixture
def app(shared_app):
    """A running app that serves the starter. Tests may annotate its frames, and stop it."""
    is_running = shared_app.process and shared_app.process.poll() is None
    return shared_app if is_running else shared_app.start()


@pytest.fixture
def weak_model_app(demo, tmp_path):
    """An app whose served model has its stenosis head switched off, until a round trains it.

    It scores 0, so a promotion depends neither on the starter's quality nor on the machine's speed.
    """
    settings = {"round_steps": 5, "gate_frames": 15, "pseudo_labels": True}
    app = AppProcess(tmp_path / "workspace", **QUIET_SETTINGS, **settings)
    copy_empty_database(demo, app.workspace)
    add_phantoms(app.workspace, [Split.VALIDATION] * 20 + [Split.TRAIN] * 26)
    directory = shutil.copytree(STARTER, tmp_path / "weak")
    other_tasks = {"tasks": (Task.VESSELS, Task.SEGMENTS)}
    UNetSettings.read(directory).model_copy(update=other_tasks).write(directory)
    name = add_model(app.workspace, directory, Task.STENOSIS)
    with app.workspace.sessions.begin() as session:
        deploy_model(session, get_model(session, name), "for a test")
    yield app.start()
    app.stop()


def find_served_prediction(app, queue_item):
    query = select(ServedPrediction).filter_by(frame_id=queue_item.frame_id, is_prompted=False)
    return next(iter(app.query_rows(query.order_by(ServedPrediction.id.desc()))), None)


def compute_inscribed_radius(region):
    """Return the line from the center of the largest inscribed circle to the nearest edge.

    A drag that starts at that center catches no edge or vertex.
    """
    return shapely.maximum_inscribed_circle(region.shape.geometry())


def test_submit_stores_exactly_what_the_reader_did(app, reader):
    candidates = [
        (item, prediction.regions)
        for item in app.list_waiting_items()[3:]
        if (prediction := find_served_prediction(app, item)) and len(prediction.regions) == 2
    ]
    queue_item, _ = max(
        candidates, key=lambda pair: compute_inscribed_radius(next(iter(pair[1].values()))).length
    )
    predicted_regions = find_served_prediction(app, queue_item).regions
    (moved_id, original_region), (deleted_id, _) = predicted_regions.items()
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    assert reader.list_region_ids() == [moved_id, deleted_id]
    reader.select_region(deleted_id)
    reader.page.keyboard.press("Backspace")
    reader.select_region(moved_id)
    center_xy = np.array(compute_inscribed_radius(original_region).coords[0])
    reader.drag(center_xy, center_xy + np.array([20, 10]))
    corners = [(430, 20), (490, 20), (490, 70), (430, 70)]
    reader.draw_polygon(corners)
    reader.submit()

    [annotation] = wait_until(lambda: app.list_annotations(queue_item))
    [added_id] = annotation.regions.keys() - {moved_id}
    assert annotation.outcomes == {moved_id: "edited", deleted_id: "deleted", added_id: "added"}
    shift = np.subtract(
        annotation.regions[moved_id].shape.points_xy, original_region.shape.points_xy
    )
    assert np.abs(shift - (20, 10)).max() < 2
    assert np.abs(np.subtract(annotation.regions[added_id].shape.points_xy, corners)).max() < 2
    assert annotation.regions[moved_id].measurement != original_region.measurement
    assert (annotation.reader, annotation.duration_s > 1) == (app.workspace.secrets.email, True)


def test_label_stream_follows_the_queue_and_stores_no_skip(app, reader):
    first, second, *_ = app.list_waiting_items()
    assert reader.open_queue(app.get_project_id()) == first.ls_task_id
    assert reader.list_region_ids() == list(find_served_prediction(app, first).regions)
    assert "Chosen because" in reader.page.inner_text("body")
    reader.skip()
    assert reader.wait_for_frame(previous_task_id=first.ls_task_id) == second.ls_task_id
    reader.submit()
    [annotation] = wait_until(lambda: app.list_annotations(second))
    predicted_regions = find_served_prediction(app, second).regions
    assert annotation.outcomes == dict.fromkeys(predicted_regions, "accepted")
    assert app.list_annotations(first) == []
    assert app.get_queue_item(first.ls_task_id).state == QueueItemState.SKIPPED
    assert all(
        url.startswith((app.label_studio_url, "blob:", "data:")) for url in reader.requested_urls
    )


def test_validation_frame_is_blinded(app, reader):
    queue_item = next(
        item for item in app.list_waiting_items() if item.frame.split is Split.VALIDATION
    )
    reader.open_task(app.get_project_id(), queue_item.ls_task_id)
    assert reader.list_region_ids() == []
    assert "Read this one unaided" in reader.page.inner_text("body")


def submit_true_annotations(app, training_count):
    """Submit the true lesions of every validation frame, and of `training_count` others."""
    waiting_items = app.list_waiting_items()
    training_items = [item for item in waiting_items if item.frame.split is Split.TRAIN]
    remaining_items = training_items[training_count:]
    submitted_items = [item for item in waiting_items if item not in remaining_items]
    for item in submitted_items:
        app.submit(item, build_true_result(item.frame, find_served_prediction(app, item)))
    wait_until(lambda: len(app.query_rows(select(Annotation))) == len(submitted_items), 300)


def wait_for_model_version(app, prefix):
    wait_until(
        lambda: app.sdk.projects.get(app.get_project_id()).model_version.startswith(prefix), 300
    )


def test_promoted_model_predicts_the_next_frame_until_rolled_back(weak_model_app, browser):
    app, secrets = weak_model_app, weak_model_app.workspace.secrets
    submit_true_annotations(app, training_count=20)
    app.sdk.ml.train(app.sdk.ml.list(project=app.get_project_id())[0].id)
    wait_until(lambda: app.query_rows(select(Round)), 300)
    assert app.backend.get("/health").json() == {"status": "UP"}
    finished_query = select(Round).where(Round.finished_at.is_not(None))
    [round_] = wait_until(lambda: app.query_rows(finished_query), 900)
    assert round_.state == "promoted", round_.promotion_decision.reason
    assert round_.promotion_decision.candidate.low > round_.promotion_decision.served.high == 0

    wait_for_model_version(app, "stenosis-1")
    reader = BrowserReader(browser, app.label_studio_url)
    reader.start_session(secrets.email, secrets.password)
    queue_item = app.get_queue_item(reader.open_queue(app.get_project_id()))
    prediction = find_served_prediction(app, queue_item)
    assert prediction.model_name == "stenosis-1"
    assert list(prediction.regions) == reader.list_region_ids()
    reader.page.context.close()

    with open_dashboard(browser, app.backend_url, secrets.password) as dashboard:
        assert dashboard.inner_text("#served") == "stenosis-1"
        dashboard.get_by_role("button", name="Roll back").click()
        wait_for_model_version(app, round_.parent)
        dashboard.get_by_role("button", name="Start a round").click()
        wait_until(lambda: len(app.query_rows(select(Round))) == 2, 300)


def test_audit_requeues_a_wrong_annotation_and_the_dashboard_links_to_it(app, browser):
    predicted_items = (
        queue_item
        for queue_item in app.list_waiting_items()[::-1]
        if (prediction := find_served_prediction(app, queue_item)) and prediction.regions
    )
    mislabelled_item = next(predicted_items)
    app.submit(
        mislabelled_item, serialize_regions({"wrong": make_lesion(440, 440, 50)}, (512, 512))
    )
    wait_until(lambda: app.list_annotations(mislabelled_item))
    audit = json.loads(app.run_command("audit", "--json", "--send-back", 9).stdout)
    assert [mislabelled_item.frame.name] in [finding["frames"] for finding in audit["label_errors"]]
    [requeued_item] = wait_until(
        lambda: [
            item for item in app.list_waiting_items() if item.frame_id == mislabelled_item.frame_id
        ]
    )
    assert requeued_item.is_adjudication

    with open_dashboard(browser, app.backend_url, app.workspace.secrets.password) as page:
        figure = page.locator("figure", has_text=f"{mislabelled_item.frame.name}:").first
        link = figure.get_by_role("link", name="Open in Label Studio").get_attribute("href")
    assert link.endswith(f"?task={requeued_item.ls_task_id}")
    for item in app.list_waiting_items():
        if item.is_adjudication:
            app.submit(item, build_true_result(item.frame))
    wait_until(lambda: not any(item.is_adjudication for item in app.list_waiting_items()))


def test_up_rejects_a_second_instance_and_stops_cleanly_on_sigint(app):
    second_up = app.run_command("up")
    assert (second_up.returncode, second_up.stderr.count("\n")) == (1, 1)
    assert "already in use" in second_up.stderr
    port_conflict = app.run_command(
        "up",
        "--workspace",
        app.log_path.with_name("other"),
        "--backend-port",
        app.workspace.settings.port,
    )
    assert port_conflict.stderr.endswith("is busy; choose another with --backend-port\n")
    item = next(item for item in app.list_waiting_items() if item.frame.split is Split.TRAIN)
    app.submit(item, build_true_result(item.frame))
    wait_until(lambda: app.list_annotations(item))
    app.sdk.ml.train(app.sdk.ml.list(project=app.get_project_id())[0].id)
    wait_until(lambda: app.query_rows(select(Round)), 300)
    assert len(app.list_subprocesses()) >= 2
    assert app.stop() == 0
    log_paths = [app.log_path, *(app.workspace.directory / "logs").iterdir()]
    logs = "".join(path.read_text() for path in log_paths)
    secrets = app.workspace.secrets
    assert not [
        secret for secret in (secrets.password, secrets.token, secrets.backend) if secret in logs
    ]
