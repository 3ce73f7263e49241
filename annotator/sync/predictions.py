"""The predictions that readers are shown. Each one is stored before it is served."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.prediction.stored_series import predict_stored_frames
from annotator.store.queries.annotations import (
    get_latest_per_reader,
    get_regions,
    list_active_annotations,
)
from annotator.store.queries.models import get_current_deployment, get_served_model
from annotator.store.queries.served_predictions import (
    add_model_predictions,
    add_served_prediction,
    find_model_predictions,
)
from annotator.store.tables import Annotation, Frame, Model, RegionsById
from annotator.workspace import WorkspaceContext
from backend.messages import PredictionPayload
from learners.batches import iterate_batches
from learners.metrics.frame_scores import compute_dice_matrix, match_greedily
from learners.regions import Region, Regions
from learners.tasks import Task

REGION_ID_LENGTH = 12


def get_model_version(session: Session, task: Task) -> str:
    """Return the version string for Label Studio. Every deployment changes it, a rollback too."""
    deployment = get_current_deployment(session, task)
    if deployment is None:
        return "no model yet"
    return f"{deployment.model_name} (deployment {deployment.id})"


def serve_model_predictions(
    workspace: WorkspaceContext, task: Task, frames: Sequence[Frame]
) -> list[PredictionPayload]:
    """Return the served model's prediction for each frame. A held-out frame's is empty.

    A repeated call returns the same regions with the same ids.
    """
    with workspace.sessions() as session:
        model = get_served_model(session, task)
    regions_by_frame_id: dict[int, RegionsById] = {}
    if model is not None:
        training_frames = [frame for frame in frames if frame.split is Split.TRAIN]
        for batch in iterate_batches(training_frames):
            regions_by_frame_id |= _get_or_create_predictions(workspace, model, batch)
    return [
        build_prediction_payload(frame, regions_by_frame_id.get(frame.id, {})) for frame in frames
    ]


def serve_adjudication_prediction(
    workspace: WorkspaceContext, task: Task, frame: Frame
) -> PredictionPayload:
    """Return the readers' merged regions for an adjudicator, each with its readers' names.

    If the frame has been adjudicated before, only the last adjudication is shown.
    """
    with workspace.sessions.begin() as session:
        annotations = list_active_annotations(session, task, frame.id)
        adjudications = [annotation for annotation in annotations if annotation.is_adjudication]
        regions, reader_names = _merge_regions(
            adjudications[-1:] or get_latest_per_reader(annotations)
        )
        regions_by_id = assign_region_ids(regions)
        add_served_prediction(session, task, frame.id, regions_by_id)
    names_by_id = dict(zip(regions_by_id, reader_names, strict=True))
    return replace(build_prediction_payload(frame, regions_by_id), reader_names=names_by_id)


def build_prediction_payload(frame: Frame, regions: RegionsById) -> PredictionPayload:
    return PredictionPayload(regions, frame.size_hw, frame.series.mm_per_px)


def assign_region_ids(regions: Regions) -> RegionsById:
    """Return `regions` under new random ids."""
    return {uuid4().hex[:REGION_ID_LENGTH]: region for region in regions}


def _merge_regions(annotations: Sequence[Annotation]) -> tuple[Regions, list[list[str]]]:
    """Return the first annotation's regions plus the others' unmatched ones, and their readers."""
    merged: Regions = ()
    reader_names: list[list[str]] = []
    for annotation in annotations:
        regions = get_regions(annotation)
        matches = match_greedily(compute_dice_matrix(merged, regions))
        merged_indices = {index: merged_index for merged_index, index in matches}
        for index, region in enumerate(regions):
            merged_index = merged_indices.get(index)
            if merged_index is None:
                merged += (region,)
                reader_names.append([annotation.reader])
            else:
                name = _describe_reader(annotation.reader, region, merged[merged_index])
                reader_names[merged_index].append(name)
    return merged, reader_names


def _describe_reader(reader: str, region: Region, shown_region: Region) -> str:
    """Return `reader`, with their label or grade if it differs from that of `shown_region`."""
    if region.label != shown_region.label:
        return f"{reader} (as {region.label})"
    if region.grade != shown_region.grade:
        return f"{reader} ({region.grade.caption if region.grade else 'ungraded'})"
    return reader


def _get_or_create_predictions(
    workspace: WorkspaceContext, model: Model, frames: Sequence[Frame]
) -> dict[int, RegionsById]:
    predictions = find_model_predictions(workspace.engine, model, [frame.id for frame in frames])
    if new_frames := [frame for frame in frames if frame.id not in predictions]:
        new_predictions = _predict_frames(workspace, model, new_frames)
        add_model_predictions(workspace.engine, model, new_predictions)
        predictions |= new_predictions
    return predictions


def _predict_frames(
    workspace: WorkspaceContext, model: Model, frames: Sequence[Frame]
) -> dict[int, RegionsById]:
    model_directory = workspace.models_directory / model.directory
    predictions = predict_stored_frames(workspace, model_directory, model.task, frames)
    return {
        frame.id: assign_region_ids(regions)
        for frame, regions in zip(frames, predictions, strict=True)
    }
