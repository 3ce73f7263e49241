"""`write_report`, which writes the lesion report of files, of a PACS query or of a workspace."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from annotator.api.arguments import StrPath
from annotator.api.workspace import Workspace
from annotator.imaging.dicomweb.source import PacsSource, partition_sources
from annotator.imaging.records import FileError
from annotator.ingestion.options import GroupingOptions
from annotator.reports.lesions.analysis import SeriesAnalyzer
from annotator.reports.lesions.pseudonym_key import UserPseudonymKey
from annotator.reports.lesions.sources import FileSources, read_workspace_series
from annotator.reports.lesions.subjects import SubjectTable
from annotator.reports.lesions.writer import LESIONS_FILE_NAME, PATIENTS_FILE_NAME, ReportWriter
from annotator.store.queries.reports import count_reader_annotations
from annotator.workspace import Pseudonymizer
from learners.errors import UserError
from learners.plurals import format_count
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

if TYPE_CHECKING:
    import pandas as pd

FRENCH_SIZE_RANGE = (3, 10)
IGNORED_ANNOTATIONS_NOTE = "This report is the model's. For the workspace's readings, omit the path"
_TEXT_COLUMNS = (
    *("patient", "study", "series", "segment"),
    *("lm_segment", "lad_segment", "lcx_segment", "rca_segment"),
)


@dataclass(frozen=True)
class ReportResult:
    """A written report.

    Attributes:
        pages: The HTML page of each study, in the order of patients.csv.
        notes: Lines on what was skipped, unmatched or not seen.
        errors: The inputs that could not be read, and are missing from the report.
    """

    directory: Path
    pages: Sequence[Path]
    lesion_count: int
    notes: Sequence[str]
    errors: Sequence[FileError]

    def __str__(self) -> str:
        studies = format_count(len(self.pages), "study", "studies")
        return f"Wrote {format_count(self.lesion_count, 'lesion')} of {studies} to {self.directory}"

    def read_lesions(self) -> pd.DataFrame:
        """Return lesions.csv, with one row for each lesion of a study."""
        return _read_table(self.directory / LESIONS_FILE_NAME)

    def read_patients(self) -> pd.DataFrame:
        """Return patients.csv, with one row for each study."""
        return _read_table(self.directory / PATIENTS_FILE_NAME)


def write_report(
    output_directory: StrPath,
    sources: StrPath | PacsSource | Iterable[StrPath | PacsSource] | None = None,
    *,
    workspace: Workspace | StrPath | None = None,
    model: StrPath | None = None,
    subjects: StrPath | None = None,
    catheter_french: float | None = None,
    patient_pattern: str | None = None,
    metadata: StrPath | None = None,
    allow_burned_in: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ReportResult:
    """Write lesions.csv, patients.csv and a page for each study, as `annotator report` does.

    Args:
        output_directory: A new or empty directory, which is left unchanged on failure.
        sources: Files, directories and PACS queries, which the model labels. None reports the
            workspace, where readers' annotations replace the model's.
        workspace: Supplies the served models and the pseudonym key. With `sources`, the default
            workspace need not exist.
        model: The stenosis model, as for `Workspace.load_model`.
        subjects: A table with the columns patient_id and subject, whose codes replace pseudonyms.
        catheter_french: The catheter's size, to calibrate the series whose header does not.
        patient_pattern: With `metadata` and `allow_burned_in`, as for `Workspace.add`.

    Raises:
        UserError: An argument is invalid, or there is no readable angiogram.
    """
    paths, pacs_sources = partition_sources(sources or ())
    if not paths and (patient_pattern or metadata):
        raise UserError("--patient-pattern and --metadata need a PATH; see `annotator resplit`")
    _check_french_size(catheter_french)
    workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    if sources is None and not workspace.exists():
        raise UserError(f"give a PATH or --workspace; {workspace.directory} is no workspace")
    subject_table = SubjectTable(Path(subjects)) if subjects else None
    stenosis_model = workspace.load_model(model)
    segment_model = workspace.load_model(task=Task.SEGMENTS)
    analyzer = SeriesAnalyzer(stenosis_model.suggester, segment_model.suggester, catheter_french)
    key = select_pseudonym_key(workspace)
    writer = ReportWriter(analyzer, key, stenosis_model.directory.name, subject_table)
    if sources is None:
        inputs = read_workspace_series(workspace.context, writer.log, progress)
    else:
        grouping = GroupingOptions(patient_pattern, Path(metadata) if metadata else None)
        files = FileSources(
            paths,
            pacs_sources,
            key,
            workspace.directory.resolve(),
            grouping,
            allow_burned_in,
        )
        inputs = files.read_series(writer.log, progress)
    directory = Path(output_directory)
    writer.write(inputs, directory, progress)
    key_path = key.path if isinstance(key, UserPseudonymKey) else workspace.directory
    notes = [*writer.log.notes, f"The pseudonyms come from the key in {key_path}"]
    if sources is not None and _has_annotations(workspace):
        notes.append(IGNORED_ANNOTATIONS_NOTE)
    pages = [directory / name for name in writer.page_names]
    return ReportResult(directory, pages, writer.lesion_count, notes, writer.log.errors)


def select_pseudonym_key(workspace: Workspace) -> Pseudonymizer:
    """Return the key of `workspace` if that exists, and else the user's own."""
    return workspace.context if workspace.exists() else UserPseudonymKey()


def _has_annotations(workspace: Workspace) -> bool:
    if not workspace.exists():
        return False
    with workspace.context.sessions() as session:
        return bool(count_reader_annotations(session, Task.STENOSIS))


def _check_french_size(size: float | None) -> None:
    min_size, max_size = FRENCH_SIZE_RANGE
    if size is not None and not min_size <= size <= max_size:
        raise UserError(f"--catheter-french {size:g} is not from {min_size} to {max_size}")


def _read_table(path: Path) -> pd.DataFrame:
    import pandas as pd

    return pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str))
