from sqlalchemy import select, update

from annotator.active_learning import queue
from annotator.imaging.records import Split
from annotator.store.queries.queue_items import list_waiting_items
from annotator.store.tables import AcquisitionScore, QueueItem, QueueItemState, ServedPrediction
from annotator.sync.predictions import serve_adjudication_prediction, serve_model_predictions
from learners.tasks import Task
from tests.support.factories import (
    add_labelled_frame,
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    get_phantom,
    make_lesion,
)


def list_queue(workspace):
    with workspace.sessions() as session:
        return list_waiting_items(session, Task.STENOSIS)


def test_refill_queue_interleaves_validation_frames_and_scores_only_a_sample(store):
    add_stills(store, map(draw_texture, range(120)))
    store.settings.queue_size = 10
    queue.refill_queue(store, Task.STENOSIS)
    initial_items = list_queue(store)
    assert [item.frame.split for item in initial_items] == (
        [Split.TRAIN] * 4 + [Split.VALIDATION]
    ) * 2
    assert len(fetch_rows(store, select(AcquisitionScore))) == 50
    with store.sessions.begin() as session:
        session.execute(
            update(QueueItem).where(QueueItem.rank <= 3).values(state=QueueItemState.SKIPPED)
        )
    queue.refill_queue(store, Task.STENOSIS)
    assert len({item.frame_id for item in initial_items + list_queue(store)}) == 13


def test_refill_queue_ranks_a_frame_without_an_artery_last(workspace, monkeypatch):
    monkeypatch.setattr("annotator.store.queries.splits.VALIDATION_FRACTION", 0)
    blank, *_ = add_stills(
        workspace,
        [draw_texture(0, 512) // 64 + 120, *(get_phantom(seed).image for seed in range(4))],
    )
    queue.refill_queue(workspace, Task.STENOSIS)
    assert list_queue(workspace)[-1].frame_id == blank.id


def test_refill_queue_starts_a_new_queue_with_frames_that_have_predictions(workspace, monkeypatch):
    monkeypatch.setattr("annotator.store.queries.splits.VALIDATION_FRACTION", 0)
    monkeypatch.setattr(workspace.settings, "strategy", "random")
    seeds = range(queue.INITIAL_FRAME_COUNT // 2)
    add_stills(workspace, [*map(draw_texture, seeds), *(get_phantom(seed).image for seed in seeds)])
    queue.refill_queue(workspace, Task.STENOSIS)
    payloads = serve_model_predictions(
        workspace, Task.STENOSIS, [item.frame for item in list_queue(workspace)]
    )
    is_empty = [not payload.regions for payload in payloads]
    assert is_empty == sorted(is_empty) != is_empty[::-1]


def test_serve_model_predictions_blinds_held_out_frames_and_is_idempotent(workspace):
    frames = [
        add_labelled_frame(workspace, get_phantom(seed).image, split)
        for seed, split in enumerate([Split.TRAIN] * 3 + [Split.VALIDATION, Split.TEST] * 2)
    ]
    first, second = (serve_model_predictions(workspace, Task.STENOSIS, frames) for _ in range(2))
    assert first == second
    assert any(payload.regions for payload in first[:3])
    assert not any(payload.regions for payload in first[3:])
    assert len(fetch_rows(workspace, select(ServedPrediction))) == 3


def test_requeue_disputes_queues_one_adjudication_with_both_readers_lesions(store):
    [frame] = add_stills(store, [draw_texture(0)])
    annotate_frame(store, frame, make_lesion(5), reader="first")
    annotate_frame(store, frame, make_lesion(6), make_lesion(40), reader="second")
    for _ in range(2):
        with store.sessions.begin() as session:
            queue.requeue_disputes(session, Task.STENOSIS)
    assert [(item.rank, item.is_adjudication) for item in list_queue(store)] == [(0, True)]
    payload = serve_adjudication_prediction(store, Task.STENOSIS, frame)
    assert list(payload.regions.values()) == [make_lesion(5), make_lesion(40)]
