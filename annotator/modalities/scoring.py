"""Scoring models on a dataset on disk, for any modality."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from annotator.evaluation.datasets import DatasetScores, EvaluationDataset
from annotator.evaluation.lineage import UnseenFrameFilter
from annotator.formats.zip_datasets import unpack_datasets
from annotator.imaging.discovery.scan import find_files
from annotator.modalities import get_modality
from annotator.prediction.suggester import Suggester
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress


@contextmanager
def score_dataset(
    models: Sequence[Suggester],
    path: Path,
    *,
    workspace: WorkspaceContext | None = None,
    empty_is_negative: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[DatasetScores]:
    """Score `models`, which share a task, on the same frames of the dataset under `path`.

    Archives are extracted to a temporary directory, so the scored frames can be loaded only
    inside the `with` block.

    Args:
        workspace: The workspace that trained the models. Their training patients are excluded.
        empty_is_negative: Score frames and slices without regions as negatives, also where the
            format does not say that they were annotated.

    Raises:
        UserError: The dataset has no labels for the task, or only those of training patients.
    """
    task = models[0].task
    model_directories = [model.model_directory for model in models]
    unseen_filter = UnseenFrameFilter(workspace, model_directories) if workspace else None
    with unpack_datasets(find_files([path])) as unpacked:
        dataset = EvaluationDataset(path, task, unpacked, empty_is_negative, unseen_filter)
        scores = get_modality(task).score_dataset(models, dataset, progress)
        if not scores.scored_frames[0]:
            raise UserError(f"every patient in {path} was trained on, so none can be scored")
        yield scores
