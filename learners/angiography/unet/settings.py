"""The settings stored with a U-Net's weights: its input size, thresholds and training history."""

from typing import Any

from pydantic import ConfigDict, model_validator

from learners.inference.model_settings import ModelSettings
from learners.tasks import Task

SAMPLES_PER_MINUTE_IN_0_3 = 470
"""Measured on the CPU whose minutes the settings of release 0.3.0 count."""


class UNetSettings(ModelSettings):
    """A U-Net's `settings.json`. Unknown keys are ignored, so a field must never be renamed.

    Areas are in pixels of a 512 x 512 frame.

    Attributes:
        tasks: The tasks whose heads are trained.
        frames_learned: The number of annotated frames that it was trained on.
        samples_learned: The number of crops that it was trained on.
        encoder: The name of its timm model, or None for the default one.
        mirror: Whether the maps are averaged with those of the horizontally flipped frame.
        faint_threshold: Each component of the stenosis map above it has a candidate for each
            peak of at least `least_peak_area`.
        lesion_threshold: A candidate is contoured at this or at half of its peak, if lower.
        score_coefficients: The logistic regression that calibrates a candidate's score. Without
            it, the score is the mean probability inside the contour.
        first_score: The minimum score at which a frame's best candidate is shown.
        further_score: The same for the other candidates, which are less often true.
        least_artery_area: A frame with a smaller vessel area gets no regions.
    """

    model_config = ConfigDict(frozen=True)

    tasks: tuple[Task, ...] = ()
    frames_learned: int = 0
    samples_learned: int = 0
    encoder: str | None = None
    frame_px: int = 416
    mirror: bool = False
    faint_threshold: float = 0.2
    least_peak_area: int = 300
    lesion_threshold: float = 0.45
    least_lesion_area: int = 250
    score_coefficients: tuple[float, float, float, float, float] | None = None
    first_score: float = 0.4
    further_score: float = 0.6
    most_lesions: int = 3
    vessel_threshold: float = 0.4
    least_vessel_area: int = 200
    least_artery_area: int = 1500
    least_segment_area: int = 250

    @model_validator(mode="before")
    @classmethod
    def _migrate_minutes(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("minutes_learned"), int | float):
            sample_count = round(SAMPLES_PER_MINUTE_IN_0_3 * values["minutes_learned"])
            return {"samples_learned": sample_count, **values}
        return values
