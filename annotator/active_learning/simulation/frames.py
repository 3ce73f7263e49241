"""Downscaling a labelled dataset, and splitting it into a pool to annotate and a test set."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from annotator.active_learning.simulation.plan import SimulationPlan
from annotator.evaluation.frames import list_patient_keys, read_labelled_frames
from annotator.evaluation.lineage import UnseenFrameFilter
from annotator.evaluation.public_frames import find_public_training_frames
from annotator.imaging.records import LabelledFrame, Split
from annotator.store.queries.splits import VALIDATION_FRACTION
from annotator.workspace import WorkspaceContext
from learners.curation.perceptual_hash import PerceptualHashIndex, compute_perceptual_hash
from learners.errors import UserError
from learners.shapes import get_size_hw
from learners.tasks import Task
from learners.transforms.projective import warp_regions


def split_simulation_frames(
    plan: SimulationPlan,
) -> tuple[list[LabelledFrame], list[LabelledFrame]]:
    """Return the pool that the simulated reader annotates, and the held-out frames.

    The dataset's own validation and test splits are held out, or else a fifth of its patients.
    Near-duplicates of held-out frames are dropped from the pool, and the frames that the starting
    model has seen from the held-out ones.

    Raises:
        UserError: A file cannot be read, or the dataset is too small for `plan`.
    """
    frames, errors = read_labelled_frames(plan.dataset, plan.task)
    if errors:
        raise UserError(str(errors[0]))
    pool: list[LabelledFrame] = []
    held_out: list[LabelledFrame] = []
    seen_indices = set(plan.seen_frames)
    for index, is_held_out in enumerate(_choose_held_out(frames)):
        if not (is_held_out and index in seen_indices):
            (held_out if is_held_out else pool).append(_downscale_frame(frames[index], plan))
    pool = _drop_near_duplicates(pool, held_out)
    required_count = 2 * plan.rounds * plan.labels
    if len(pool) < required_count or not held_out:
        raise UserError(
            f"--rounds {plan.rounds} and --labels {plan.labels}, doubled in one arm, need "
            f"{required_count} frames and some held-out ones that no model has seen, "
            f"but {plan.dataset} has {len(pool)} and {len(held_out)}"
        )
    return pool, held_out


def find_seen_frames(
    dataset: Path, task: Task, model_directory: Path, workspace: WorkspaceContext | None
) -> tuple[int, ...]:
    """Return the index of each frame of `dataset` whose patient the model has trained on."""
    frames, _ = read_labelled_frames(dataset, task)
    is_seen = find_public_training_frames(model_directory, frames)
    if workspace:
        unseen_ids = set(map(id, UnseenFrameFilter(workspace, [model_directory])(frames)))
        is_seen = [
            seen or id(frame) not in unseen_ids for frame, seen in zip(frames, is_seen, strict=True)
        ]
    patient_keys = list_patient_keys(frames)
    seen_keys = set(compress(patient_keys, is_seen))
    return tuple(index for index, key in enumerate(patient_keys) if key in seen_keys)


def _choose_held_out(frames: Sequence[LabelledFrame]) -> list[bool]:
    is_held_out = [frame.split in (Split.VALIDATION, Split.TEST) for frame in frames]
    if any(is_held_out) and not all(is_held_out):
        return is_held_out
    return [random.Random(key).random() < VALIDATION_FRACTION for key in list_patient_keys(frames)]


def _drop_near_duplicates(
    pool: Sequence[LabelledFrame], held_out: Sequence[LabelledFrame]
) -> list[LabelledFrame]:
    hash_index = PerceptualHashIndex()
    for index, frame in enumerate(held_out):
        hash_index.add(index, compute_perceptual_hash(frame.load()))
    return [
        frame
        for frame in pool
        if not hash_index.find_similar(compute_perceptual_hash(frame.load()))
    ]


def _downscale_frame(frame: LabelledFrame, plan: SimulationPlan) -> LabelledFrame:
    scale = min(1.0, plan.side_px / max(frame.size_hw))
    resized = cv2.resize(frame.load(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = np.asarray(resized, np.uint8)
    size_hw = get_size_hw(image)
    regions = warp_regions(frame.labels[plan.task], np.diag([scale, scale, 1]), size_hw)
    return replace(frame, size_hw=size_hw, load=lambda: image, labels={plan.task: regions})
