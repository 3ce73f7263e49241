"""Writing a report directory, with one series or one study in memory at a time."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from annotator.reports.lesions import tables
from annotator.reports.lesions.analysis import SeriesAnalyzer, SeriesInput
from annotator.reports.lesions.findings import SeriesFindings, StudyKey
from annotator.reports.lesions.merging import StudyFindings, merge_series
from annotator.reports.lesions.page import render_page
from annotator.reports.lesions.sources import InputLog
from annotator.reports.lesions.studies import StudyLabel, label_studies
from annotator.reports.lesions.subjects import SubjectTable
from annotator.risk.tabular.writer import open_csv_writer
from annotator.workspace import Pseudonymizer
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.files import stage_directory
from learners.protocol import ProgressCallback

LESIONS_FILE_NAME = "lesions.csv"
PATIENTS_FILE_NAME = "patients.csv"


class _FindingsSpool:
    """Keeps findings in an unnamed temporary file, since a study's series come in any order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[StudyKey, list[int]] = {}
        self.shifted_days: dict[StudyKey, float | None] = {}

    def append(self, series: SeriesInput, findings: SeriesFindings) -> None:
        self._offsets.setdefault(series.study, []).append(self._file.tell())
        pickle.dump(findings, self._file)
        days = (self.shifted_days.get(series.study), series.shifted_study_day)
        self.shifted_days[series.study] = min(filter(None, days), default=None)

    def read_study(self, key: StudyKey) -> Iterator[SeriesFindings]:
        for offset in self._offsets[key]:
            self._file.seek(offset)
            yield pickle.load(self._file)


@dataclass
class ReportWriter:
    """Writes one report.

    Attributes:
        key: Made the pseudonyms, and matches the ids of `subjects` to them.
        model_name: The stenosis model's name, for the pages.
        log: Collects the unreadable inputs and the notes for the user.
        page_names: The pages written so far.
    """

    analyzer: SeriesAnalyzer
    key: Pseudonymizer
    model_name: str
    subjects: SubjectTable | None = None
    log: InputLog = field(default_factory=InputLog)
    page_names: list[str] = field(default_factory=list)
    lesion_count: int = 0
    _note_counts: Counter[str] = field(default_factory=Counter)

    def write(
        self, inputs: Iterable[SeriesInput], output_directory: Path, progress: ProgressCallback
    ) -> None:
        """Analyse `inputs`, and write the tables and pages atomically.

        Raises:
            UserError: `output_directory` is not new or empty, or `inputs` hold no series.
        """
        with stage_directory(output_directory) as directory, TemporaryFile(dir=directory) as file:
            spool = _FindingsSpool(file)
            for series in inputs:
                spool.append(series, self.analyzer.analyze_series(series))
            if not spool.shifted_days:
                causes = [*map(str, self.log.errors[:3]), *self.log.notes]
                raise UserError(". ".join(["no angiogram was found to report on", *causes]))
            labels = label_studies(spool.shifted_days, self._match_subjects(spool.shifted_days))
            studies = (
                (label, merge_series(list(spool.read_study(label.key))))
                for label in iterate_with_progress(labels, progress, "writing")
            )
            self._write_studies(studies, directory)
        self.log.notes += [f"{note}: {count:,}" for note, count in (+self._note_counts).items()]

    def _match_subjects(self, keys: Iterable[StudyKey]) -> dict[str, str]:
        if self.subjects is None:
            return {}
        patient_ids = {key.patient_id for key in keys if key.patient_id}
        codes = self.subjects.match_patients(patient_ids, self.key)
        note = f"Patients without a code in {self.subjects.name}, who keep their pseudonyms"
        self._note_counts[note] = len(patient_ids) - len(codes)
        return codes

    def _write_studies(
        self, studies: Iterable[tuple[StudyLabel, StudyFindings]], directory: Path
    ) -> None:
        with (
            open_csv_writer(directory / LESIONS_FILE_NAME) as write_lesion,
            open_csv_writer(directory / PATIENTS_FILE_NAME) as write_study,
        ):
            write_lesion(tables.LESION_COLUMNS)
            write_study(tables.STUDY_COLUMNS)
            for label, study in studies:
                for row in tables.build_lesion_rows(label, study):
                    write_lesion([row.get(column) for column in tables.LESION_COLUMNS])
                row = tables.build_study_row(label, study)
                write_study([row.get(column) for column in tables.STUDY_COLUMNS])
                page = render_page(label, study, self.model_name)
                (directory / label.file_name).write_text(page, encoding="utf-8")
                self.page_names.append(label.file_name)
                self.lesion_count += len(study.lesions)
                self._count_gaps(label, study)

    def _count_gaps(self, label: StudyLabel, study: StudyFindings) -> None:
        counts = self._note_counts
        counts["Studies with an artery that could not be assessed"] += not study.is_complete
        counts.update(f'Studies flagged "{flag}"' for flag in tables.list_study_flags(label, study))
        if self.analyzer.catheter_french:
            note = "Series without millimetres, because no catheter could be measured"
            counts[note] += sum(series.calibration is None for series in study.series)
