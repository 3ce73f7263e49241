from annotator.imaging.records import Split
from annotator.store.queries.frame_browser import (
    FrameFilter,
    LabelState,
    count_matching_frames,
    get_consensus_by_frame,
    list_matching_frames,
)
from annotator.store.tables import Outcome, ServedPrediction
from learners.tasks import Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    make_lesion,
)


def list_matching_ids(workspace, **conditions):
    with workspace.sessions() as session:
        frames = list_matching_frames(session, Task.STENOSIS, FrameFilter(**conditions), 0, 99)
        frame_count = count_matching_frames(session, Task.STENOSIS, FrameFilter(**conditions))
    assert frame_count == len(frames)
    return [frame.id for frame in frames]


def test_label_state_filter_agrees_with_from_consensus(store):
    frames = add_stills(store, map(draw_texture, range(5)))
    positive, negative, disputed, withheld, unread = frames
    annotate_frame(store, positive, make_lesion())
    annotate_frame(store, negative)
    annotate_frame(store, disputed, make_lesion(), reader="a")
    annotate_frame(store, disputed, reader="b")
    annotate_frame(store, withheld, withheld_reasons=["unusable"])
    annotate_frame(store, unread, task=Task.VESSELS)
    with store.sessions() as session:
        rows = get_consensus_by_frame(session, Task.STENOSIS, [frame.id for frame in frames])
    for state, frame in zip(LabelState, frames, strict=True):
        assert list_matching_ids(store, outcome=state) == [frame.id]
        assert LabelState.from_consensus(rows.get(frame.id)) is state


def test_region_outcome_filter_matches_values_of_one_readers_annotation(store):
    frame = add_labelled_frame(store, draw_texture(0), Split.TRAIN, patient="a")
    with store.sessions.begin() as session:
        session.add(served := ServedPrediction(task=Task.STENOSIS, frame_id=frame.id, regions={}))
    outcomes = {'x": "deleted': Outcome.ACCEPTED, "edited": Outcome.ADDED}
    annotate_frame(store, frame, reader="a", prediction_id=served.id, outcomes=outcomes)
    matching_outcomes = [each for each in Outcome if list_matching_ids(store, outcome=each)]
    assert matching_outcomes == [Outcome.ACCEPTED, Outcome.ADDED]
    assert list_matching_ids(store, outcome=Outcome.ADDED, reader="imported") == []
    assert list_matching_ids(store, patient=frame.series.patient_id[:10]) == [frame.id]
    assert list_matching_ids(store, patient="%") == []
