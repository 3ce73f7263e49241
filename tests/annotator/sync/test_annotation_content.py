from dataclasses import replace

import pytest
from sqlalchemy import select

from annotator.imaging.records import Split
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.annotations import IS_ACTIVE, record_annotation
from annotator.store.queries.misrouted_annotations import withdraw_misrouted_annotations
from annotator.store.tables import Annotation, Consensus, ProjectLink, ServedPrediction, get_utc_now
from annotator.sync.annotation_content import fill_if_changed
from annotator.sync.predictions import serve_adjudication_prediction
from backend.label_config.controls import LabelControl
from backend.label_config.rendering import render_label_config
from backend.messages import LsAnnotation, PredictionPayload
from learners.regions import Author, Grade, Region
from learners.shapes import Box
from learners.tasks import Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

CONTROL = LabelControl.from_config(render_label_config(Task.STENOSIS), Task.STENOSIS)
SIZE_HW = (64, 64)
UNREADABLE = {"from_name": "quality", "type": "choices", "value": {"choices": ["unreadable"]}}


def submit_items(workspace, frame, items, previous=None):
    """Store `items` as an annotation and return it, or None if they equal `previous`."""
    ls_annotation = LsAnnotation(1, "simulated", items, False, 0, get_utc_now(), get_utc_now())
    annotation = Annotation(
        task=Task.STENOSIS, frame_id=frame.id, source="test", reader="simulated"
    )
    with workspace.sessions.begin() as session:
        if not fill_if_changed(workspace, session, CONTROL, annotation, ls_annotation, previous):
            return None
        record_annotation(session, annotation)
    return annotation


@pytest.mark.parametrize(("left", "expected_segment"), [(10, "6"), (13, "6"), (40, None)])
def test_fill_if_changed_keeps_a_predicted_segment_only_at_its_site(
    workspace, left, expected_segment
):
    [frame] = add_stills(workspace, [draw_texture(0)])
    with workspace.sessions.begin() as session:
        served = {"a": make_lesion(10, score=0.9, segment="6")}
        session.add(ServedPrediction(task=Task.STENOSIS, frame_id=frame.id, regions=served))
    annotation = submit_items(
        workspace,
        frame,
        CONTROL.serialize_annotation(PredictionPayload({"a": make_lesion(left)}, SIZE_HW)),
    )
    region = annotation.regions["a"]
    assert (region.segment, region.segment_author) == (expected_segment, Author.MODEL)
    assert (region.score, region.grade) == (None, None)


def test_fill_if_changed_withholds_a_frame_until_an_unknown_mark_is_removed(workspace):
    [frame] = add_stills(workspace, [draw_texture(0)])
    withheld = submit_items(workspace, frame, [UNREADABLE])
    assert fetch_rows(workspace, select(Consensus.annotation_id)) == [None]
    assert submit_items(workspace, frame, [UNREADABLE], withheld) is None
    corrected = submit_items(workspace, frame, [], withheld)
    assert fetch_rows(workspace, select(Consensus.annotation_id)) == [corrected.id]


def test_fill_if_changed_stores_a_box_on_a_blinded_frame_as_drawn(workspace):
    frame = add_labelled_frame(workspace, draw_texture(0), Split.VALIDATION)
    prediction = WorkspaceService(workspace).predict_outline(
        frame.key, [(0, (0.1, 0.1)), (0, Box(0.25, 0.25, 0.5, 0.75))]
    )
    expected = Box(16, 16, 32, 48)
    assert list(prediction.regions.values()) == [Region("stenosis", expected)]
    annotation = submit_items(workspace, frame, CONTROL.serialize_annotation(prediction))
    assert [region.shape for region in annotation.regions.values()] == [expected]


def test_adjudication_prediction_names_the_readers_of_each_region(workspace):
    [frame] = add_stills(workspace, [draw_texture(0)])
    annotate_frame(workspace, frame, make_lesion(), reader="first")
    annotate_frame(
        workspace, frame, make_lesion(40, 40), make_lesion(grade=Grade.P20_50), reader="second"
    )
    items = CONTROL.serialize_annotation(
        serve_adjudication_prediction(workspace, Task.STENOSIS, frame)
    )
    assert [item["meta"]["text"][0].split(" · ")[0] for item in items] == [
        "marked by first, second (20-49%)",
        "marked by second",
    ]


def test_withdraw_misrouted_annotations_reinstates_the_projects_own_task(workspace):
    [frame] = add_stills(workspace, [draw_texture(0)])
    vessel = replace(make_lesion(), label="vessel")
    original = annotate_frame(workspace, frame, vessel, task=Task.VESSELS, source="2.5/7/1")
    annotate_frame(workspace, frame, task=Task.STENOSIS, source="2.5/7/1")
    with workspace.sessions.begin() as session:
        session.add(ProjectLink(task=Task.VESSELS, ls_project_id=2, created_at="5"))
        assert [withdraw_misrouted_annotations(session) for _ in range(2)] == [1, 0]
    assert fetch_rows(workspace, select(Annotation.id).where(IS_ACTIVE)) == [original.id]
    assert fetch_rows(workspace, select(Consensus.task)) == [Task.VESSELS]
