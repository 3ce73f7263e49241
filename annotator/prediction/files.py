"""Predicting the frames of files and decoded series, without a workspace."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from annotator.imaging.discovery.scan import (
    UNDETECTED_TEXT_MESSAGE,
    ScanResult,
    SkipReason,
    scan_files,
)
from annotator.imaging.records import Acquisition, DecodedSeries, FileError, LabelledFrame
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.prediction.sequences import StillSequence, join_sequences
from annotator.prediction.series import SeriesPredictor, predict_sequence
from annotator.prediction.suggester import Suggester
from learners.angiography.cine.key_frames import find_filled_range, select_key_frames
from learners.batches import BATCH_SIZE, iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.regions import Regions
from learners.shapes import Image, get_size_hw
from learners.tasks import Task


@dataclass(frozen=True)
class PredictedFrame:
    """A model-labelled frame and its index in its cine or volume, which is None for a still."""

    frame: LabelledFrame
    frame_index: int | None


def blank_series(series: DecodedSeries) -> list[Image]:
    """Return the frames of `series` with burned-in text blanked, as a workspace stores them.

    Raises:
        UserError: The header declares text, and none is detected.
    """
    if isinstance(series, StillSequence):
        return [image for still in series.stills for image in blank_series(still)]
    text_mask = find_text(series.frames)
    if series.must_contain_text and not text_mask.any():
        raise UserError(UNDETECTED_TEXT_MESSAGE)
    return [blank_text(image, text_mask) for image in series.frames]


@dataclass
class FilePredictor:
    """Runs `model` on files, after blanking their burned-in text as ingestion does.

    Attributes:
        all_frames: Predict every frame of a cine instead of its key frames.
        allow_burned_in: Accept files that declare burned-in text in which none is detected.
        errors: The files that could not be read so far. The other files are still predicted.
        skip_counts: The number of files that were skipped so far, by reason.
    """

    model: Suggester
    all_frames: bool = False
    allow_burned_in: bool = False
    errors: list[FileError] = field(default_factory=list)
    skip_counts: Counter[SkipReason] = field(default_factory=Counter)
    _stem_counts: Counter[str] = field(default_factory=Counter)

    def predict_files(
        self, files: Sequence[Path], progress: ProgressCallback = ignore_progress
    ) -> Iterator[PredictedFrame]:
        """Yield the predictions for `files`, including CT slices if the task takes those."""
        task = self.model.task
        if task is Task.LESION or task.spec.labels_slices:
            files = yield from self._predict_volumes(files, progress)
        tracked_files = iterate_with_progress(files, progress, "predicting")
        yield from self.predict_series(
            scan_files(tracked_files, allow_burned_in=self.allow_burned_in)
        )

    def predict_series(self, scan_results: Iterable[ScanResult]) -> Iterator[PredictedFrame]:
        """Yield the predictions for decoded series. Stills are buffered to fill a batch."""
        if self.model.task is Task.STENOSIS:
            scan_results = join_sequences(scan_results)
        stills: list[tuple[DecodedSeries, Image]] = []
        for result in scan_results:
            if isinstance(result, SkipReason):
                self.skip_counts[result] += 1
            elif isinstance(result, FileError):
                self.errors.append(result)
            else:
                yield from self._predict_or_buffer(result, stills)
            if len(stills) == BATCH_SIZE:
                yield from self._predict_stills(stills)
        yield from self._predict_stills(stills)

    def _predict_volumes(
        self, files: Sequence[Path], progress: ProgressCallback
    ) -> Generator[PredictedFrame, None, list[Path]]:
        """Yield the predictions for CT slices, and return the files that are in no volume."""
        from annotator.formats.volumes.discovery import CtVolumeReader
        from annotator.imaging.volumes.records import CtSeries
        from annotator.prediction.volumes import predict_slices

        reader = CtVolumeReader(files, allow_burned_in=self.allow_burned_in)
        for result in reader.read_volumes(progress, include_masks=False):
            if isinstance(result, CtSeries):
                stem = self._make_unique_name(f"{result.case or 'volume'}.png").removesuffix(".png")
                for index, frame in enumerate(predict_slices(self.model, result, stem)):
                    yield PredictedFrame(frame, index)
            elif isinstance(result, FileError):
                self.errors.append(result)
        return [file for file in files if file not in reader.files]

    def _predict_or_buffer(
        self, series: DecodedSeries, stills: list[tuple[DecodedSeries, Image]]
    ) -> Iterator[PredictedFrame]:
        """Predict a cine or a sequence, or append a still to `stills`."""
        try:
            images = blank_series(series)
            if isinstance(series, StillSequence):
                yield from self._predict_stills(stills)
                predictions = predict_sequence(self.model, images)
                yield from map(self._build_still, series.stills, images, predictions, strict=True)
            elif len(images) == 1:
                stills.append((series, images[0]))
            else:
                yield from self._predict_cine(series, images)
        except UserError as error:
            self.errors.append(FileError(series.name, str(error)))

    def _predict_cine(
        self, series: DecodedSeries, images: Sequence[Image]
    ) -> Iterator[PredictedFrame]:
        stem = PurePath(self._make_unique_name(series.name)).stem
        indices = range(len(images)) if self.all_frames else select_key_frames(series.frames)
        for index, regions in zip(indices, self._predict_frames(images, indices), strict=True):
            name, acquisition = (
                f"{stem}_frame{index:03}.png",
                series.acquisition.select_frame(index),
            )
            yield PredictedFrame(
                self._build_frame(name, acquisition, images[index], regions), index
            )

    def _predict_frames(self, images: Sequence[Image], indices: Sequence[int]) -> list[Regions]:
        """Return the regions of the frames `indices` of one series."""
        if self.model.task is Task.STENOSIS:
            return SeriesPredictor(self.model, images).predict_regions(indices)
        # The contrast front looks like a stenosis, so only filled frames are classified.
        needs_filling = self.all_frames and self.model.task is Task.LESION
        filled_indices = find_filled_range(images) if needs_filling else indices
        predictions = self.model.suggest([images[index] for index in filled_indices])
        regions_by_index = dict(zip(filled_indices, predictions, strict=True))
        return [regions_by_index.get(index, ()) for index in indices]

    def _predict_stills(
        self, stills: list[tuple[DecodedSeries, Image]]
    ) -> Iterator[PredictedFrame]:
        """Yield the predictions for the buffered `stills`, and empty the buffer."""
        predictions = self.model.suggest([image for _, image in stills])
        for (series, image), regions in zip(stills, predictions, strict=True):
            yield self._build_still(series, image, regions)
        stills.clear()

    def _build_still(self, series: DecodedSeries, image: Image, regions: Regions) -> PredictedFrame:
        name = self._make_unique_name(series.name)
        return PredictedFrame(self._build_frame(name, series.acquisition, image, regions), None)

    def _make_unique_name(self, name: str) -> str:
        """Number repeated file names, since their directory names may identify a patient."""
        path = PurePath(name)
        self._stem_counts[path.stem] += 1
        count = self._stem_counts[path.stem]
        return name if count == 1 else self._make_unique_name(f"{path.stem}-{count}{path.suffix}")

    def _build_frame(
        self, name: str, acquisition: Acquisition, image: Image, regions: Regions
    ) -> LabelledFrame:
        return LabelledFrame(
            name,
            get_size_hw(image),
            lambda: image,
            {self.model.task: regions},
            acquisition=acquisition,
            model_labelled=True,
        )
