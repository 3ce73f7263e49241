"""The angiography modality: stills and cines, predicted, scored and exported frame by frame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sqlalchemy.orm import Session

from annotator.evaluation.datasets import DatasetScores, EvaluationDataset
from annotator.evaluation.frames import ScoredFrame, read_labelled_frames, score_frames
from annotator.exporting.frames import list_export_frames
from annotator.formats import registry
from annotator.imaging.discovery.scan import format_skip_counts
from annotator.imaging.records import LabelledFrame
from annotator.modalities.protocol import ExportSummary, PredictionOptions, PredictionSummary
from annotator.overlays.files import save_overlay
from annotator.prediction.files import FilePredictor
from annotator.prediction.output_files import check_output_file
from annotator.prediction.suggester import Suggester
from annotator.snapshots.content import Snapshot
from annotator.store.queries import sampling
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.plurals import format_count
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task


class AngiographyModality:
    """The `Modality` of X-ray angiograms."""

    def sample_unqueued_frames(
        self, session: Session, task: Task, count: int, offset: float
    ) -> list[Frame]:
        """Sample frames independently of their series."""
        return sampling.sample_unqueued_frames(session, task, count, offset)

    def predict_files(
        self,
        model: Suggester,
        files: Sequence[Path],
        output_path: Path,
        options: PredictionOptions,
        progress: ProgressCallback = ignore_progress,
    ) -> PredictionSummary:
        """Write the predictions of all frames to `output_path`, a COCO file or a CSV table."""
        from annotator.formats import coco, lesion_table

        writers = {".json": coco.write_predictions, ".csv": lesion_table.write_predictions}
        if (write_predictions := writers.get(output_path.suffix.lower())) is None:
            raise UserError(
                f"--out must name a .json file or a .csv file, not {output_path.name}; "
                "CT needs its own --task"
            )
        check_output_file(output_path)
        predictor = FilePredictor(model, options.all_frames, options.allow_burned_in)
        frames = []
        for predicted in predictor.predict_files(files, progress):
            frame = predicted.frame
            if options.overlay_directory:
                save_overlay(options.overlay_directory, frame, frame.labels[model.task])
            frames.append(_release_pixels(frame))
        skip_note = format_skip_counts(predictor.skip_counts)
        notes = [skip_note] if skip_note else []
        if not frames and not predictor.errors:
            cause = f"no images or cines were found in {format_count(len(files), 'file')}"
            raise UserError(". ".join([cause, *notes]))
        if not frames:
            return PredictionSummary([], notes, predictor.errors)
        write_predictions(frames, model.task, output_path)
        region_count = sum(len(frame.labels[model.task]) for frame in frames)
        message = (
            f"Wrote {format_count(region_count, 'region')} "
            f"on {format_count(len(frames), 'frame')} to {output_path}"
        )
        return PredictionSummary([message], notes, predictor.errors)

    def score_frames(
        self,
        model: Suggester | None,
        frames: Sequence[LabelledFrame],
        task: Task,
        progress: ProgressCallback = ignore_progress,
    ) -> list[ScoredFrame]:
        """Return one score for each frame."""
        return score_frames(model, frames, task, progress)

    def score_dataset(
        self,
        models: Sequence[Suggester],
        dataset: EvaluationDataset,
        progress: ProgressCallback = ignore_progress,
    ) -> DatasetScores:
        """Read the dataset's label files, then score the models one after another."""
        frames, errors = read_labelled_frames(
            dataset.path,
            dataset.task,
            empty_is_negative=dataset.empty_is_negative,
            unpacked=dataset.unpacked,
        )
        unseen_frames = dataset.drop_seen_frames(frames)
        return DatasetScores(
            [score_frames(model, unseen_frames, dataset.task, progress) for model in models],
            errors,
            excluded_count=len(frames) - len(unseen_frames),
        )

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
        """Export the annotated frames in one of the formats of `formats.registry`."""
        format_name = (format_name or task.spec.default_export_format).lower()
        frames, notes = list_export_frames(workspace, task, tracked=tracked, snapshot=snapshot)
        notes = registry.export(frames, task, format_name, output_directory, progress, notes=notes)
        return ExportSummary(len(frames), notes)


def _release_pixels(frame: LabelledFrame) -> LabelledFrame:
    """Drop the reference to the image, so that memory does not grow with the input."""
    return replace(frame, load=lambda: np.zeros((0, 0), np.uint8))
