"""Tracing original files to their frames, and to the pseudonyms of reports and exports."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from annotator.curation.selection import match_source_files
from annotator.imaging.records import FileError
from annotator.ingestion.options import GroupingOptions
from annotator.prediction.sequences import StillSequence
from annotator.reports.lesions.findings import StudyKey
from annotator.reports.lesions.pseudonym_key import UserPseudonymKey
from annotator.reports.lesions.sources import FileSources, InputLog
from annotator.store.queries.studies import list_run_frames
from annotator.store.tables import Frame, Series
from annotator.workspace import WorkspaceContext, resolve_workspace_directory


class TraceRow(NamedTuple):
    """A file's redacted name, one of its frames in the workspace, and its pseudonyms."""

    file: str
    frame: str | None
    split: str | None
    patient: str | None = None
    study: str | None = None
    series: str | None = None


def trace_sources(
    paths: Sequence[Path], workspace: WorkspaceContext | None, grouping: GroupingOptions
) -> tuple[list[TraceRow], list[FileError]]:
    """Return the rows of the files under `paths`, and the unreadable files.

    A file that is not in `workspace` gets the pseudonyms that `report` gives it with `grouping`.
    """
    log = InputLog()
    key = workspace or UserPseudonymKey()
    directory = workspace.directory if workspace else resolve_workspace_directory(None).resolve()
    sources = FileSources(paths, (), key, directory, grouping)
    if workspace is None:
        return [row for _, row in _identify_files(sources, log)], log.errors
    source_files, errors = match_source_files(workspace, paths)
    is_all_stored = all(source_file.frames for source_file in source_files)
    rows_by_path = {} if is_all_stored else dict(_identify_files(sources, log))
    rows = []
    for source_file in source_files:
        name = source_file.display_name
        for frame in source_file.frames:
            series = _find_reported_series(workspace, frame)
            study = StudyKey.from_series(series)
            pseudonyms = study.patient_id, study.study_id, series.id
            rows.append(TraceRow(name, frame.name, frame.split.value, *pseudonyms))
        if not source_file.frames:
            row = rows_by_path.get(source_file.path, TraceRow(name, None, None))
            rows.append(row._replace(file=name, frame="not in this workspace"))
    return list(dict.fromkeys(rows)), errors


def _find_reported_series(workspace: WorkspaceContext, frame: Frame) -> Series:
    """A sequence of stills is reported under the series of its first still."""
    if frame.sequence_id is None:
        return frame.series
    with workspace.sessions() as session:
        return list_run_frames(session, frame.sequence_id)[0].series


def _identify_files(sources: FileSources, log: InputLog) -> Iterator[tuple[Path | None, TraceRow]]:
    for series in sources.identify_series(log):
        decoded = series.decoded
        pseudonyms = series.study.patient_id, series.study.study_id, series.series_id
        for file in decoded.stills if isinstance(decoded, StillSequence) else [decoded]:
            yield (
                Path(file.path) if file.path else None,
                TraceRow(file.name, None, None, *pseudonyms),
            )
