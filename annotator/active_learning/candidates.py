"""Sampling unlabelled frames, and scoring them as candidates for the annotation queue."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy.orm import Session

from annotator.modalities import get_modality
from annotator.prediction.suggester import load_suggester
from annotator.store.queries.acquisition_scores import (
    get_acquisition_scores,
    get_first_near_duplicate_ids,
    get_patient_risks,
)
from annotator.store.queries.sampling import (
    list_most_uncertain_frames,
    list_queued_or_annotated_frames,
)
from annotator.store.tables import AcquisitionScore, Frame, Model
from annotator.workspace import WorkspaceContext
from learners.batches import iterate_batches
from learners.curation.selection import FrameGroups, SelectionCandidate
from learners.model_input import get_model_input
from learners.regions import Suggestion
from learners.shapes import Image
from learners.tasks import Task

MAX_SCORED_FRAME_COUNT = 1000


def sample_candidate_frames(
    session: Session, task: Task, model: Model, count: int, offset: float
) -> list[Frame]:
    """Return `count` random frames, and the most uncertain of those that `model` has scored.

    A new model therefore does not have to score every frame before the queue can be refilled.

    Args:
        offset: A number in [0, 1) that determines the random frames.
    """
    random_frames = get_modality(task).sample_unqueued_frames(session, task, count, offset)
    uncertain_frames = list_most_uncertain_frames(session, task, model.name, MAX_SCORED_FRAME_COUNT)
    return list(dict.fromkeys([*random_frames, *uncertain_frames]))


def build_candidates(
    workspace: WorkspaceContext,
    model: Model,
    frames: Sequence[Frame],
    other_frames: Sequence[Frame] = (),
) -> list[SelectionCandidate]:
    """Return a candidate for each of `frames`. `model` runs on those without a cached score.

    Args:
        other_frames: More frames of the same cines, which only count towards their disagreement.
    """
    scored_frames = list({frame.id: frame for frame in (*frames, *other_frames)}.values())
    scores = _compute_acquisition_scores(workspace, model, scored_frames)
    uncertainties = defaultdict(list)
    for frame in scored_frames:
        uncertainties[frame.series_id].append(scores[frame.id].uncertainty)
    disagreements = {series_id: float(np.std(each)) for series_id, each in uncertainties.items()}
    patient_ids = {frame.series.patient_id for frame in frames if frame.series.patient_id}
    with workspace.sessions() as session:
        risks = get_patient_risks(session, patient_ids)
        frame_groups = _list_frame_groups(session, frames)
    return [
        SelectionCandidate(
            scores[frame.id].uncertainty,
            np.frombuffer(scores[frame.id].embedding, np.float16).astype(np.float32),
            groups,
            risks.get(frame.series.patient_id or ""),
            0 if frame.is_slice else disagreements[frame.series_id],
        )
        for frame, groups in zip(frames, frame_groups, strict=True)
    ]


def list_selected_groups(
    session: Session, task: Task, frames: Sequence[Frame]
) -> list[FrameGroups]:
    """Return the groups of the queued or annotated frames in the split groups of `frames`."""
    split_group_ids = {frame.split_group_id for frame in frames}
    selected_frames = list_queued_or_annotated_frames(session, task, split_group_ids)
    return _list_frame_groups(session, selected_frames)


def _list_frame_groups(session: Session, frames: Sequence[Frame]) -> list[FrameGroups]:
    first_duplicate_ids = get_first_near_duplicate_ids(session, [frame.id for frame in frames])
    return [
        FrameGroups(
            frame.series_id,
            frame.series.patient_id or frame.series_id,
            first_duplicate_ids.get(frame.id, frame.id),
        )
        for frame in frames
    ]


def _compute_acquisition_scores(
    workspace: WorkspaceContext, model: Model, frames: Sequence[Frame]
) -> dict[int, AcquisitionScore]:
    """Return the score of each frame by its id, and cache new scores batch by batch."""
    with workspace.sessions() as session:
        scores = get_acquisition_scores(session, model.name, [frame.id for frame in frames])
    batches = list(iterate_batches([frame for frame in frames if frame.id not in scores]))
    loader_batches = [
        [workspace.create_frame_loader(frame) for frame in batch] for batch in batches
    ]
    predict = partial(_predict_batch, workspace.models_directory / model.directory, model.task)
    suggestion_batches = workspace.cluster.map(predict, loader_batches)
    for batch, suggestions in zip(batches, suggestion_batches, strict=True):
        with workspace.sessions.begin() as session:
            for frame, suggestion in zip(batch, suggestions, strict=True):
                scores[frame.id] = AcquisitionScore(
                    model_name=model.name,
                    frame_id=frame.id,
                    uncertainty=suggestion.uncertainty,
                    embedding=suggestion.embedding.astype(np.float16).tobytes(),
                )
                session.add(scores[frame.id])
    return scores


def _predict_batch(
    model_directory: Path, task: Task, loaders: Sequence[Callable[[], Image]]
) -> list[Suggestion]:
    inputs = [get_model_input(load) for load in loaders]
    return load_suggester(model_directory, task).predict_unmeasured(inputs)
