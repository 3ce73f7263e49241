"""Predicting labelled frames as they are served: from their files, or from their workspace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from annotator.imaging.records import LabelledFrame, StoredRun
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.prediction.sequences import find_labelled_sequences
from annotator.prediction.series import predict_sequence
from annotator.prediction.stored_series import predict_run_frames
from annotator.prediction.suggester import Suggester
from learners.batches import iterate_batches, iterate_with_progress
from learners.ct.slices import Slice
from learners.model_input import ModelInput, get_model_input
from learners.protocol import ProgressCallback
from learners.regions import Regions, Suggestion
from learners.shapes import Image
from learners.tasks import Task


def predict_labelled_frames(
    model: Suggester, frames: Sequence[LabelledFrame], progress: ProgressCallback
) -> list[Suggestion]:
    """Return a suggestion for each of `frames`.

    Stenoses are linked in a stored cine or sequence, and where files form a sequence. Those frames
    have no doubtful candidates. Text in a file is blanked first, as `predict` and `add` do.
    """
    suggestions: dict[int, Suggestion] = {}
    if model.task is Task.STENOSIS:
        for index, regions in _predict_stored_runs(model, frames, progress):
            suggestions[index] = Suggestion(regions)
        for sequence in find_labelled_sequences(frames, progress):
            indices = [index for index, _ in sequence]
            images = [_blank_text(image) for _, image in sequence]
            linked = map(Suggestion, predict_sequence(model, images))
            suggestions.update(zip(indices, linked, strict=True))
    single_indices = [index for index in range(len(frames)) if index not in suggestions]
    for batch in iterate_batches(single_indices, progress, "scoring"):
        inputs = [_load_model_input(frames[index]) for index in batch]
        suggestions.update(zip(batch, model.predict_unmeasured(inputs), strict=True))
    return [suggestions[index] for index in range(len(frames))]


def _load_model_input(frame: LabelledFrame) -> ModelInput:
    model_input = get_model_input(frame.load)
    if isinstance(model_input, Slice) or frame.file is None or frame.locate_in_run:
        return model_input
    return _blank_text(model_input)


def _blank_text(image: Image) -> Image:
    return blank_text(image, find_text([image]))


def _predict_stored_runs(
    model: Suggester, frames: Sequence[LabelledFrame], progress: ProgressCallback
) -> Iterator[tuple[int, Regions]]:
    """Yield the index and the regions of each of `frames` that is in a workspace's run."""
    positions_by_run: defaultdict[StoredRun, dict[int, int]] = defaultdict(dict)
    for index, frame in enumerate(frames):
        if frame.locate_in_run and (position := frame.locate_in_run()):
            positions_by_run[position.run][index] = position.index
    for run in iterate_with_progress(list(positions_by_run), progress, "scoring cines"):
        positions = positions_by_run[run]
        predictions = predict_run_frames(model, run, list(positions.values()))
        yield from zip(positions, predictions, strict=True)
