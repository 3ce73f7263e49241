"""The `Modality` protocol, with its option and result types."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sqlalchemy.orm import Session

from annotator.evaluation.datasets import DatasetScores, EvaluationDataset
from annotator.evaluation.frames import ScoredFrame
from annotator.imaging.records import FileError, LabelledFrame
from annotator.prediction.suggester import Suggester
from annotator.snapshots.content import Snapshot
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task


@dataclass(frozen=True)
class PredictionOptions:
    """Options of `Modality.predict_files`.

    Attributes:
        overlay_directory: Where to draw the predictions, or None to draw nothing.
        all_frames: Predict every frame of a cine instead of its key frames.
        allow_burned_in: Accept files that declare burned-in text in which none is detected.
    """

    overlay_directory: Path | None = None
    all_frames: bool = False
    allow_burned_in: bool = False


@dataclass(frozen=True)
class PredictionSummary:
    """The result of `Modality.predict_files`.

    Attributes:
        messages: One line for each output file.
        notes: Lines about input files that were skipped.
        errors: The input files that could not be predicted.
    """

    messages: Sequence[str]
    notes: Sequence[str]
    errors: Sequence[FileError]


@dataclass(frozen=True)
class ExportSummary:
    """The `count` of exported frames or volumes, and `notes` on what was omitted."""

    count: int
    notes: Sequence[str]


class Modality(Protocol):
    """Loads, predicts, evaluates and exports one kind of image."""

    def sample_unqueued_frames(
        self, session: Session, task: Task, count: int, offset: float
    ) -> list[Frame]:
        """Return up to `count` training frames that could be queued.

        Args:
            offset: A number in [0, 1) that determines the sample.
        """

    def predict_files(
        self,
        model: Suggester,
        files: Sequence[Path],
        output_path: Path,
        options: PredictionOptions,
        progress: ProgressCallback = ignore_progress,
    ) -> PredictionSummary:
        """Predict the images in `files`, and write the predictions to `output_path`.

        Raises:
            UserError: `output_path` has the wrong suffix, or `files` contain no input.
        """

    def score_frames(
        self,
        model: Suggester | None,
        frames: Sequence[LabelledFrame],
        task: Task,
        progress: ProgressCallback = ignore_progress,
    ) -> list[ScoredFrame]:
        """Return one score for each frame or volume. A `model` of None predicts nothing."""

    def score_dataset(
        self,
        models: Sequence[Suggester],
        dataset: EvaluationDataset,
        progress: ProgressCallback = ignore_progress,
    ) -> DatasetScores:
        """Load `dataset` and score each of `models` on the same frames or volumes of it."""

    def export_annotations(
        self,
        workspace: WorkspaceContext,
        task: Task,
        output_directory: Path,
        *,
        format_name: str | None = None,
        tracked: bool = False,
        snapshot: Snapshot | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> ExportSummary:
        """Write the annotations of `task` as a dataset into a new or empty directory.

        Args:
            format_name: The export format, in any case. None selects the task's default.
            tracked: Add annotations propagated to neighbouring cine frames, as model-labelled.
            snapshot: The labels and splits to export, instead of the present ones.
        """
