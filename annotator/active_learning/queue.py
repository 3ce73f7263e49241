"""The annotation queue: which frames are annotated next, and in which order."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from sqlalchemy.orm import Session

from annotator.active_learning.candidates import (
    build_candidates,
    list_selected_groups,
    sample_candidate_frames,
)
from annotator.imaging.records import Split
from annotator.prediction.suggester import load_suggester
from annotator.store.queries import disputes, queue_items
from annotator.store.queries.acquisition_scores import delete_stale_acquisition_scores
from annotator.store.queries.annotations import list_active_annotations
from annotator.store.queries.models import get_model, get_served_model
from annotator.store.queries.sampling import (
    list_unqueued_key_frames,
    list_unqueued_validation_frames,
)
from annotator.store.tables import DISPUTE_REASON, Frame, Model, QueueItem
from annotator.workspace import WorkspaceContext
from learners.angiography.cine.key_frames import select_key_frames
from learners.curation.selection import (
    STRATEGIES,
    FrameGroups,
    rank_by_typicality,
    rank_randomly,
    select_frames,
)
from learners.tasks import Task

VALIDATION_INTERVAL = 5
"""Every rank that is a multiple of this gets a validation frame."""
REFILL_THRESHOLD = 0.8
"""The fraction of `queue_size` at or below which the queue is refilled."""
CANDIDATES_PER_ITEM = 5
INITIAL_FRAME_COUNT = 16
VALIDATION_REASON = "it checks the model"


class _SelectedFrame(NamedTuple):
    frame: Frame
    reason: str


def refill_queue(workspace: WorkspaceContext, task: Task) -> None:
    """Fill the queue to `queue_size`, if it has shrunk to `REFILL_THRESHOLD` of that.

    Training frames are ranked by the selection strategy. Validation frames are drawn at random.
    """
    queue_size = workspace.settings.queue_size
    with workspace.sessions() as session:
        waiting_count = queue_items.count_unannotated_items(session, task)
        if waiting_count > REFILL_THRESHOLD * queue_size:
            return
        new_count = queue_size - waiting_count
        model = _get_ranking_model(session, task)
        last_rank = queue_items.get_last_rank(session, task)
        offset = random.Random(last_rank).random()
        frames = sampled_frames = sample_candidate_frames(
            session, task, model, CANDIDATES_PER_ITEM * new_count, offset
        )
        selected_groups = list_selected_groups(session, task, frames)
        validation_frames = list_unqueued_validation_frames(session, task, new_count)
        if task.spec.reads_whole_cines:
            frames = _select_one_frame_per_cine(workspace, session, task, frames)
            validation_frames = _select_one_frame_per_cine(
                workspace, session, task, validation_frames
            )
    training = _rank_frames(
        workspace, task, model, frames, new_count, selected_groups, sampled_frames
    )
    if not last_rank and model.task is task:
        training = _move_predicted_frames_first(workspace, model, training)
    validation = (_SelectedFrame(frame, VALIDATION_REASON) for frame in validation_frames)
    ranks = range(last_rank + 1, last_rank + 1 + new_count)
    selected_frames = _order_slices(_interleave_frames(training, validation, ranks))
    with workspace.sessions.begin() as session:
        for rank, (frame, reason) in zip(ranks, selected_frames, strict=False):
            session.add(QueueItem(task=task, frame_id=frame.id, rank=rank, reason=reason))


def rerank_queue(workspace: WorkspaceContext, task: Task) -> None:
    """Rank the waiting training frames with the served model. Other items keep their ranks."""
    with workspace.sessions.begin() as session:
        model = _get_ranking_model(session, task)
        delete_stale_acquisition_scores(session, task, model.name)
        item_by_frame_id = {
            item.frame_id: item
            for item in queue_items.list_unannotated_items(session, task)
            if item.frame.split is Split.TRAIN
        }
    frames = [item.frame for item in item_by_frame_id.values()]
    ranks = sorted(item.rank for item in item_by_frame_id.values())
    ranked_frames = _rank_frames(workspace, task, model, frames, len(frames), [])
    with workspace.sessions.begin() as session:
        for rank, (frame, reason) in zip(ranks, _order_slices(ranked_frames), strict=True):
            queue_items.set_item_rank(session, item_by_frame_id[frame.id].id, rank, reason)


def requeue_frame(session: Session, task: Task, frame_id: int, reason: str, rank: int = 0) -> None:
    """Queue a frame for adjudication unless it already is. Rank 0 is the head of the queue."""
    if not queue_items.has_waiting_adjudication(session, task, frame_id):
        session.add(
            QueueItem(task=task, frame_id=frame_id, rank=rank, reason=reason, is_adjudication=True)
        )


def requeue_disputes(session: Session, task: Task) -> None:
    """Keep one adjudication queued for each dispute. A skipped one goes to the end."""
    disputes.cancel_outdated_adjudications(session, task)
    for frame_id, was_skipped in disputes.list_unqueued_disputes(session, task):
        rank = max(1, queue_items.get_last_rank(session, task)) if was_skipped else 0
        requeue_frame(session, task, frame_id, DISPUTE_REASON, rank)


def needs_second_reader(session: Session, queue_item: QueueItem, fraction: float) -> bool:
    """Return whether an item with one annotation is in the `fraction` that is annotated twice.

    The draw is seeded by the frame, so it never changes. The result is false while there is only
    one reader, who could not give the second annotation.
    """
    draw = random.Random(f"twice {queue_item.frame.key}").random()
    if queue_item.is_adjudication or draw >= fraction:
        return False
    annotations = list_active_annotations(session, queue_item.task, queue_item.frame_id)
    return len(annotations) == 1 and queue_items.has_several_queue_readers(session)


def _interleave_frames(
    training: Iterator[_SelectedFrame], validation: Iterator[_SelectedFrame], ranks: range
) -> Iterator[_SelectedFrame]:
    for rank in ranks:
        sources = (training, validation) if rank % VALIDATION_INTERVAL else (validation, training)
        yield from islice(chain(*sources), 1)


def _order_slices(selected_frames: Iterable[_SelectedFrame]) -> list[_SelectedFrame]:
    """Move each volume's slices to where its first one stands, in order. Others stay."""
    groups: defaultdict[str | int, list[_SelectedFrame]] = defaultdict(list)
    for selected in selected_frames:
        frame = selected.frame
        groups[frame.series_id if frame.is_slice else frame.id].append(selected)
    return [
        selected
        for group in groups.values()
        for selected in sorted(group, key=lambda selected: selected.frame.frame_index)
    ]


def _select_one_frame_per_cine(
    workspace: WorkspaceContext, session: Session, task: Task, frames: Sequence[Frame]
) -> list[Frame]:
    """Replace the frames of each cine by the best filled and sharpest of its key frames."""
    frames_by_source: dict[str | int, Frame] = {}
    for frame in frames:
        if not frame.is_in_cine:
            frames_by_source[frame.id] = frame
        elif frame.series_id not in frames_by_source:
            key_frames = list_unqueued_key_frames(session, task, frame)
            [best_index] = select_key_frames(list(map(workspace.read_frame, key_frames)), 1)
            frames_by_source[frame.series_id] = key_frames[best_index]
    return list(frames_by_source.values())


def _get_ranking_model(session: Session, task: Task) -> Model:
    """Return the served model, or the stenosis starter, whose embeddings suit any task."""
    return get_served_model(session, task) or get_model(session, f"{Task.STENOSIS}-starter")


def _rank_frames(
    workspace: WorkspaceContext,
    task: Task,
    model: Model,
    frames: Sequence[Frame],
    count: int,
    selected_groups: Sequence[FrameGroups],
    other_frames: Sequence[Frame] = (),
) -> Iterator[_SelectedFrame]:
    """Return the best `count` of `frames`, by typicality if `model` gives no uncertainty."""
    candidates = build_candidates(workspace, model, frames, other_frames)
    strategy = STRATEGIES[workspace.settings.strategy]
    has_uncertainty = model.task is task and any(candidate.uncertainty for candidate in candidates)
    if strategy is not rank_randomly and not has_uncertainty:
        strategy = rank_by_typicality
    choices = select_frames(strategy, candidates, count, selected_groups, np.random.default_rng(0))
    return (_SelectedFrame(frames[choice.index], choice.reason) for choice in choices)


def _move_predicted_frames_first(
    workspace: WorkspaceContext, model: Model, ranked: Iterator[_SelectedFrame]
) -> Iterator[_SelectedFrame]:
    """Reorder the head of a new queue so that a reader's first frames have predicted regions.

    The most uncertain frames often have none.
    """
    head = list(islice(ranked, INITIAL_FRAME_COUNT))
    suggester = load_suggester(workspace.models_directory / model.directory, model.task)
    inputs = [workspace.read_model_input(selected.frame) for selected in head]
    suggestions = suggester.predict_unmeasured(inputs)
    order = sorted(range(len(head)), key=lambda index: not suggestions[index].regions)
    return chain((head[index] for index in order), ranked)
