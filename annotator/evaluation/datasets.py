"""A dataset on disk that models are evaluated on, and their scores on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from annotator.evaluation.frames import ScoredFrame
from annotator.evaluation.lineage import UnseenFrameFilter
from annotator.formats.zip_datasets import UnpackedFiles
from annotator.imaging.records import FileError, LabelledFrame
from learners.tasks import Task


@dataclass(frozen=True)
class EvaluationDataset:
    """The labels of `task` under `path`.

    Attributes:
        unpacked: The files under `path`, with archives extracted.
        empty_is_negative: Frames and slices without regions were annotated as negatives.
        unseen_filter: Drops the models' training patients. None if those are unknown.
    """

    path: Path
    task: Task
    unpacked: UnpackedFiles
    empty_is_negative: bool = False
    unseen_filter: UnseenFrameFilter | None = None

    def drop_seen_frames(self, frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
        """Return the `frames` of the patients that no evaluated model was trained on."""
        return self.unseen_filter(frames) if self.unseen_filter else list(frames)


@dataclass(frozen=True)
class DatasetScores:
    """The scores of several models on one dataset.

    Attributes:
        scored_frames: One list for each model, over the same frames or volumes.
        errors: The files that could not be read.
        excluded_count: The number of frames that were dropped because of their patient.
    """

    scored_frames: Sequence[Sequence[ScoredFrame]]
    errors: Sequence[FileError]
    excluded_count: int
