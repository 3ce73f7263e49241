import json

import numpy as np
from sqlalchemy import update

from annotator.imaging.records import Split
from annotator.reports.audit import get_audit_directory, run_audit
from annotator.reports.readers import build_reader_reports
from annotator.store.queries.models import deploy_model
from annotator.store.tables import Frame, Model
from annotator.training.rounds import RoundRequest, run_round
from learners.regions import Grade, Region
from learners.shapes import Polygon
from learners.tasks import STENOSIS, Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    get_phantom,
    make_lesion,
)


def test_run_audit_finds_a_misplaced_lesion_a_broken_outline_and_a_leak(workspace):
    def add_frame(image, regions, split=Split.TRAIN):
        return add_labelled_frame(
            workspace, image, split, tuple(Region(STENOSIS, r.shape) for r in regions)
        ).id

    frame_ids = [
        add_frame(get_phantom(seed).image, get_phantom(seed).stenoses) for seed in range(5)
    ]
    misplaced_id = add_frame(get_phantom(5).image, [make_lesion(460, 20, 40)])
    leaking_id = add_frame(get_phantom(0).image // 2, get_phantom(0).stenoses, Split.VALIDATION)
    self_intersecting_id = add_frame(
        draw_texture(1),
        [Region(STENOSIS, Polygon.from_points(np.array([0, 0, 30, 30, 30, 0, 0, 30])))],
    )
    audit = run_audit(workspace, Task.STENOSIS)
    assert {finding.frame_ids[0] for finding in audit.label_errors[:2]} == {
        misplaced_id,
        self_intersecting_id,
    }
    assert [(f.frame_ids, f.reason) for f in audit.broken_outlines] == [
        ([self_intersecting_id], "an outline crosses itself")
    ]
    assert [finding.frame_ids for finding in audit.leaks] == [[frame_ids[0], leaking_id]]
    assert (get_audit_directory(workspace, Task.STENOSIS) / audit.leaks[0].picture).is_file()


def test_run_audit_lists_no_near_duplicates_within_a_sequence(workspace):
    add_stills(workspace, [draw_texture(0), draw_texture(0) // 2])
    add_labelled_frame(workspace, draw_texture(1), Split.TRAIN)
    assert len(run_audit(workspace, Task.STENOSIS).near_duplicates) == 1
    with workspace.sessions.begin() as session:
        session.execute(update(Frame).values(sequence_id="run"))
    assert not run_audit(workspace, Task.STENOSIS).near_duplicates


def test_run_audit_checks_an_annotation_with_a_model_that_did_not_train_on_it(
    workspace, stub_learner
):
    add_labelled_frame(workspace, draw_texture(1), Split.TRAIN, (make_lesion(40),))
    run_round(workspace, Task.STENOSIS, RoundRequest("stub_learner"))
    with workspace.sessions.begin() as session:
        deploy_model(session, session.get_one(Model, "stenosis-1"), "")
    unseen_frame = add_labelled_frame(workspace, draw_texture(2), Split.TRAIN, (make_lesion(40),))
    audit = run_audit(workspace, Task.STENOSIS)
    assert (audit.unchecked, [finding.frame_ids for finding in audit.label_errors]) == (
        1,
        [[unseen_frame.id]],
    )


def test_build_reader_reports_gives_each_readers_time_and_agreement(store):
    first_frame, second_frame = add_stills(store, [draw_texture(1), draw_texture(2)])
    annotate_frame(
        store, first_frame, make_lesion(10, grade=Grade.P50_70), reader="a", duration_s=10
    )
    annotate_frame(
        store, first_frame, make_lesion(15, grade=Grade.P50_70), reader="b", duration_s=4
    )
    annotate_frame(
        store,
        second_frame,
        make_lesion(10, grade=Grade.P99),
        make_lesion(40),
        reader="a",
        duration_s=20,
    )
    annotate_frame(store, second_frame, make_lesion(10, grade=Grade.P99), reader="b", duration_s=6)
    with store.sessions() as session:
        report_a, report_b = sorted(
            build_reader_reports(session, Task.STENOSIS), key=lambda report: report.reader
        )
    assert (report_a.readings, report_a.seconds_unaided, report_b.seconds_unaided) == (2, 15, 5)
    assert report_a.agreement == report_b.agreement
    assert (report_a.agreement.dice, report_a.agreement.lesion_f1, report_a.agreement.kappa) == (
        0.708,
        0.8,
        1,
    )


def test_audit_command_defaults_to_the_task_that_has_readings(run, workspace):
    [frame] = add_stills(workspace, [draw_texture(1)])
    annotate_frame(workspace, frame, task=Task.LESION)
    report = json.loads(run("audit", "--json")[1])
    assert (report["task"], report["frames_read"]) == ("lesion", 1)
