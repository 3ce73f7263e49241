"""The dashboard in a browser, without Label Studio."""

import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from annotator.imaging.records import Split
from annotator.reports import round_progress
from annotator.reports.audit import run_audit
from annotator.server.dashboard import pagination, routes
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.models import get_served_model
from annotator.store.tables import Outcome, ProjectLink, QueueItem, Round, ServedPrediction
from annotator.training.rounds import RoundRequest, run_round
from annotator.workspace import WorkspaceContext
from learners.curves import CurvePoint, append_curve_point
from learners.metrics.gate import Estimate, PromotionDecision
from learners.regions import Measurement
from learners.registry import LEARNERS, LearnerSpec
from learners.tasks import Task
from tests.e2e.dashboard import serve_dashboard
from tests.support.factories import (
    StubLearner,
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

WAIT_TIMEOUT_S = 120


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setitem(
        LEARNERS, "stub", LearnerSpec("tests.support.factories:StubLearner", (Task.STENOSIS,))
    )
    return WorkspaceContext(tmp_path / "workspace", gate_frames=3)


@pytest.fixture
def service(workspace):
    return WorkspaceService(workspace)


@pytest.fixture
def page(service, browser):
    with serve_dashboard(browser, service) as dashboard:
        yield dashboard


@pytest.fixture
def labelled_frames(workspace):
    return [
        add_labelled_frame(workspace, draw_texture(seed), split, (make_lesion(10),))
        for seed, split in enumerate([Split.TRAIN] + [Split.VALIDATION] * 3)
    ]


@pytest.fixture
def two_promotions(workspace, labelled_frames):
    for left in ("14", "10"):
        run_round(workspace, Task.STENOSIS, RoundRequest("stub", options={"weights": left}))


class SteppedRound:
    """Replaces the scheduler's subprocess by a thread that runs a real round, step by step."""

    def __init__(self, workspace, monkeypatch):
        self.may_begin, self.may_finish = threading.Event(), threading.Event()
        self.process = SimpleNamespace(returncode=0)
        self.thread = threading.Thread(target=self._run_round, args=(workspace,), daemon=True)
        original_fit = StubLearner.fit

        def fit_and_wait(learner, examples, task, start, run):
            for step, loss in enumerate((0.9, 0.6, 0.45), 1):
                append_curve_point(run.folder, CurvePoint(100 * step, loss, 0.001))
                run.progress("student", 0.25 * step)
            self.may_finish.wait(WAIT_TIMEOUT_S)
            original_fit(learner, examples, task, start, run)

        monkeypatch.setattr(StubLearner, "fit", fit_and_wait)
        monkeypatch.setattr(round_progress, "PUBLISH_INTERVAL_S", 0)
        monkeypatch.setattr("annotator.training.scheduler.SupervisedProcess", self._start_thread)

    @property
    def is_alive(self):
        return self.thread.is_alive()

    def _start_thread(self, command, log_path):
        self.thread.start()
        return self

    def _run_round(self, workspace):
        self.may_begin.wait(WAIT_TIMEOUT_S)
        run_round(workspace, Task.STENOSIS, RoundRequest("stub"))


def get_served_name(workspace):
    with workspace.sessions() as session:
        return get_served_model(session, Task.STENOSIS).name


def click_and_load(page, locator):
    with page.expect_navigation():
        locator.click()


def follow_link(page, name):
    click_and_load(page, page.get_by_role("link", name=name, exact=True).first)


def list_rows(page, section_id):
    rows = page.locator(f"#{section_id} tr:has(td)").all()
    return [[cell.strip() for cell in row.locator("td").all_inner_texts()] for row in rows]


def list_frame_names(page):
    return page.locator("figcaption > b").all_inner_texts()


def filter_frames(page, patient="", split="", reader="", outcome=""):
    page.get_by_label("Patient").fill(patient)
    for label, value in {"Split": split, "Reader": reader, "Outcome": outcome}.items():
        page.get_by_label(label, exact=True).select_option(value)
    click_and_load(page, page.get_by_role("button", name="Filter"))
    return list_frame_names(page)


def annotate_with_prediction(workspace, frame, outcome, reader):
    """Store a prediction at x = 30, and an annotation with `outcome` that was made from it."""
    prediction = ServedPrediction(
        task=Task.STENOSIS,
        frame_id=frame.id,
        model_name="stenosis-starter",
        regions={"r0": make_lesion(30, score=0.9)},
    )
    with workspace.sessions.begin() as session:
        session.add(prediction)
    lesion = make_lesion(10, measurement=Measurement(2.8, 10, 9), segment="2")
    fields = {"reader": reader, "prediction_id": prediction.id, "outcomes": {"r0": outcome}}
    annotate_frame(workspace, frame, lesion, **fields)


def add_unread_frame(workspace, seed, split, patient=None):
    """Add the frame named `seed`. It has a label for another task, so that `split` applies."""
    fields = {"name": f"{seed}.png", "patient": patient, "labels": {Task.VESSELS: ()}}
    return add_labelled_frame(workspace, draw_texture(seed), split, **fields)


def test_dashboard_of_a_new_workspace_reports_what_is_missing(page):
    assert "0 of 0" in page.inner_text(".tiles")
    assert "after 3 more validation frames" in page.inner_text("body")
    assert page.get_by_role("button", name="Roll back").is_disabled()


def test_dashboard_opens_on_the_task_with_data_and_hides_unused_ones(workspace, page):
    [frame] = add_stills(workspace, [draw_texture(0)])
    annotate_frame(workspace, frame, task=Task.SEGMENTS)
    with workspace.sessions.begin() as session:
        session.add(ProjectLink(task=Task.STENOSIS, ls_project_id=7, created_at=""))
    page.reload()
    task_links = page.get_by_role("navigation", name="Tasks")
    assert task_links.get_by_role("link").all_inner_texts() == ["stenosis", "segments"]
    assert task_links.locator("[aria-current]").inner_text() == "segments"
    assert "1 of 1" in page.inner_text(".tiles")


@pytest.mark.usefixtures("labelled_frames")
def test_round_is_acknowledged_and_shows_its_progress_and_outcome(service, page, monkeypatch):
    round_ = SteppedRound(service.workspace, monkeypatch)
    start_button = page.get_by_role("button", name="Start a round")
    click_and_load(page, start_button)
    assert "A round is requested" in page.inner_text("#round")
    assert start_button.is_disabled()

    service.scheduler.poll([])
    page.get_by_text("A round is starting").wait_for()
    round_.may_begin.set()
    page.get_by_text("student, 75%").wait_for()
    assert "Round 1 is running: student, 75%; about " in page.inner_text("#round")
    assert page.get_attribute("#round progress", "value") == "0.75"
    points = page.get_attribute("#round polyline", "points").split()
    # In SVG coordinates, a lower loss has a greater y.
    assert [float(point.split(",")[1]) for point in points] == [10, 103.3, 150]
    assert start_button.is_disabled()

    round_.may_finish.set()
    page.locator("#served", has_text="stenosis-1").wait_for()
    scores = "Lesion score 1.000 for stenosis-1, 0.000 for stenosis-starter"
    page.locator("#round", has_text=scores).wait_for()
    assert "training loss 0.45 at step 300" in page.text_content("#round svg")
    page.locator("#round button:enabled").wait_for()


@pytest.mark.usefixtures("two_promotions")
def test_rounds_name_their_own_metric_and_the_chart_omits_that_of_0_3_0(workspace, page):
    assert page.locator("svg circle").count() == 2
    old_decision = PromotionDecision(True, "an old reason", *[Estimate(0.5, 0.4, 0.6)] * 2)
    with workspace.sessions.begin() as session:
        session.execute(update(Round).filter_by(id=1).values(promotion_decision=old_decision))
    page.reload()
    assert page.locator("svg circle").count() == 1
    assert [row[2:6] for row in list_rows(page, "rounds")] == [
        ["Lesion score", "stenosis-2 1.000", "stenosis-1 0.800", "promoted"],
        ["F1", "stenosis-1 0.500", "stenosis-starter 0.500", "promoted"],
    ]


@pytest.mark.usefixtures("two_promotions")
def test_rollback_shows_once_and_its_model_can_be_promoted_again(workspace, page):
    form = page.locator("form", has_text="Roll back")
    url = form.evaluate("form => form.action")
    click_and_load(page, form.get_by_role("button"))
    assert page.request.post(url).ok
    page.reload()
    assert page.inner_text("#served") == get_served_name(workspace) == "stenosis-1"

    click_and_load(page, page.locator("#models tr", has_text="stenosis-2").get_by_role("button"))
    assert page.inner_text("#served") == get_served_name(workspace) == "stenosis-2"
    assert [row[1:] for row in list_rows(page, "deployments")[:2]] == [
        ["stenosis-2", "promoted again by hand"],
        ["stenosis-1", "rolled back from stenosis-2"],
    ]
    assert list_rows(page, "rounds")[0][4] == "stenosis-1 0.800"


@pytest.mark.usefixtures("two_promotions")
def test_rollback_button_ignores_a_click_just_after_page_load(page):
    hit_test_js = """(button, time_ms) => {
        button.replaceWith(button = button.cloneNode(true));
        for (const animation of button.getAnimations()) animation.currentTime = time_ms;
        const box = button.getBoundingClientRect();
        return document.elementFromPoint(box.x + 9, box.y + 9) === button;
    }"""
    hits = [page.locator("#rollback").evaluate(hit_test_js, time_ms) for time_ms in (500, 1500)]
    assert hits == [False, True]


@pytest.mark.usefixtures("two_promotions")
def test_audit_lists_every_finding_and_sends_an_imported_label_to_label_studio(
    workspace, page, monkeypatch
):
    monkeypatch.setattr(routes, "PREVIEW_FINDING_COUNT", 2)
    monkeypatch.setattr(pagination, "PAGE_SIZE", 3)
    for seed in range(100, 104):
        add_labelled_frame(workspace, draw_texture(seed), Split.TRAIN, (make_lesion(40),))
    run_audit(workspace, Task.STENOSIS)
    with workspace.sessions.begin() as session:
        session.add(ProjectLink(task=Task.STENOSIS, ls_project_id=7, created_at=""))
    page.reload()
    follow_link(page, "Show all")
    assert page.locator("figure").count() == 3
    follow_link(page, "Next")
    assert page.locator("figure:has(g.label path):has(g.prediction path)").count() == 1

    click_and_load(page, page.locator("figure a.frame"))
    assert "Label errors: " in page.inner_text("#findings")
    click_and_load(page, page.get_by_role("button", name="Send back for a reading"))
    assert [item.is_from_audit for item in fetch_rows(workspace, select(QueueItem))] == [True]
    with workspace.sessions.begin() as session:
        session.execute(update(QueueItem).values(ls_task_id=42))
    link = page.get_by_role("link", name="Open in Label Studio").get_attribute("href")
    assert link.endswith("/projects/7/data?task=42")


def test_frame_browser_filters_by_patient_split_reader_and_outcome(workspace, page):
    first, second, _ = (
        add_unread_frame(workspace, seed, Split.TRAIN, patient)
        for seed, patient in enumerate(("p-4711", "p-4711", "p-0815"))
    )
    held_out = add_unread_frame(workspace, 3, Split.TEST, "p-1234")
    annotate_frame(workspace, held_out, reader="<b>ann</b>")
    annotate_with_prediction(workspace, first, Outcome.EDITED, "<b>ann</b>")
    annotate_with_prediction(workspace, second, Outcome.ACCEPTED, "bob")
    page.reload()
    follow_link(page, "Frames")
    assert list_frame_names(page) == ["0", "1", "2", "3"]
    assert filter_frames(page, split="test") == filter_frames(page, outcome="negative") == ["3"]
    assert filter_frames(page, reader="<b>ann</b>") == ["0", "3"]
    assert filter_frames(page, reader="bob", outcome="edited") == []
    assert filter_frames(page, patient="p-4711") == ["0", "1"]
    assert "p-4711" not in page.url + page.content()
    assert filter_frames(page, page.input_value("#patient"), outcome="accepted") == ["1"]
    assert filter_frames(page, patient="nobody") == []
    assert "No patient in this workspace has that id" in page.inner_text("body")


def test_frame_page_draws_each_overlay_over_its_pixels(workspace, page):
    frame = add_labelled_frame(workspace, draw_texture(0)[:40], Split.TRAIN, labels={})
    annotate_with_prediction(workspace, frame, Outcome.EDITED, "ann")
    follow_link(page, "Frames")
    click_and_load(page, page.locator("a.frame"))
    assert page.locator("img").evaluate("img => img.decode().then(() => img.naturalHeight)") == 40
    assert "stenosis, mid RCA (predicted), 72% (measured)" in page.inner_text(".detail")
    frame_box = page.locator(".frame").bounding_box()
    for kind, left in {"label": 10, "prediction": 30}.items():
        box = page.locator(f"g.{kind} path").evaluate("path => path.getBoundingClientRect()")
        left_top = [(box[axis] - frame_box[axis]) * 64 / frame_box["width"] for axis in "xy"]
        # The image is 64 x 40, so it is centred 12 pixels below the top of its square.
        assert left_top == pytest.approx([left, 10 + 12], abs=0.3)
    page.get_by_label("A model's suggestion").uncheck()
    assert not page.locator("g.prediction").is_visible()


@pytest.mark.usefixtures("two_promotions")
def test_no_page_shows_a_models_opinion_of_a_held_out_frame(workspace, page):
    frames = {split: add_unread_frame(workspace, 10 + i, split) for i, split in enumerate(Split)}
    for frame in frames.values():
        # As if it had been read before `resplit` held it out.
        annotate_with_prediction(workspace, frame, Outcome.EDITED, "ann")
        annotate_frame(workspace, frame, make_lesion(40), reader="bob", is_adjudication=True)
    assert len(run_audit(workspace, Task.STENOSIS).label_errors) == 3
    page.reload()
    assert [text.split(":")[0] for text in page.locator("figcaption").all_inner_texts()] == ["10"]
    follow_link(page, "Frames")
    assert page.locator("g.prediction").count() == 1
    assert filter_frames(page, outcome="edited") == ["10"]

    model_texts = ('<g class="prediction', "edited", "(measured)", "RCA", "Label errors", "requeue")
    for split, frame in frames.items():
        page.goto(page.url.partition("/frames")[0] + f"/frames/{frame.key}")
        assert {text in page.content() for text in model_texts} == {split is Split.TRAIN}
