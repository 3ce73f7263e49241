"""Reads identifiers and the object's kind from a DICOM header. An invalid value is absent."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pydicom import Dataset
from pydicom.uid import UID

from annotator.imaging.errors import sanitize_errors
from learners.errors import UserError

# For each kind, the patterns of its Modality values and of its SOP class names.
_OTHER_OBJECTS = {
    "CT image": ("CT", r"\bCT\b"),
    "MR image": ("MR", r"\bMR\b"),
    "ultrasound image": ("US|IVUS", "Ultrasound"),
    "OCT image": ("OCT|IVOCT", "Optical Coherence"),
    "nuclear medicine image": ("NM|PT", "Nuclear|Positron|PET"),
    "ECG or pressure trace": ("ECG|HD|EPS", "Waveform"),
    "report": ("SR|DOC|KO", r"\bSR\b|Encapsulated|Document"),
    "DICOMDIR": ("DICOMDIR", "Directory"),
    "3D volume": ("3D", "X-Ray 3D"),
}
_OTHER_2D_IMAGES = {
    "mammogram": ("MG", "Mammography|Breast"),
    "radiograph": ("CR|DX|RG|IO|PX|BMD", "Computed Radiography|Digital X-Ray|Intra-Oral"),
    "endoscopic image": ("ES", "Endoscopic"),
    "photograph": ("XC|OP|DMS", "Photograph"),
    "microscopy image": ("SM|GM|CFM", "Microscop"),
}
_ANGIOGRAPHY_CLASSES = "X-Ray Angiographic|Enhanced XA|Radiofluoroscopic|Enhanced XRF"
# XA, fluoroscopy with its retired codes, and the codes that converters write.
_ANGIOGRAPHY_MODALITIES = ("XA", "RF", "XRF", "DS", "CF", "DF", "VF", "OT", "SC", "")
_REPORT_PAGE = r"report|exam protocol|dose[ _]?(info|summary|record|sheet)"
_PLACEHOLDER = (
    r"(anon[a-z]*|de ?identified|unknown|none|null|n ?a|no|removed|patient|name|id|[0x ])*+"
)
_IDENTIFYING_KEYWORDS = (
    *("PatientName", "OtherPatientNames", "PatientBirthName", "PatientBirthDate"),
    *("PatientID", "OtherPatientIDs", "AccessionNumber", "StudyID", "InstitutionName"),
    *("ReferringPhysicianName", "PerformingPhysicianName", "OperatorsName"),
)


def get_values(header: Dataset, keyword: str) -> list[object]:
    """Return the values of the element `keyword`, or an empty list if it is absent or invalid."""
    with suppress(UserError), sanitize_errors():
        value = header.get(keyword)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return list(value)
        return [] if value is None else [value]
    return []


def get_text(header: Dataset, keyword: str) -> str:
    """Return the values of the element `keyword` joined by spaces, without padding."""
    with suppress(UserError), sanitize_errors():
        return " ".join(map(str, get_values(header, keyword))).strip(" \0")
    return ""


def classify_non_angiogram(header: Dataset) -> str | None:
    """Return the kind of object, such as "MR image", or None if it can be an angiogram.

    The result is a fixed phrase and never text from the file, so it is safe to print.
    """
    uid = get_text(header, "SOPClassUID") or get_text(header.file_meta, "MediaStorageSOPClassUID")
    with sanitize_errors():
        class_name = UID(uid).name if UID(uid).keyword else ""
    modality = get_text(header, "Modality").upper()
    if kind := _match_kind(_OTHER_OBJECTS, modality, class_name):
        return kind
    description = f"{get_text(header, 'ImageType')} {get_text(header, 'SeriesDescription')}"
    if "Secondary Capture" in class_name and re.search(_REPORT_PAGE, description, re.I):
        return "report"
    is_image = "Image Storage" in class_name if class_name else "Rows" in header or not modality
    if not is_image:
        return "DICOM object without an image"
    # Without Rows the file is truncated, possibly inside its class UID, and is reported as such.
    return _classify_image(header, modality, class_name) if "Rows" in header else None


def _match_kind(patterns: dict[str, tuple[str, str]], modality: str, class_name: str) -> str | None:
    for kind, (modalities, classes) in patterns.items():
        if re.fullmatch(modalities, modality) or re.search(classes, class_name):
            return kind
    return None


def _classify_image(header: Dataset, modality: str, class_name: str) -> str | None:
    """Return the kind of a 2D image, or None if it can be an angiogram."""
    if kind := _match_kind(_OTHER_2D_IMAGES, modality, class_name):
        return kind
    if get_text(header, "RecognizableVisualFeatures").upper() == "YES":
        return "photograph"
    if re.search(_ANGIOGRAPHY_CLASSES, class_name):
        return None
    if get_text(header, "ConversionType").upper() in ("SD", "DRW"):
        return "scanned document or drawing"
    has_generic_class = not class_name or "Secondary Capture" in class_name
    is_accepted = has_generic_class and modality in _ANGIOGRAPHY_MODALITIES
    return None if is_accepted else "image of another modality"


def has_burned_in_text(header: Dataset) -> bool:
    """Return whether the header declares burned-in text or a screen save."""
    is_flagged = get_text(header, "BurnedInAnnotation").upper() in ("YES", "Y", "TRUE", "1")
    return is_flagged or "SCREEN SAVE" in get_text(header, "ImageType").upper()


def list_identifiers(header: Dataset) -> list[str]:
    """Return the names, ids and dates in `header` that must not appear in a message."""
    return [value for keyword in _IDENTIFYING_KEYWORDS if (value := get_text(header, keyword))]


def get_patient_key(header: Dataset) -> str | None:
    """Return the raw key that groups files by patient: the id, else the name, else the study UID.

    Placeholders are ignored. An anonymiser gives them to every patient, which would put all
    patients in one split.
    """
    if identifier := _normalize_identifier(get_text(header, "PatientID")):
        return f"id {identifier}"
    if identifier := _normalize_identifier(get_text(header, "PatientName")):
        return f"name {identifier}"
    study = get_text(header, "StudyInstanceUID") or get_text(header, "SeriesInstanceUID")
    return f"study {study}" if study else None


def _normalize_identifier(value: str) -> str:
    """Return the lower-case words of `value`, or an empty string for a placeholder."""
    words = " ".join(re.findall(r"[^\W_]+", value.casefold()))
    return "" if re.fullmatch(_PLACEHOLDER, words) else words
