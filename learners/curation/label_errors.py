"""Label-error scores from a model's predictions, and checks of an annotation's geometry."""

from dataclasses import dataclass

import shapely

from learners.metrics.frame_scores import (
    MIN_MATCH_DICE,
    compute_dice_matrix,
    filter_positives,
    score_frame,
)
from learners.regions import Regions, Suggestion
from learners.shapes import Polygon, SizeHW
from learners.tasks import Task

MIN_AREA_PX = 4


@dataclass(frozen=True, order=True)
class LabelErrorScore:
    """The evidence that an annotation is wrong, from 0 to 1, with an explanation."""

    value: float
    reason: str


def score_label_error(
    task: Task, prediction: Suggestion, annotation: Regions, size_hw: SizeHW
) -> LabelErrorScore:
    """Return how confidently `prediction` disagrees with `annotation`."""
    agreement = score_frame(task, prediction.regions, annotation, size_hw).value
    if task is not Task.STENOSIS:
        value = (1 - agreement) * (1 - prediction.uncertainty)
        return LabelErrorScore(value, f"the model's agreement is only {agreement:.2f}")
    errors = [LabelErrorScore(0.3, "the model outlines the lesions differently")]
    for region, dice in zip(
        prediction.regions, compute_dice_matrix(prediction.regions, annotation), strict=True
    ):
        if dice.max(initial=0) < MIN_MATCH_DICE:
            errors.append(
                LabelErrorScore(region.score or 0, "the model sees a lesion that is not marked")
            )
    lesions = filter_positives(annotation)
    for region, dice in zip(
        lesions, compute_dice_matrix(lesions, prediction.regions + prediction.doubtful), strict=True
    ):
        if not dice.any():
            is_on_artery = region.measurement is not None
            description = "lesion" if is_on_artery else "lesion, and no artery to measure,"
            errors.append(
                LabelErrorScore(
                    0.6 if is_on_artery else 1, f"the model sees no {description} in an outline"
                )
            )
    strongest = max(errors)
    return LabelErrorScore(strongest.value * (1 - agreement / 2), strongest.reason)


def find_geometry_errors(regions: Regions, size_hw: SizeHW) -> list[str]:
    """Return a description of each kind of invalid polygon or duplicate in `regions`."""
    frame_bounds = shapely.box(-1, -1, size_hw[1] + 1, size_hw[0] + 1)
    messages = []
    for index, region in enumerate(regions):
        if any(region.shape == earlier.shape for earlier in regions[:index]):
            messages.append("an outline is there twice")
        if not isinstance(region.shape, Polygon):
            continue
        raw_polygon = shapely.Polygon(region.shape.points_xy)
        valid_polygon = region.shape.geometry()
        if valid_polygon.area < MIN_AREA_PX:
            messages.append("an outline encloses next to nothing")
        # The tolerance allows the small loop that hand-drawn polygons have at the closing point.
        elif abs(raw_polygon.area - valid_polygon.area) > 0.05 * valid_polygon.area:
            messages.append("an outline crosses itself")
        elif not frame_bounds.contains(valid_polygon):
            messages.append("an outline leaves the frame")
    return list(dict.fromkeys(messages))
