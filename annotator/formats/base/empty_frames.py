"""Decides whether a frame that a label file lists without regions is negative or unlabelled."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from annotator.imaging.records import LabelledDataset, LabelledFrame

LABEL_STUDIO_NOTE = (
    "frames from a Label Studio export that omits brush masks and the rotation of boxes "
    "(its JSON export has both)"
)


class EmptyFramePolicy(Enum):
    """How a format's frames without regions are interpreted."""

    NEGATIVE = auto()
    """The format lists only frames that a person read."""
    NEGATIVE_UNLESS_MAJORITY = auto()
    """The format may list unread frames too, and a mostly empty set is probably unfinished."""
    UNLABELLED = auto()
    """The tool writes unread frames, and shapes that it cannot convert, as empty frames."""

    def allows_negatives(self, empty_count: int, frame_count: int) -> bool:
        """Return whether `empty_count` empty frames out of `frame_count` count as negatives."""
        if self is EmptyFramePolicy.NEGATIVE_UNLESS_MAJORITY:
            return 2 * empty_count <= frame_count
        return self is EmptyFramePolicy.NEGATIVE


def mark_unlabelled(frame: LabelledFrame) -> LabelledFrame:
    """Return `frame` with its tasks moved from `labels` to `empty_tasks`."""
    return replace(frame, labels={}, empty_tasks=tuple(frame.labels))


def resolve_empty_frames(
    datasets: Sequence[LabelledDataset], *, empty_is_negative: bool
) -> list[LabelledDataset]:
    """Turn `empty_tasks` into negatives where that is justified, and count the rest in a note.

    A frame that a completed label file marks stays a negative in a second, mostly empty file: it
    becomes a dispute between the two readers, and so cannot reach training as a false negative.
    """
    positive_keys = {
        (frame.file, task)
        for dataset in datasets
        if not any(frame.empty_tasks for frame in dataset.frames)
        for frame in dataset.frames
        for task, regions in frame.labels.items()
        if regions and not frame.model_labelled
    }
    resolved = []
    for dataset in datasets:
        frames = []
        for frame in dataset.frames:
            is_disputed = any((frame.file, task) in positive_keys for task in frame.empty_tasks)
            frames.append(_mark_negative(frame) if empty_is_negative or is_disputed else frame)
        notes = list(dataset.notes)
        if count := sum(bool(frame.empty_tasks) for frame in frames):
            notes.append(
                "empty frames left unlabelled, since the label files do not say that anyone read "
                f"them (--empty-is-negative makes them negatives): {count}"
            )
        resolved.append(replace(dataset, frames=frames, notes=notes))
    return resolved


def _mark_negative(frame: LabelledFrame) -> LabelledFrame:
    if not frame.empty_tasks:
        return frame
    labels = dict.fromkeys(frame.empty_tasks, ())
    as_stored = frame.as_stored and _mark_negative(frame.as_stored)
    return replace(frame, labels=labels, empty_tasks=(), as_stored=as_stored)
