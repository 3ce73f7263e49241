"""Converting the content of a Label Studio annotation into stored regions and outcomes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from sqlalchemy.orm import Session

from annotator.prediction.suggester import add_measurement
from annotator.store.outcomes import classify_outcomes, is_same_shape
from annotator.store.queries.identifiers import get_frame
from annotator.store.queries.ls_tasks import get_queue_item
from annotator.store.queries.served_predictions import (
    list_served_regions,
    list_unprompted_predictions,
)
from annotator.store.tables import Annotation, Outcome, RegionsById, ServedPrediction
from annotator.workspace import WorkspaceContext
from backend.label_config.controls import LabelControl
from backend.messages import LsAnnotation, PredictionPayload
from learners.metrics.frame_scores import compute_dice_matrix
from learners.model_input import ModelInput
from learners.regions import Author, Region
from learners.shapes import Box, SizeHW

SAME_SITE_DICE = 0.5
log = logging.getLogger(__name__)


def fill_if_changed(
    workspace: WorkspaceContext,
    session: Session,
    control: LabelControl,
    annotation: Annotation,
    ls_annotation: LsAnnotation,
    previous: Annotation | None,
    faults: Sequence[str] = (),
) -> bool:
    """Set the content of `annotation` from `ls_annotation`, unless it equals that of `previous`.

    Args:
        annotation: A new row whose `task` and `frame_id` are set. The caller stores it.
        previous: The revision to compare with, if there is one.
        faults: Reasons to withhold it that lie outside its own items.

    Returns:
        Whether the content differs from `previous`, and so was set.
    """
    frame = get_frame(session, annotation.frame_id)
    parsed = control.parse_annotation(ls_annotation.items, frame.size_hw)
    withheld_reasons = [*parsed.faults, *faults] or None
    if previous and _has_content(previous, parsed.regions, withheld_reasons):
        return False
    if parsed.faults:
        log.warning("%s is withheld: %s", frame.name, "; ".join(parsed.faults))
    item_id = annotation.queue_item_id
    task_frame_id = get_queue_item(session, item_id).frame_id if item_id else frame.id
    prediction = None
    # A task shows a prediction only on its own frame, not on the rest of its cine.
    if frame.id == task_frame_id:
        prediction = _find_shown_prediction(session, annotation, parsed.regions, ls_annotation)
    served_regions = prediction.regions if prediction else {}
    source_regions = list_served_regions(session, annotation.task, task_frame_id)
    image = workspace.read_model_input(frame)
    annotation.regions = {
        region_id: complete_region(image, region, source_regions.get(region_id))
        for region_id, region in parsed.regions.items()
    }
    shown_regions = _convert_as_shown(control, served_regions, frame.size_hw)
    annotation.outcomes = classify_outcomes(shown_regions, parsed.regions)
    annotation.withheld_reasons = withheld_reasons
    annotation.prediction_id = prediction.id if prediction else None
    annotation.duration_s = ls_annotation.lead_time_s
    annotation.annotated_at = ls_annotation.updated_at
    return True


def _has_content(
    annotation: Annotation, regions: RegionsById, withheld_reasons: list[str] | None
) -> bool:
    return (
        not annotation.is_withdrawn
        and annotation.withheld_reasons == withheld_reasons
        and set(classify_outcomes(annotation.regions, regions).values()) <= {Outcome.ACCEPTED}
    )


def _convert_as_shown(control: LabelControl, regions: RegionsById, size_hw: SizeHW) -> RegionsById:
    """Round-trip `regions` through the project's drawing tool, which may change the shape type."""
    items = control.serialize_annotation(PredictionPayload(regions, size_hw))
    return control.parse_annotation(items, size_hw).regions


def complete_region(image: ModelInput, region: Region, served_region: Region | None) -> Region:
    """Return a reader's `region` with the model's values: its measurement and predicted segment.

    The editor's captions and the stored annotation both come from here. An unchanged outline keeps
    the served measurement, which may combine many frames. An occlusion has no lumen to measure.
    """
    if served_region is not None:
        region = _inherit_values(region, served_region)
    if region.is_occlusion:
        return replace(region, measurement=None)
    return region if region.measurement else add_measurement(image, region)


def _inherit_values(region: Region, served_region: Region) -> Region:
    """Restore what Label Studio does not hold. A region moved to another site inherits nothing."""
    if compute_dice_matrix((served_region,), (region,))[0, 0] < SAME_SITE_DICE:
        return region
    if region.segment is None and served_region.segment_author is Author.MODEL:
        region = replace(region, segment=served_region.segment)
    served_shape = served_region.shape
    if not is_same_shape(served_shape, region.shape):
        return region
    # A box is served as a polygon.
    shape = served_shape if isinstance(served_shape, Box) else region.shape
    return replace(region, shape=shape, measurement=served_region.measurement)


def _find_shown_prediction(
    session: Session, annotation: Annotation, regions: RegionsById, ls_annotation: LsAnnotation
) -> ServedPrediction | None:
    """Return the prediction that the reader started from.

    In order of preference, it is the newest that shares a region id with `regions`, the newest
    from before the task was opened, or the oldest from before the annotation was saved.
    """
    newest_first = list_unprompted_predictions(session, annotation.task, annotation.frame_id)
    opened_at = ls_annotation.created_at - timedelta(seconds=ls_annotation.lead_time_s or 0)
    saved_at = ls_annotation.updated_at
    candidates = [
        *(served for served in newest_first if served.regions.keys() & regions.keys()),
        *(served for served in newest_first if served.served_at <= opened_at),
        *(served for served in reversed(newest_first) if served.served_at <= saved_at),
    ]
    return candidates[0] if candidates else None
