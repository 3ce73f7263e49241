"""Parses patient ids from file names, and decides whether a name is safe to store."""

import re
from pathlib import PurePath

# Words that describe data and are no common surname. Any other word may be a person's name.
SAFE_WORDS = frozenset(
    """
    all angio angiogram angiograms angiography annotated annotation annotations artery aug
    augmented background cases cine copy coronary crop cropped ct data dataset dicom empty eval
    example export extra file files fit flip flipped frame frames healthy holdout ica image images
    imagestr imagests imagesval img imgs input jpeg jpegimages jpg keyframe label labeled labelled
    labels lca lcx left lesion lesions neg negative nii nonlesion normal old orig original other
    out phantom photo pic pics picture pictures png pos positive raw rca right rotated run sample
    samples scan scans segments seq sequence series set slice stenosis study syntax synthetic task
    test testing train training unlabeled unlabelled val valid validation vessel vessels video
    videos view xa xca
    """.split()  # noqa: SIM905 (a list literal would take a line for each word)
)
# These describe data too, so they do not group files, but a stem that has one is not stored.
_SURNAME_WORDS = frozenset(
    {"case", "gray", "grey", "held", "im", "key", "lad", "lao", "new", "rao", "still", "stills"}
)
GENERIC_WORDS = SAFE_WORDS | _SURNAME_WORDS
# nnU-Net's case identifiers, such as `case_001_0000`.
_CASE_PREFIX = re.compile(r"^case_?(?=\d)")
# Roboflow appends the original suffix and a hash, and Label Studio prepends an upload id.
_TOOL_AFFIXES = re.compile(r"^[0-9a-f]{8}-(?![0-9a-f]{4}-)|(_[a-z]{3,4})?\.rf\.[0-9a-f]+$", re.I)
_PUBLIC_STEMS = (
    re.compile(r"(?P<series>(?P<patient>p\d{1,3})_v\d{1,3})_\d{5}(?!\d)"),  # CADICA
    re.compile(r"(?P<series>(?P<patient>14_\d{3})_\d{1,3})_\d{4}(?!\d)"),  # Danilov et al.
)
_PUBLIC_PATIENT = re.compile(r"p\d{1,3}|14_\d{3}")
_NUMBERED_PATIENT = re.compile(r"(?<![a-z])(?:patient|pat|pt|subject|sub)[-_ ]?(\d+)", re.I)
_COUNTER = re.compile(r"0*\d{1,4}")
_YEAR = re.compile(r"(19|20)\d\d")
MAX_NUMBER_COUNT = 2


def get_stem(file_name: str) -> str:
    """Return `file_name` without its suffix and without what labelling tools add to it."""
    return strip_tool_affixes(PurePath(file_name.removesuffix(".gz")).stem)


def strip_tool_affixes(stem: str) -> str:
    """Return `stem` without Roboflow's suffix and hash, or Label Studio's upload id."""
    return _TOOL_AFFIXES.sub("", stem) or stem


def parse_public_stem(stem: str) -> tuple[str, str] | None:
    """Return the patient and series in a stem that follows CADICA's or Danilov's pattern."""
    match = next(filter(None, (pattern.match(stem.lower()) for pattern in _PUBLIC_STEMS)), None)
    return (match["patient"], match["series"]) if match else None


def find_numbered_patient(path: PurePath) -> str | None:
    """Return the patient that the innermost part such as `patient_07` of `path` names."""
    numbers = _NUMBERED_PATIENT.findall(path.as_posix())
    return normalize_patient(f"patient {numbers[-1].lstrip('0')}") if numbers else None


def normalize_patient(text: str) -> str:
    """Spell a patient id as the importers do, so that it matches DICOM's and the public sets'."""
    folded = text.strip().casefold()
    if _PUBLIC_PATIENT.fullmatch(folded):
        return folded
    return "id " + " ".join(re.findall(r"[^\W_]+", folded))


def is_safe_stem(stem: str) -> bool:
    """Return whether `stem` can hold no name, initials, date or record number."""
    if any(pattern.fullmatch(stem) for pattern in _PUBLIC_STEMS):
        return True
    if not re.fullmatch(r"[\w ().-]+", stem, re.ASCII):
        return False
    numbers = re.findall(r"\d+", stem)
    words = re.findall(r"[a-z]+", _CASE_PREFIX.sub("", stem).lower())
    unknown_words = [word for word in words if word not in SAFE_WORDS]
    may_be_date = len(numbers) > MAX_NUMBER_COUNT or (
        len(numbers) > 1 and any(map(_YEAR.fullmatch, numbers))
    )
    return (
        len("".join(unknown_words)) <= 1
        and all(map(_COUNTER.fullmatch, numbers))
        and not may_be_date
    )
