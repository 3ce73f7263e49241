"""The training examples of a round, which exclude all held-out frames, and its validation set."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from annotator.evaluation.lineage import list_seen_frame_keys
from annotator.exporting.frames import build_labelled_frame
from annotator.imaging.records import LabelledFrame, Split
from annotator.snapshots.content import Snapshot, SnapshotEntry, capture_snapshot, restore_frames
from annotator.store.queries.annotations import list_labelled_frames
from annotator.store.tables import Frame
from annotator.training.lazy_examples import (
    MAX_NEIGHBOUR_DISTANCE,
    CineAnnotation,
    prepare_stenosis_example,
    read_cine_frame,
)
from annotator.workspace import WorkspaceContext
from learners.protocol import Example
from learners.regions import Regions
from learners.tasks import Task

MIN_UNLABELLED_FRAME_COUNT = 16
UNLABELLED_FRAMES_PER_MINUTE = 300
PROPAGATED_ANNOTATIONS_PER_MINUTE = 15


@dataclass(frozen=True)
class TrainingData:
    """The `examples` of a round, and the database rows that they were made from.

    Attributes:
        frames: The labelled and the unlabelled frames.
    """

    examples: list[Example]
    annotation_ids: list[int]
    unlabelled_frame_ids: list[int]
    frames: list[Frame]


def load_training_data(
    workspace: WorkspaceContext,
    task: Task,
    minutes: float,
    seed: int,
    *,
    snapshot: Snapshot | None = None,
    self_trains: bool = True,
    held_out_group_ids: Collection[int] = (),
) -> TrainingData:
    """Return the annotated, propagated and unlabelled training examples of `task`.

    No pixel is read. The examples and their order depend only on the arguments and on the
    `pseudo_labels` setting.

    Args:
        minutes: The round's duration. It limits the pseudo-labels, which take time to make.
        seed: Determines the sample of frames that get pseudo-labels.
        snapshot: The annotations and splits; by default the present ones.
        self_trains: Whether to include unlabelled frames if `pseudo_labels` is "auto".
        held_out_group_ids: The snapshot's training groups to omit, such as those for calibration.
    """
    rng = random.Random(seed)
    pseudo_labels = workspace.settings.pseudo_labels
    uses_unlabelled = self_trains if pseudo_labels == "auto" else pseudo_labels
    entries = [
        entry
        for entry in (snapshot or capture_snapshot(workspace, "")).entries
        if entry.is_trainable and entry.group not in held_out_group_ids
    ]
    labelled = Snapshot("", entries).list_labelled_frames(workspace, task)
    labelled.sort(key=lambda pair: pair[0].key)
    sample = _sample_unlabelled(entries, task, minutes, rng) if uses_unlabelled else []
    unlabelled = sorted(restore_frames(workspace, sample), key=_get_series_position)

    examples = [
        Example(workspace.create_frame_loader(frame), {task: regions})
        for frame, regions in labelled
    ]
    # The lesion task labels whole frames, so it has no region to track.
    if pseudo_labels and task is not Task.LESION:
        examples += _build_propagated_examples(workspace, task, labelled, minutes, rng)
    if task is Task.STENOSIS:
        examples = list(map(prepare_stenosis_example, examples))
    examples += [_build_unlabelled_example(workspace, frame) for frame in unlabelled]
    return TrainingData(
        examples,
        sorted(entry.annotation_ids[task] for entry in entries if task in entry.labels),
        [frame.id for frame in unlabelled],
        [frame for frame, _ in labelled] + unlabelled,
    )


def list_validation_frames(
    workspace: WorkspaceContext, task: Task, unseen_by: Iterable[Path] = ()
) -> list[LabelledFrame]:
    """Return the labelled validation frames, without the training patients of some models.

    Each frame's `patient` is its split group, so that near-duplicates are resampled together.

    Args:
        unseen_by: The directories of those models.
    """
    seen_keys = list_seen_frame_keys(workspace, unseen_by)
    with workspace.sessions() as session:
        return [
            replace(
                build_labelled_frame(workspace, frame, task, regions),
                patient=str(frame.split_group_id),
            )
            for frame, regions in list_labelled_frames(session, task)
            if frame.split is Split.VALIDATION and frame.key not in seen_keys
        ]


def _build_unlabelled_example(workspace: WorkspaceContext, frame: Frame) -> Example:
    example = Example(workspace.create_frame_loader(frame), {}, is_read=False)
    if not frame.is_in_cine:
        return example
    neighbour_index = frame.frame_index - 1 if frame.frame_index else 1
    cine_path = workspace.get_cine_path(frame.series_id)
    return replace(example, load_neighbour=partial(read_cine_frame, cine_path, neighbour_index))


def _get_series_position(frame: Frame) -> tuple[str, int, str]:
    return frame.series_id, frame.frame_index, frame.key


def _sample_unlabelled(
    entries: Sequence[SnapshotEntry], task: Task, minutes: float, rng: random.Random
) -> list[SnapshotEntry]:
    """Sample frames that no reader has seen. A task on volumes samples whole volumes."""
    count = max(MIN_UNLABELLED_FRAME_COUNT, round(UNLABELLED_FRAMES_PER_MINUTE * minutes))
    labels_slices = task.spec.labels_slices
    entries_by_unit = defaultdict(list)
    for entry in entries:
        # The lesion classifiers take both angiograms and CT slices.
        is_suitable = task is Task.LESION or entry.is_slice == labels_slices
        if is_suitable and task not in entry.labels and task not in entry.omissions:
            entries_by_unit[entry.series if labels_slices else entry.key].append(entry)
    units = list(entries_by_unit.values())
    rng.shuffle(units)
    sample: list[SnapshotEntry] = []
    while units and len(sample) < count:
        sample += units.pop()
    return sample


def _build_propagated_examples(
    workspace: WorkspaceContext,
    task: Task,
    labelled: Sequence[tuple[Frame, Regions]],
    minutes: float,
    rng: random.Random,
) -> Iterator[Example]:
    """Yield each unlabelled neighbour of a sample of the annotated cine frames, once."""
    cine_annotations = [(frame, regions) for frame, regions in labelled if frame.is_in_cine]
    rng.shuffle(cine_annotations)
    max_count = 1 + round(PROPAGATED_ANNOTATIONS_PER_MINUTE * minutes)
    used_positions = {(frame.series_id, frame.frame_index) for frame, _ in labelled}
    for frame, regions in cine_annotations[:max_count]:
        cine_path = workspace.get_cine_path(frame.series_id)
        annotation = CineAnnotation(cine_path, frame.frame_index, regions)
        first_index = max(0, frame.frame_index - MAX_NEIGHBOUR_DISTANCE)
        last_index = min(frame.series.frame_count - 1, frame.frame_index + MAX_NEIGHBOUR_DISTANCE)
        for index in range(first_index, last_index + 1):
            if (frame.series_id, index) not in used_positions:
                used_positions.add((frame.series_id, index))
                yield annotation.build_neighbour_example(task, index)
