"""Writes a SEG for each original instance that has regions, and a report for each study."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from pydicom import Dataset

from annotator.exporting.dicom.destinations import StoreObject
from annotator.exporting.dicom.findings import FindingCollector, Omission
from annotator.exporting.dicom.originals import OriginalInstance
from annotator.exporting.dicom.segmentation import build_instance_segmentation
from annotator.exporting.dicom.structured_report import build_structured_report
from annotator.imaging.dicom.reader import DicomSeries
from annotator.imaging.dicomweb.server import ServerError
from annotator.imaging.discovery.scan import ScanResult, SkipReason, format_skip_counts
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.records import FileError
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.plurals import format_count
from learners.regions import Author
from learners.tasks import Task

_INVALID_HEADER_MESSAGE = "no valid DICOM object can be derived from this header"


@dataclass
class DicomExportResult:
    """The outcome of `export_dicom`. `str()` gives one line.

    Attributes:
        model_labelled_count: How many of the segmentations and reports are model output.
        notes: What was left out, and why.
        errors: The originals that could not be read, and the objects that could not be stored.
    """

    segmentation_count: int = 0
    report_count: int = 0
    model_labelled_count: int = 0
    notes: list[str] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)

    def __str__(self) -> str:
        model_count = self.model_labelled_count
        return (
            f"Exported {format_count(self.segmentation_count, 'segmentation')} and "
            f"{format_count(self.report_count, 'structured report')}"
            + (f", {model_count:,} of them model-labelled." if model_count else ".")
        )


class DicomExporter:
    """Passes the results of `task` to `store_object`. One object's failure stops no other study."""

    def __init__(
        self,
        workspace: WorkspaceContext,
        task: Task,
        store_object: StoreObject,
        *,
        readers_only: bool,
    ) -> None:
        self._workspace = workspace
        self._task = task
        self._store_object = store_object
        self._collector = FindingCollector(workspace, task, readers_only=readers_only)
        self._result = DicomExportResult()
        self._skip_counts: Counter[SkipReason] = Counter()
        self._instances_by_study: defaultdict[str, dict[str, OriginalInstance]] = defaultdict(dict)

    def export_originals(self, originals: Iterable[ScanResult]) -> DicomExportResult:
        """Store each SEG as its original is read, and then the reports that refer to them.

        Raises:
            UserError: No original has results, or a server is unavailable.
        """
        result = self._result
        for original in originals:
            if isinstance(original, DicomSeries):
                with self._record_error(original.name):
                    self._export_instance(original)
            elif isinstance(original, FileError):
                result.errors.append(original)
            else:
                reason = original if isinstance(original, SkipReason) else SkipReason("not DICOM")
                self._skip_counts[reason] += 1
        for study_number, instances in enumerate(self._instances_by_study.values(), 1):
            self._export_reports(f"study-{study_number:04}", list(instances.values()))
        result.notes += filter(None, [format_skip_counts(+self._skip_counts)])
        if not (result.report_count or result.errors):
            raise UserError(". ".join([f"no original has {self._task} results", *result.notes]))
        return result

    def _export_instance(self, original: DicomSeries) -> None:
        results = self._collector.collect_findings(original)
        if isinstance(results, Omission):
            self._skip_counts[SkipReason(results.value)] += 1
            return
        instance = OriginalInstance.from_series(self._workspace, original, self._task, results)
        study_uid = instance.header.StudyInstanceUID
        instances = self._instances_by_study[study_uid]
        if instance.key in instances:
            return
        if instance.region_findings:
            study_number = list(self._instances_by_study).index(study_uid) + 1
            name = f"study-{study_number:04}/seg-{len(instances) + 1:03}-{results.author}.dcm"
            self._store(partial(build_instance_segmentation, instance), name, results.author)
            self._result.segmentation_count += 1
        instances[instance.key] = instance
        self._skip_counts[SkipReason(f"frame that is {Omission.UNRESOLVED}")] += (
            results.unresolved_frame_count
        )

    def _export_reports(self, study_name: str, instances: list[OriginalInstance]) -> None:
        """Readers' results and model output never share a document."""
        for author in Author:
            if own := [instance for instance in instances if instance.results.author is author]:
                name = f"{study_name}/report-{author}.dcm"
                with self._record_error(name):
                    self._store(partial(build_structured_report, own), name, author)
                    self._result.report_count += 1

    def _store(self, build_object: Callable[[], Dataset], name: str, author: Author) -> None:
        with sanitize_errors(_INVALID_HEADER_MESSAGE):
            dataset = build_object()
        self._store_object(dataset, name)
        self._result.model_labelled_count += author is Author.MODEL

    @contextmanager
    def _record_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except ServerError:
            raise
        except UserError as error:
            self._result.errors.append(FileError(name, str(error)))
