"""The CT modality: slices that are sampled, predicted, scored and exported by volume.

The methods import the volume code when they are called, because it loads NiBabel and torch.
"""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.evaluation.datasets import DatasetScores, EvaluationDataset
from annotator.evaluation.frames import ScoredFrame
from annotator.imaging.records import LabelledFrame
from annotator.modalities.protocol import ExportSummary, PredictionOptions, PredictionSummary
from annotator.prediction.suggester import Suggester
from annotator.snapshots.content import Snapshot
from annotator.store.queries import sampling
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

QUEUE_SAMPLE_VOLUME_COUNT = 8


class CtModality:
    """The `Modality` of CT volumes."""

    def sample_unqueued_frames(
        self, session: Session, task: Task, count: int, offset: float
    ) -> list[Frame]:
        """Sample from few volumes, since a 3D model segments a whole one to predict a slice."""
        return sampling.sample_unqueued_frames(
            session, task, count, offset, QUEUE_SAMPLE_VOLUME_COUNT
        )

    def predict_files(
        self,
        model: Suggester,
        files: Sequence[Path],
        output_path: Path,
        options: PredictionOptions,
        progress: ProgressCallback = ignore_progress,
    ) -> PredictionSummary:
        """Write one NIfTI mask for each volume. `output_path` is a directory or a single mask."""
        from annotator.formats.volumes.discovery import CtVolumeReader
        from annotator.prediction.volumes import predict_volumes

        reader = CtVolumeReader(files, allow_burned_in=options.allow_burned_in)
        messages, errors = predict_volumes(
            model, reader, output_path, options.overlay_directory, progress
        )
        return PredictionSummary(messages, [], errors)

    def score_frames(
        self,
        model: Suggester | None,
        frames: Sequence[LabelledFrame],
        task: Task,
        progress: ProgressCallback = ignore_progress,
    ) -> list[ScoredFrame]:
        """Return one score for each volume that `frames` are slices of."""
        from annotator.evaluation.volumes import score_volumes

        return score_volumes(model, frames, task, progress)

    def score_dataset(
        self,
        models: Sequence[Suggester],
        dataset: EvaluationDataset,
        progress: ProgressCallback = ignore_progress,
    ) -> DatasetScores:
        """Score all models on each volume in turn, with one volume in memory at a time."""
        from annotator.evaluation.volumes import score_volume_dataset

        return score_volume_dataset(models, dataset, progress)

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
        """Export volumes with masks. `tracked` adds nothing, because a volume is not a cine."""
        from annotator.exporting.volumes import export_volumes

        format_name = (format_name or task.spec.default_export_format).lower()
        count, notes = export_volumes(
            workspace, task, format_name, output_directory, progress, snapshot
        )
        return ExportSummary(count, notes)
