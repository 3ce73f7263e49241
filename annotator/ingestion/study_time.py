"""Date shifting, which keeps the intervals between a patient's studies and hides their dates."""

from collections.abc import Callable

from annotator.ingestion.options import FileOrigin

_SHIFT_RANGE_DAYS = 1_000_000


def shift_study_time(origin: FileOrigin, pseudonymize: Callable[[str, str], str]) -> float | None:
    """Return the study's start in days from a secret epoch, or None if it is unknown.

    The epoch is a keyed hash of the patient's raw id, which is never stored. Values are therefore
    comparable only within one patient, and a workspace with its key does not reveal a date.
    """
    if not (origin.patient and origin.study_time):
        return None
    shift_days = int(pseudonymize("date shift", origin.patient), 16) % _SHIFT_RANGE_DAYS
    start = origin.study_time
    return start.toordinal() + shift_days + (start.hour + start.minute / 60) / 24
