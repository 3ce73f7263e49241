"""The schema of a COCO document, including the fields that our own exports add."""

from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat, NonNegativeInt

from annotator.imaging.records import Acquisition
from learners.regions import Author
from learners.shapes import Mask
from learners.tasks import STENOSIS, SYNTAX_SEGMENTS

ARCADE_CLASS_NAMES = [*SYNTAX_SEGMENTS, STENOSIS]
EXPORT_DESCRIPTION = "Written by angio-annotator"
JsonObject = dict[str, object]


def normalize_id(value: object) -> str:
    """Return an id as a string, so that 7, 7.0 and "7" are equal."""
    if not isinstance(value, str | int | float):
        raise ValueError(f"must be a number or text, not {type(value).__name__}")
    return str(value).strip().removesuffix(".0")


def serialize_rle(mask: Mask) -> JsonObject:
    """Return `mask` as the compressed RLE object of COCO and pycocotools."""
    return {"size": list(mask.size_hw), "counts": mask.counts}


_Id = Annotated[str, BeforeValidator(normalize_id)]


class CocoCategory(BaseModel):
    id: _Id
    name: _Id


class CocoImage(BaseModel):
    id: _Id
    file_name: str
    height: int | None = None
    width: int | None = None
    patient: _Id | None = None
    series: _Id | None = None
    acquisition: Acquisition = Acquisition()
    model_labelled: bool = False
    credit: str | None = None


class CocoRle(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


class CocoMeasurement(BaseModel):
    minimal_diameter_px: FiniteFloat = Field(ge=0)
    reference_diameter_px: FiniteFloat = Field(gt=0)
    length_px: FiniteFloat = Field(ge=0)


class CocoAnnotation(BaseModel):
    category_id: _Id
    segmentation: list[list[float]] | list[float] | CocoRle | None = None
    bbox: list[float] | None = None
    shape: str | None = None
    score: FiniteFloat | None = None
    grade: str | None = None
    reader_percent: FiniteFloat | None = None
    is_stent: bool = False
    lesion_attributes: dict[str, str] = {}
    segment: _Id | None = None
    segment_by: Author | None = None
    measurement: CocoMeasurement | None = None
    attributes: object = None

    def get_attribute(self, name: str) -> str:
        """Return one of CVAT's `attributes`, such as a box's rotation, or "" if it is absent."""
        return str(self.attributes.get(name) or "") if isinstance(self.attributes, dict) else ""


class CocoDocument(BaseModel):
    """A COCO file. `annotations` stay raw, so that an invalid one withholds only its frame."""

    info: object = None
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[JsonObject]

    def get_info(self, key: str) -> object:
        """Return `info[key]`, or None if it is absent."""
        return self.info.get(key) if isinstance(self.info, dict) else None

    @cached_property
    def class_name_by_id(self) -> dict[str, str]:
        return {category.id: category.name for category in self.categories}

    @property
    def is_own_export(self) -> bool:
        return self.get_info("description") == EXPORT_DESCRIPTION

    @property
    def is_from_label_studio(self) -> bool:
        return self.get_info("contributor") == "Label Studio"
