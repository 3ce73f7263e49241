"""Scoring models on the labelled slices of CT volumes, with one score for each volume."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from annotator.evaluation.datasets import DatasetScores, EvaluationDataset
from annotator.evaluation.frames import ScoredFrame, score_frames
from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.imaging.records import FileError, LabelledFrame
from annotator.imaging.volumes.records import CtSeries
from annotator.prediction.suggester import Suggester
from learners.ct.metrics import score_labelled_slices
from learners.ct.slices import LazyVolume, Slice, require_slice
from learners.ct.volume import Volume
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task


def score_volumes(
    model: Suggester | None,
    slices: Sequence[LabelledFrame],
    task: Task,
    progress: ProgressCallback = ignore_progress,
) -> list[ScoredFrame]:
    """Return, for each volume among `slices`, its worst slice with the whole volume's score."""
    slices_by_series = defaultdict(list)
    for scored in score_frames(model, slices, task, progress):
        slices_by_series[scored.frame.series].append(scored)
    return [_merge_slice_scores(group, task) for group in slices_by_series.values()]


def score_volume_dataset(
    models: Sequence[Suggester], dataset: EvaluationDataset, progress: ProgressCallback
) -> DatasetScores:
    """Score each of `models` on the volumes of `dataset`, with one in memory at a time."""
    task = dataset.task
    reader = CtVolumeReader(dataset.unpacked.files, empty_is_negative=dataset.empty_is_negative)
    scored_by_model: list[list[ScoredFrame]] = [[] for _ in models]
    errors = list(dataset.unpacked.errors)
    excluded_count = 0
    for number, result in enumerate(reader.read_volumes(progress), 1):
        if isinstance(result, FileError):
            errors.append(result)
        elif isinstance(result, CtSeries):
            slices = result.to_labelled_frames(result.case or str(number))
            labelled_slices = [frame for frame in slices if task in frame.labels]
            unseen_slices = dataset.drop_seen_frames(labelled_slices)
            excluded_count += len(labelled_slices) - len(unseen_slices)
            for model, scored in zip(models, scored_by_model, strict=True):
                scored += map(_release_volume, score_volumes(model, unseen_slices, task))
    if not scored_by_model[0] and not excluded_count:
        raise UserError(str(errors[0]) if errors else f"{dataset.path} holds no {task} labels")
    return DatasetScores(scored_by_model, errors, excluded_count)


def _merge_slice_scores(slices: Sequence[ScoredFrame], task: Task) -> ScoredFrame:
    worst_slice = min(slices, key=lambda scored: scored.score.value)
    region_pairs = ((scored.predicted, scored.frame.labels[task]) for scored in slices)
    volume_score = score_labelled_slices(region_pairs, worst_slice.frame.size_hw)
    return replace(worst_slice, score=volume_score)


def _release_volume(scored: ScoredFrame) -> ScoredFrame:
    """Make the slice refer to a copy of its own plane, so that its volume can be freed."""
    source = require_slice(scored.frame.load)
    volume = source.volume.load()
    plane = Volume(volume.hu[source.index : source.index + 1].copy(), volume.spacing_mm)
    load = Slice(LazyVolume(f"{source.volume.key} slice {source.index}", lambda: plane), 0)
    return replace(scored, frame=replace(scored.frame, load=load))
