"""Naming a report's studies: subject codes, baseline and follow-up, and file names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from annotator.ingestion.frames import get_short_name
from annotator.reports.lesions.findings import StudyKey

MAX_FILE_NAME_PATIENT_LENGTH = 32


@dataclass(frozen=True)
class StudyLabel:
    """How a study is named in a report.

    Attributes:
        patient: The subject code, else the pseudonym, or None if the patient is unknown.
        visit: 1 for the patient's first study in the report. None if their order is unknown.
        days_from_baseline: The calendar days since that study. None if a date is unknown.
    """

    key: StudyKey
    patient: str | None
    visit: int | None = None
    days_from_baseline: int | None = None

    @property
    def file_name(self) -> str:
        """The page's name, which is valid on Windows and unique even where case is ignored."""
        patient = re.sub(r"[^\w-]+", "-", self.patient or "").strip("-") or "unknown"
        visit = f"_visit{self.visit}" if self.visit else ""
        study = get_short_name(self.key.study_id)
        return f"{patient[:MAX_FILE_NAME_PATIENT_LENGTH]}{visit}_{study}.html"


def label_studies(
    shifted_days: Mapping[StudyKey, float | None], subject_codes: Mapping[str, str]
) -> list[StudyLabel]:
    """Return a label for each study, by patient and then by visit.

    Args:
        shifted_days: Each study's date-shifted start, or None if it is unknown.
        subject_codes: The codes that replace pseudonyms, by pseudonym.
    """
    studies_by_patient: defaultdict[str, list[StudyKey]] = defaultdict(list)
    labels = []
    for key in shifted_days:
        if key.patient_id:
            studies_by_patient[key.patient_id].append(key)
        else:
            labels.append(StudyLabel(key, None))
    for patient_id, keys in studies_by_patient.items():
        patient = subject_codes.get(patient_id, patient_id)
        labels += _label_visits(patient, keys, [shifted_days[key] for key in keys])
    return sorted(
        labels, key=lambda label: (label.patient or "", label.visit or 0, label.file_name)
    )


def _label_visits(
    patient: str, keys: Sequence[StudyKey], shifted_days: Sequence[float | None]
) -> list[StudyLabel]:
    """One study without a date, or two with the same start, leave the whole order unknown."""
    known_days = sorted({day for day in shifted_days if day is not None})
    if len(keys) == 1 and keys[0].has_study_id:
        return [StudyLabel(keys[0], patient, 1, 0)]
    return [
        StudyLabel(key, patient, known_days.index(day) + 1, int(day) - int(known_days[0]))
        if day is not None and len(known_days) == len(keys)
        else StudyLabel(key, patient)
        for key, day in zip(keys, shifted_days, strict=True)
    ]
