"""`Region`, a labelled shape on a frame, with its attributes; and `Suggestion`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from learners.shapes import Float32Array, Mask, Shape, SizeHW, rasterize_union
from learners.tasks import SEGMENT_NAMES, VESSEL, Task


class Grade(StrEnum):
    """CADICA's bands of percent diameter stenosis."""

    P0_20 = "p0_20"
    P20_50 = "p20_50"
    P50_70 = "p50_70"
    P70_90 = "p70_90"
    P90_98 = "p90_98"
    P99 = "p99"
    P100 = "p100"

    @classmethod
    def from_percent(cls, percent: float) -> Grade:
        """Return the grade of `percent` after rounding to a whole number, as it is displayed."""
        upper_limits = (20, 50, 70, 90, 99, 100)
        return list(cls)[sum(round(percent) >= limit for limit in upper_limits)]

    @property
    def is_mild(self) -> bool:
        """Whether the grade is below 50%."""
        return self in (Grade.P0_20, Grade.P20_50)

    @property
    def caption(self) -> str:
        """The band as a clinician writes it, such as "50-69%"."""
        captions = ("<20%", "20-49%", "50-69%", "70-89%", "90-98%", "99%", "100%")
        return captions[list(Grade).index(self)]


@dataclass(frozen=True)
class Measurement:
    """A lesion's minimal lumen diameter, the reference diameter there, and its length."""

    minimal_diameter_px: float
    reference_diameter_px: float
    length_px: float

    @property
    def percent(self) -> float:
        """The percent diameter stenosis, from 0 to 100."""
        return 100 * max(0.0, 1 - self.minimal_diameter_px / self.reference_diameter_px)

    @property
    def grade(self) -> Grade:
        """The grade that contains `percent`."""
        return Grade.from_percent(self.percent)


class Author(StrEnum):
    """Who made a value. The automatic measurement counts as a model."""

    PERSON = "person"
    MODEL = "model"


@dataclass(frozen=True)
class Region:
    """A labelled shape.

    One rule classifies a stenosis region on screen, in training and in every export: it is a
    stenosis of 50% or more unless its author graded it lower (`is_mild`). `measurement` never
    changes the class and never becomes a `grade`, because it underestimates many severe lesions.

    Attributes:
        score: A model's confidence. A person's region has none.
        grade: The band that the region's author chose, if any. `P100` is a total occlusion.
        measurement: The automatic measurement of `shape`, also on a person's region.
        segment: The SYNTAX segment that contains the lesion.
        segment_author: Who named `segment`. A predicted segment remains the model's after a
            reader accepts the outline.
        reader_percent: The percent diameter stenosis that a person typed. `grade` contains it.
        is_stent: Whether a person marked it as a stent. With a grade, it is an in-stent lesion.
        attributes: A person's choices for the site's `lesion_attributes`, by attribute name.
    """

    label: str
    shape: Shape
    score: float | None = None
    grade: Grade | None = None
    measurement: Measurement | None = None
    segment: str | None = None
    segment_author: Author = Author.MODEL
    reader_percent: float | None = None
    is_stent: bool = False
    attributes: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.reader_percent is None:
            return
        if not 0 <= self.reader_percent <= 100:
            raise ValueError(f"the percentage {self.reader_percent:g} is not from 0 to 100")
        if self.grade is not Grade.from_percent(self.reader_percent):
            raise ValueError(
                f"the percentage {self.reader_percent:g} contradicts the grade {self.grade}"
            )

    @property
    def is_mild(self) -> bool:
        """Whether it is graded under 50% or an ungraded stent: stored, but not a positive."""
        return self.grade.is_mild if self.grade else self.is_stent

    @property
    def is_occlusion(self) -> bool:
        """Whether its author marked it as a total occlusion."""
        return self.grade is Grade.P100

    @property
    def segment_name(self) -> str | None:
        """The clinical name of `segment`, such as "mid RCA"."""
        return self.segment and SEGMENT_NAMES.get(self.segment, f"segment {self.segment}")


Regions = tuple[Region, ...]


@dataclass(frozen=True)
class Suggestion:
    """A model's prediction for one frame.

    Attributes:
        regions: The regions to show.
        uncertainty: From 0 to 1. Frame selection ranks by it.
        doubtful: The candidates whose score is below the display threshold.
        embedding: A feature vector for diversity sampling. It may be empty.
    """

    regions: Regions
    uncertainty: float = 0.0
    doubtful: Regions = ()
    embedding: Float32Array = field(default_factory=lambda: np.zeros(0, np.float32), compare=False)


def derive_vessel_labels(labels: Mapping[Task, Regions], size_hw: SizeHW) -> Mapping[Task, Regions]:
    """Return `labels` with the union of its segments as vessels, unless it has vessels."""
    if Task.VESSELS in labels or Task.SEGMENTS not in labels:
        return labels
    vessel_mask = rasterize_union((segment.shape for segment in labels[Task.SEGMENTS]), size_hw)
    return {
        **labels,
        Task.VESSELS: (Region(VESSEL, Mask.from_array(vessel_mask)),) if vessel_mask.any() else (),
    }
