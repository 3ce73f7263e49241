"""Infers the patient id from a NIfTI file's name or directory."""

import re

from annotator.formats.volumes.mask_pairs import NiftiPair

_PATIENT_ID = re.compile(r"(?<![^\W_])(sub|subject|patient|pat|pt|p)[ _-]?\d+(?![^\W_])", re.I)
_ACQUISITION = (
    r"(c?cta|ct|scan|series|study|visit|ses|session|phase|tp|t|run|vol|volume|img|image"
    r"|baseline|follow[ _-]?up|pre|post|sys|systole|dia|diastole|ed|es)[ _-]?\d*"
)
_DATE = r"(19|20)\d\d[ ._-]?[01]\d[ ._-]?[0-3]\d"
_ACQUISITION_SUFFIX = re.compile(
    rf"((?<=\d)|(?=[ ._-]+{_DATE}))([ ._-]+({_DATE}|{_ACQUISITION}))+$", re.IGNORECASE
)
_ACQUISITION_NAME = re.compile(rf"{_DATE}|{_ACQUISITION}", re.IGNORECASE)


def infer_patient(pair: NiftiPair, *, is_name_repeated: bool) -> str | None:
    """Return the patient's raw id, such as sub-07 for sub-07_ses-2 and 12 for 12_followup.

    Any other numbered case is a patient of its own, unless each split may count from 1.
    `is_name_repeated` is true if an image in another directory has the same case name.
    """
    name = pair.case or pair.directory.name
    # In 7/scan1.nii.gz, the file name identifies the scan and the directory the patient.
    if _ACQUISITION_NAME.fullmatch(pair.case):
        if _is_id(pair.directory.name):
            name = pair.directory.name
        elif is_name_repeated:
            return None
    if match := _PATIENT_ID.search(name):
        return name[: match.end()]
    patient = _ACQUISITION_SUFFIX.sub("", name)
    return patient if re.search(r"\d", name) and (patient != name or not pair.split) else None


def _is_id(directory_name: str) -> bool:
    is_numbered = re.fullmatch(r"(case[ _-]?|s)?\d+", directory_name, re.IGNORECASE)
    return bool(is_numbered or _PATIENT_ID.fullmatch(directory_name))
