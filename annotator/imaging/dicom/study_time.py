"""Reads the start of a study from a DICOM header."""

from contextlib import suppress
from datetime import datetime, time

from pydicom import Dataset
from pydicom.valuerep import DA, TM

from annotator.imaging.dicom.header import get_text

# Anonymisers replace every date with one such as 1900-01-01 or 1970-01-01.
_MIN_YEAR = 1971


def read_study_time(header: Dataset) -> datetime | None:
    """Return the local start of the study, or None without a valid Study Date.

    A missing or invalid Study Time gives midnight.
    """
    study_date, time_of_day = None, None
    with suppress(ValueError):
        study_date = DA(get_text(header, "StudyDate"))
        time_of_day = TM(get_text(header, "StudyTime").replace(":", ""))
    if study_date is None or study_date.year < _MIN_YEAR:
        return None
    return datetime.combine(study_date, time_of_day or time())
