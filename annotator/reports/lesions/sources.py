"""Reading the series to report on, one at a time: from files, from a PACS or from a workspace."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from annotator.imaging.cine_storage import read_cine
from annotator.imaging.dicomweb.source import PacsSource
from annotator.imaging.discovery.scan import (
    ScanResult,
    SkipReason,
    format_skip_counts,
    scan_files,
)
from annotator.imaging.records import DecodedSeries, FileError, Split
from annotator.ingestion.inputs import open_inputs
from annotator.ingestion.options import AddOptions, FileOrigin, GroupingOptions
from annotator.ingestion.origins.resolver import OriginResolver
from annotator.ingestion.study_time import shift_study_time
from annotator.prediction.files import blank_series
from annotator.prediction.sequences import join_sequences
from annotator.reports.lesions.analysis import SeriesInput
from annotator.reports.lesions.findings import StudyKey
from annotator.store.queries.studies import (
    FrameConsensus,
    get_run_consensus,
    list_run_frames,
    list_run_ids,
)
from annotator.store.tables import Frame
from annotator.workspace import Pseudonymizer, WorkspaceContext
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.regions import Regions
from learners.shapes import SizeHW
from learners.tasks import Task

STAGE = "analysing"


@dataclass
class InputLog:
    """What a reader of series could not use, and its other remarks."""

    errors: list[FileError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class IdentifiedSeries:
    """A decoded series with its pseudonyms. Its frames are not blanked yet."""

    decoded: DecodedSeries
    origin: FileOrigin
    series_id: str
    study: StudyKey


@dataclass(frozen=True)
class FileSources:
    """Files and PACS queries outside a workspace.

    Attributes:
        workspace_directory: A directory whose files are left out.
        allow_burned_in: Accept files that declare burned-in text in which none is detected.
    """

    paths: Sequence[Path]
    pacs_sources: Sequence[PacsSource]
    key: Pseudonymizer
    workspace_directory: Path
    grouping: GroupingOptions = field(default_factory=GroupingOptions)
    allow_burned_in: bool = False

    def identify_series(
        self, log: InputLog, progress: ProgressCallback = ignore_progress
    ) -> Iterator[IdentifiedSeries]:
        """Yield each series with the pseudonyms that `add` would give it under the same key."""
        options, skip_counts = AddOptions(self.grouping), Counter[SkipReason]()
        with open_inputs(self.paths, options, self.workspace_directory) as inputs:
            resolver = OriginResolver(self.grouping, inputs.list_image_paths(), inputs.roots)
            labelled = (frame.file for dataset in inputs.datasets for frame in dataset.frames)
            files = [*dict.fromkeys(filter(None, labelled)), *inputs.unlabelled_files]
            skip_counts[SkipReason("CT file")] += len(inputs.volumes.files)
            for result in self._scan(files, progress):
                if isinstance(result, SkipReason):
                    skip_counts[result] += 1
                elif isinstance(result, FileError):
                    log.errors.append(result)
                else:
                    path = inputs.get_source_path(result.path)
                    origin = resolver.resolve(path, FileOrigin.from_series(result))
                    series_id = self.key.pseudonymize("series", result.identity)
                    study = StudyKey.from_origin(origin, series_id, self.key)
                    yield IdentifiedSeries(result, origin, series_id, study)
        log.notes += filter(None, [format_skip_counts(+skip_counts), *resolver.list_notes()])

    def read_series(self, log: InputLog, progress: ProgressCallback) -> Iterator[SeriesInput]:
        """Yield each series once, with its burned-in text blanked."""
        series_ids: set[str] = set()
        for series in self.identify_series(log, progress):
            if series.series_id in series_ids:
                continue
            decoded = series.decoded
            try:
                frames = blank_series(decoded)
            except UserError as error:
                log.errors.append(FileError(decoded.name, str(error)))
                continue
            series_ids.add(series.series_id)
            yield SeriesInput(
                series.study,
                series.series_id,
                frames,
                decoded.acquisition,
                shift_study_time(series.origin, self.key.pseudonymize),
                series.origin.view,
            )

    def _scan(self, files: Sequence[Path], progress: ProgressCallback) -> Iterator[ScanResult]:
        tracked_files = iterate_with_progress(files, progress, STAGE)
        yield from join_sequences(scan_files(tracked_files, allow_burned_in=self.allow_burned_in))
        for source in self.pacs_sources:
            yield from source.scan(progress, allow_burned_in=self.allow_burned_in)


def read_workspace_series(
    workspace: WorkspaceContext, log: InputLog, progress: ProgressCallback
) -> Iterator[SeriesInput]:
    """Yield each cine, still or sequence of `workspace`, with its readers' consensus."""
    with workspace.sessions() as session:
        run_ids = list_run_ids(session)
    for run_id in iterate_with_progress(run_ids, progress, STAGE):
        with workspace.sessions() as session:
            frames = list_run_frames(session, run_id)
            consensus = get_run_consensus(session, run_id)
        # A data set may give one series to stills of several sizes.
        frames_by_size: defaultdict[SizeHW, list[Frame]] = defaultdict(list)
        for frame in frames:
            frames_by_size[frame.size_hw].append(frame)
        for same_size_frames in frames_by_size.values():
            try:
                series = _load_series(workspace, same_size_frames, consensus)
            except (UserError, OSError) as error:
                log.errors.append(FileError(same_size_frames[0].name, str(error)))
            else:
                yield series


def _load_series(
    workspace: WorkspaceContext,
    frames: Sequence[Frame],
    consensus: Mapping[tuple[Task, int], FrameConsensus],
) -> SeriesInput:
    series = frames[0].series
    if frames[0].is_in_cine:
        images = list(read_cine(workspace.get_cine_path(series.id)))
        indices = [frame.frame_index for frame in frames]
    else:
        images, indices = list(map(workspace.read_frame, frames)), list(range(len(frames)))
    # Version 0.3.0 stored frames without scanning them for text.
    if any(frame.is_deidentified is None for frame in frames):
        images = blank_series(DecodedSeries(frames[0].name, images, series.id))

    def list_results(task: Task) -> dict[int, FrameConsensus]:
        pairs = zip(indices, frames, strict=True)
        return {i: consensus[task, frame.id] for i, frame in pairs if (task, frame.id) in consensus}

    results = list_results(Task.STENOSIS)
    return SeriesInput(
        StudyKey.from_series(series),
        series.id,
        images,
        series.acquisition,
        series.shifted_study_day,
        series.view,
        stenoses=_select_regions(results),
        segments=_select_regions(list_results(Task.SEGMENTS)),
        is_disputed=any(each.regions is None and not each.is_withheld for each in results.values()),
        is_withheld=any(each.is_withheld for each in results.values()),
        is_held_out=any(frame.split is not Split.TRAIN for frame in frames),
    )


def _select_regions(results: Mapping[int, FrameConsensus]) -> dict[int, Regions]:
    return {index: each.regions for index, each in results.items() if each.regions is not None}
