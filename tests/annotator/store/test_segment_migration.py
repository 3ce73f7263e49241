"""The revision that removes predicted segments from outlines that version 0.3.0 let move."""

import importlib
from dataclasses import replace

from sqlalchemy import select

from annotator.store.tables import Annotation, ServedPrediction
from learners.tasks import Task
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)

MIGRATION = importlib.import_module("migrations.versions.0005_label_meanings")


def test_migration_removes_the_segment_of_a_moved_region_and_its_adjudication(store):
    [frame] = add_stills(store, [draw_texture(0)])
    predicted, nudged, moved = (make_lesion(left, segment="6") for left in (10, 12, 40))
    for served, submitted in ((predicted, nudged), (predicted, moved), (moved, moved)):
        with store.sessions.begin() as session:
            prediction = ServedPrediction(
                task=Task.STENOSIS, frame_id=frame.id, regions={"r0": served}
            )
            session.add(prediction)
        annotate_frame(store, frame, submitted, prediction_id=prediction.id)
    with store.engine.begin() as connection:
        MIGRATION._remove_displaced_segments(connection)
    without_segment = replace(moved, segment=None)
    assert fetch_rows(store, select(Annotation.regions).order_by(Annotation.id)) == [
        {"r0": region} for region in (nudged, without_segment, without_segment)
    ]
