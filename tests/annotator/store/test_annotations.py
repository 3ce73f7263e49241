import pytest
from sqlalchemy import select

from annotator.store.outcomes import classify_outcomes
from annotator.store.queries.annotations import list_labelled_frames, withdraw_annotation
from annotator.store.tables import Annotation
from learners.regions import Grade, Measurement, Region
from learners.shapes import Box, Mask
from learners.tasks import Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)


@pytest.fixture
def frame(store):
    return add_stills(store, [draw_texture(0)])[0]


def list_consensus_regions(store):
    with store.sessions() as session:
        return [regions for _, regions in list_labelled_frames(session, Task.STENOSIS)]


def test_record_annotation_round_trips_every_shape_type(store, frame):
    regions = (
        make_lesion(grade=Grade.P70_90, measurement=Measurement(2, 8, 30), segment="9a"),
        Region("stenosis", Box(1, 2, 3.5, 4)),
        Region("stenosis", Mask.from_array(draw_texture(1) > 150)),
    )
    annotate_frame(store, frame, *regions, reader="'); DROP TABLE readings; --")
    assert list_consensus_regions(store) == [regions]


def test_record_annotation_adds_a_revision_and_keeps_the_previous_one(store, frame):
    annotate_frame(store, frame, make_lesion(10), source="one")
    annotate_frame(store, frame, make_lesion(30), source="one")
    stored = fetch_rows(store, select(Annotation).order_by(Annotation.id))
    assert [(row.revision, row.is_current, row.regions["r0"]) for row in stored] == [
        (1, False, make_lesion(10)),
        (2, True, make_lesion(30)),
    ]
    assert list_consensus_regions(store) == [(make_lesion(30),)]


def test_consensus_includes_an_empty_annotation_but_not_a_withdrawn_one(store, frame):
    annotation = annotate_frame(store, frame)
    assert list_consensus_regions(store) == [()]
    with store.sessions.begin() as session:
        withdraw_annotation(session, annotation)
    assert list_consensus_regions(store) == []
    assert len(fetch_rows(store, select(Annotation))) == 2


def test_consensus_excludes_a_disputed_frame_until_it_is_adjudicated(store, frame):
    annotate_frame(store, frame, make_lesion(10), reader="first")
    annotate_frame(store, frame, make_lesion(12), reader="second")
    assert list_consensus_regions(store) == [(make_lesion(10),)]
    annotate_frame(store, frame, make_lesion(40), reader="third")
    assert list_consensus_regions(store) == []
    annotate_frame(store, frame, make_lesion(41), reader="first", is_adjudication=True)
    assert list_consensus_regions(store) == [(make_lesion(41),)]


def test_classify_outcomes_compares_each_region_with_the_served_one():
    served = {name: make_lesion(score=0.7) for name in ("unchanged", "moved", "graded", "removed")}
    annotated = {
        "unchanged": make_lesion(10.001),
        "moved": make_lesion(11),
        "graded": make_lesion(grade=Grade.P99),
        "new": make_lesion(),
    }
    assert classify_outcomes(served, annotated) == {
        "unchanged": "accepted",
        "moved": "edited",
        "graded": "edited",
        "removed": "deleted",
        "new": "added",
    }
