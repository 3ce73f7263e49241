"""The entry points of `add`, which stores the files under some paths in a workspace."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePath

from annotator.imaging.discovery.scan import SkipReason, scan_files
from annotator.imaging.records import DecodedSeries, FileError, LabelledDataset, LabelledFrame
from annotator.imaging.volumes.records import CtSeries, VolumeMask
from annotator.ingestion.frames import FrameIngester, get_stated_origin
from annotator.ingestion.inputs import IngestionInputs, open_inputs
from annotator.ingestion.options import AddOptions, FileOrigin
from annotator.ingestion.origins.resolver import OriginResolver, discard_frame_level_split
from annotator.ingestion.pacs import add_studies
from annotator.ingestion.result import IngestionResult
from annotator.ingestion.sequences import record_sequence
from annotator.ingestion.summary import summarize_import
from annotator.ingestion.volumes import add_mask, add_volume
from annotator.prediction.sequences import StillSequence, find_labelled_sequences, join_sequences
from annotator.store.queries.imports import ImportLog
from annotator.store.queries.models import serves_phantom_model
from annotator.workspace import WorkspaceContext
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress

COMMIT_INTERVAL_S = 0.5
SLOW_FILE_S = COMMIT_INTERVAL_S / 10
DEFAULT_OPTIONS = AddOptions()


def add_paths(
    workspace: WorkspaceContext,
    paths: Sequence[Path],
    progress: ProgressCallback = ignore_progress,
    *,
    allow_burned_in: bool = False,
    options: AddOptions = DEFAULT_OPTIONS,
) -> IngestionResult:
    """Add the images, cines, volumes and labelled data sets under `paths` to `workspace`.

    The call is idempotent, so repeating an interrupted one resumes it. A file that cannot be read
    is listed in the result's `errors`, and does not stop the others.

    Args:
        allow_burned_in: Whether to add a file whose header declares text that is not detected.

    Raises:
        UserError: A path does not exist, `options` match no file, or nothing was found to add.
    """
    with open_inputs(
        paths, options, workspace.directory, allow_burned_in=allow_burned_in
    ) as inputs:
        return add_inputs(workspace, inputs, options, progress)


def add_inputs(
    workspace: WorkspaceContext,
    inputs: IngestionInputs,
    options: AddOptions,
    progress: ProgressCallback = ignore_progress,
) -> IngestionResult:
    """Add `inputs`, which come from `open_inputs`, as `add_paths` does."""
    resolver = OriginResolver(options.grouping, inputs.list_image_paths(), inputs.roots)
    result = IngestionResult(errors=list(inputs.unpacked.errors), is_dry_run=options.is_dry_run)
    # The hash of this text is stored, so the `repr` of `MaskLayout` must not change.
    queries = [(each.server.url, *vars(each.query).values()) for each in inputs.pacs_searches]
    source = repr([*sorted(inputs.roots), options.mask_layout, options.reader, *queries])
    description = _describe_import(inputs, options)
    with open_ingestion(workspace, result, source, description, options) as ingester:
        if inputs.volumes.files and serves_phantom_model(ingester.session):
            raise UserError(
                f"{workspace.directory} is the CT demo's workspace; add real scans to another one"
            )
        importer = _InputImporter(ingester, inputs, resolver, result)
        importer.add_datasets(progress)
        importer.add_other_files(progress)
        for studies in inputs.pacs_searches:
            add_studies(
                ingester, studies, result, progress, allow_burned_in=inputs.volumes.allow_burned_in
            )
        result.notes += [*inputs.volumes.notes, *resolver.list_notes()]
        if not (result.errors or ingester.frame_ids or inputs.volumes.files):
            raise UserError(". ".join(["no images, cines or volumes were found", *result.notes]))
        result.notes[:0] = summarize_import(ingester, inputs.datasets)
    return result


@contextmanager
def open_ingestion(
    workspace: WorkspaceContext,
    result: IngestionResult,
    source: str,
    description: str,
    options: AddOptions = DEFAULT_OPTIONS,
) -> Iterator[FrameIngester]:
    """Yield an ingester that counts into `result`, and commit on exit.

    The workspace's `add` lock is held, because a frame's split depends on all earlier frames.

    Args:
        source: A text that identifies the input. Runs with the same `source` are one import.
        description: The text under which `status` lists the import.
    """
    with workspace.get_lock("add"), workspace.sessions() as session:
        log = ImportLog(session, workspace.pseudonymize("import", source), description)
        ingester = FrameIngester(workspace, session, options, log)
        result.counts = ingester.counts
        yield ingester
        session.commit()


def _describe_import(inputs: IngestionInputs, options: AddOptions) -> str:
    """Return the formats and the reader, but no path: a directory may be named after a patient."""
    format_names = [dataset.format for dataset in inputs.datasets if dataset.frames]
    if inputs.volumes.files:
        format_names.append("CT")
    if inputs.pacs_searches:
        format_names.append("DICOMweb")
    description = ", ".join(dict.fromkeys(format_names)) or "files without labels"
    return f"{description}, read by {options.reader}" if options.reader else description


class _InputImporter:
    """Passes each input to the ingester, and records a failure as a `FileError`.

    It commits often, so that the database's write lock does not block readers' annotations.
    """

    def __init__(
        self,
        ingester: FrameIngester,
        inputs: IngestionInputs,
        resolver: OriginResolver,
        result: IngestionResult,
    ) -> None:
        self._ingester = ingester
        self._inputs = inputs
        self._resolver = resolver
        self._result = result
        self._committed_at = time.monotonic()

    def add_datasets(self, progress: ProgressCallback) -> None:
        frames: list[LabelledFrame] = []
        origins, label_paths = [], []
        for dataset in self._inputs.datasets:
            self._result.add_dataset_messages(dataset)
            frames += dataset.frames
            origins += self._resolve_dataset_origins(dataset)
            label_paths += [str(self._inputs.get_source_path(dataset.source))] * len(dataset.frames)
        origins, notes = discard_frame_level_split(origins)
        self._result.notes += notes
        items = list(zip(frames, origins, label_paths, strict=True))
        added_frames = []
        for frame, origin, label_path in iterate_with_progress(items, progress, "labelled frames"):
            with self._isolate_file(frame.name):
                self._ingester.add_labelled_frame(frame, origin, label_path)
                added_frames.append(frame)
        self._ingester.session.commit()
        for sequence in find_labelled_sequences(added_frames, progress):
            record_sequence(self._ingester, [image for _, image in sequence])
            self._ingester.session.commit()

    def add_other_files(self, progress: ProgressCallback) -> None:
        volumes = self._inputs.volumes
        files = iterate_with_progress(self._inputs.unlabelled_files, progress, "files")
        scan_results = join_sequences(scan_files(files, allow_burned_in=volumes.allow_burned_in))
        skip_counts: Counter[SkipReason] = Counter()
        for item in chain(volumes.read_volumes(progress), scan_results):
            if isinstance(item, SkipReason):
                skip_counts[item] += 1
            elif isinstance(item, FileError):
                self._result.errors.append(item)
            elif isinstance(item, StillSequence):
                for still in item.stills:
                    self._add_item(still)
                record_sequence(self._ingester, item.frames)
            else:
                self._add_item(item)
        self._result.add_skip_counts(skip_counts)

    def _add_item(self, item: DecodedSeries | CtSeries | VolumeMask) -> None:
        """An error from resolving the origin concerns the options, so it stops the whole `add`."""
        if isinstance(item, DecodedSeries):
            self._ingester.counts.unlabelled_files += 1
            origin = self._resolve_origin(item.path, FileOrigin.from_series(item))
            with self._isolate_file(item.name):
                self._ingester.add_series(item, origin=origin)
        elif isinstance(item, CtSeries):
            stated_origin = FileOrigin(item.patient, item.study, split=item.split)
            origin = self._resolve_origin(item.file, stated_origin)
            with self._isolate_file(item.name):
                add_volume(self._ingester, item, origin=origin)
        else:
            with self._isolate_file(item.name):
                add_mask(self._ingester, item)

    def _resolve_dataset_origins(self, dataset: LabelledDataset) -> list[FileOrigin]:
        has_split = any(
            (frame.labels or frame.empty_tasks) and not frame.model_labelled
            for frame in dataset.frames
        )
        origins = []
        for frame in dataset.frames:
            stated_origin = get_stated_origin(frame, has_split=has_split)
            origins.append(self._resolve_origin(frame.file, stated_origin, frame.name))
        return origins

    def _resolve_origin(
        self, path: PurePath | None, stated_origin: FileOrigin, file_name: str = ""
    ) -> FileOrigin:
        return self._resolver.resolve(self._inputs.get_source_path(path), stated_origin, file_name)

    @contextmanager
    def _isolate_file(self, name: str) -> Iterator[None]:
        """Record a `UserError` as the error of the file `name`, then commit if a commit is due."""
        started_at = time.monotonic()
        try:
            yield
        except UserError as error:
            self._result.errors.append(FileError(name, str(error)))
        now = time.monotonic()
        if now - self._committed_at > COMMIT_INTERVAL_S or now - started_at > SLOW_FILE_S:
            self._ingester.session.commit()
            self._committed_at = now
