"""Identifies DICOM CT images whose pixels are not the attenuation of one slice."""

import re

from pydicom import Dataset

from annotator.imaging.dicom.header import get_text, get_values

_PROJECTION = re.compile(
    r"\b(MIP|MINIP|M(AX|IN) IP|PROJECTION|VRT|SSD|CPR|CURVED|(VOLUME|SURFACE) RENDER\w*)\b"
)
_MATERIAL_MAP = re.compile(
    r"\b(MAT (SPECIFIC|REMOVED|MODIFIED|FRACTIONAL|VALUE BASED)|EFF ATOMIC NUM|ELECTRON DENSITY"
    r"|IODINE (MAP|DENSITY|(NO )?WATER)|VNC|VUE|Z ?EFF\w*|SUBTRACTION)\b"
)
# "US" means unspecified, which scanners also write for HU. The values then decide.
_HOUNSFIELD_RESCALE_TYPE = re.compile(r"|H ?U|US|HOUNSFIELD.*")


def get_derived_kind(header: Dataset) -> str | None:
    """Return the name under which this CT image is skipped, or None for a slice in HU."""
    is_monochrome = get_text(header, "PhotometricInterpretation").upper()[:4] in ("MONO", "")
    if not is_monochrome or get_text(header, "SamplesPerPixel") not in ("1", ""):
        return "colour CT rendering"
    image_type = _get_words(header, "ImageType")
    description = f"{image_type} {_get_words(header, 'VolumeBasedCalculationTechnique')}"
    if image_type.startswith("DERIVED"):
        description += f" {_get_words(header, 'SeriesDescription')}"
    if _PROJECTION.search(description):
        return "CT projection or rendering, such as a MIP"
    rescale_types = (_get_words(item, "RescaleType") for item in _get_rescale_datasets(header))
    is_hounsfield = all(map(_HOUNSFIELD_RESCALE_TYPE.fullmatch, rescale_types))
    if _MATERIAL_MAP.search(description) or not is_hounsfield:
        return "CT map not in Hounsfield units, such as an iodine map"
    return None


def _get_words(header: Dataset, keyword: str) -> str:
    return " ".join(re.findall(r"[A-Z0-9]+", get_text(header, keyword).upper()))


def _get_rescale_datasets(header: Dataset) -> list[Dataset]:
    groups = (
        *get_values(header, "SharedFunctionalGroupsSequence"),
        *get_values(header, "PerFrameFunctionalGroupsSequence")[:1],
    )
    return [header] + [
        item
        for group in groups
        if isinstance(group, Dataset)
        for item in get_values(group, "PixelValueTransformationSequence")
        if isinstance(item, Dataset)
    ]
