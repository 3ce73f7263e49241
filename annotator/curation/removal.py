"""`remove`: deleting imports, patients or frames from a workspace."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from annotator.curation.resplitting import ROUND_RUNNING_MESSAGE, regroup_frames
from annotator.curation.selection import (
    FrameSelection,
    collect_frame_ids,
    find_frame_ids,
    match_source_files,
)
from annotator.curation.split_plan import SplitPolicy
from annotator.evaluation.lineage import list_models_trained_on
from annotator.imaging.cine_storage import read_cine
from annotator.snapshots.storage import list_snapshots_with_frames, purge_snapshots
from annotator.store.queries import identifiers, removal
from annotator.store.queries.curation import find_identified_frame_ids
from annotator.store.tables import Frame, Series
from annotator.workspace import WorkspaceContext
from learners.errors import UserError


@dataclass(frozen=True)
class RemovalPlan:
    """What `remove` deletes.

    Attributes:
        label_studio_annotation_count: The part of `annotation_count` that no file can restore.
        shared_frame_count: Frames of the selected imports that stay, since another import has them.
        model_names: The models that were trained on the frames or annotations.
        snapshot_names: The snapshots that have the frames, or those of the annotations.
    """

    frame_count: int
    patient_count: int
    annotation_count: int
    label_studio_annotation_count: int
    shared_frame_count: int
    model_names: list[str]
    snapshot_names: list[str]


def remove_selection(
    workspace: WorkspaceContext, selection: FrameSelection, confirm: Callable[[RemovalPlan], bool]
) -> RemovalPlan | None:
    """Delete `selection` if `confirm` accepts the plan. A CT slice is removed with its volume.

    Files are deleted before the rows are committed, so an interrupted run can be repeated.

    Returns:
        The plan that was carried out, or None if `confirm` rejected it.
    """
    if not selection:
        raise UserError("name what to remove: PATH, --import, --patient or --frame")
    source_files, _ = match_source_files(workspace, selection.paths)
    path_frame_ids = collect_frame_ids(source_files) if selection.paths else set()
    with (
        workspace.hold_lock("round", ROUND_RUNNING_MESSAGE),
        workspace.get_lock("add"),
        workspace.sessions() as session,
    ):
        frames = _select_frames(workspace, session, selection, path_frame_ids)
        plan = _build_plan(workspace, session, selection, frames)
        if not confirm(plan):
            return None
        _delete_files(workspace, session, frames)
        imported = removal.list_exclusive_annotations(session, selection.import_ids)
        labels = {(annotation.frame.key, annotation.id) for annotation in imported}
        purge_snapshots(workspace, {frame.key for frame in frames}, labels)
        removal.delete_frames(session, frames)
        annotations = removal.list_exclusive_annotations(session, selection.import_ids)
        removal.delete_annotations(session, annotations)
        removal.delete_imports(session, selection.import_ids)
        removal.delete_unreferenced_rows(session)
        regroup_frames(session, SplitPolicy.KEEP, requests={})
        session.commit()
    removal.erase_deleted_rows(workspace.engine)
    return plan


def delete_audits(workspace: WorkspaceContext) -> None:
    """Delete the audit reports, which hold frames' names and pixels. `audit` rebuilds them."""
    if (directory := workspace.directory / "audit").exists():
        shutil.rmtree(directory)


def _select_frames(
    workspace: WorkspaceContext,
    session: Session,
    selection: FrameSelection,
    path_frame_ids: set[int],
) -> list[Frame]:
    named_selection = FrameSelection(patients=selection.patients, frame_names=selection.frame_names)
    frame_ids = path_frame_ids | find_frame_ids(workspace, session, named_selection)
    frame_ids |= removal.list_exclusive_frame_ids(session, selection.import_ids)
    frames = identifiers.get_frames(session, frame_ids)
    volume_ids = {frame.series_id for frame in frames if frame.is_slice}
    frame_ids.update(find_identified_frame_ids(session, volume_ids))
    return identifiers.get_frames(session, frame_ids)


def _build_plan(
    workspace: WorkspaceContext,
    session: Session,
    selection: FrameSelection,
    frames: Sequence[Frame],
) -> RemovalPlan:
    frame_ids = {frame.id for frame in frames}
    imported_ids = find_frame_ids(
        workspace, session, FrameSelection(import_ids=selection.import_ids)
    )
    other_annotations = [
        annotation
        for annotation in removal.list_exclusive_annotations(session, selection.import_ids)
        if annotation.frame_id not in frame_ids
    ]
    annotation_count, label_studio_count = removal.count_active_annotations(session, frame_ids)
    affected_frames = [*frames, *(annotation.frame for annotation in other_annotations)]
    return RemovalPlan(
        frame_count=len(frames),
        patient_count=len({frame.series.patient_id for frame in frames} - {None}),
        annotation_count=annotation_count
        + sum(annotation.is_current for annotation in other_annotations),
        label_studio_annotation_count=label_studio_count,
        shared_frame_count=len(imported_ids - frame_ids),
        model_names=list_models_trained_on(workspace, affected_frames),
        snapshot_names=list_snapshots_with_frames(
            workspace, {frame.key for frame in affected_frames}
        ),
    )


def _delete_files(workspace: WorkspaceContext, session: Session, frames: Sequence[Frame]) -> None:
    delete_audits(workspace)
    # An interrupted round must start again, since its checkpoint and snapshot have the frames.
    for run_directory in list(workspace.directory.glob("rounds/*/*/")):
        shutil.rmtree(run_directory)
    removed_by_series: defaultdict[Series, list[Frame]] = defaultdict(list)
    for frame in frames:
        workspace.get_image_path(frame.key).unlink(missing_ok=True)
        removed_by_series[frame.series].append(frame)
    for series, removed in removed_by_series.items():
        if series.frame_count == 1 and not removed[0].is_slice:
            continue
        if len(removed) < identifiers.count_series_frames(session, series.id):
            _erase_from_cine(workspace, series, {frame.frame_index for frame in removed})
            continue
        volume_path = workspace.get_volume_path(series.id)
        cine_paths = (workspace.get_cine_path(series.id), workspace.get_video_path(series.id))
        for path in (*cine_paths, *volume_path.parent.glob(f"{series.id}.*")):
            path.unlink(missing_ok=True)
        if (preview_directory := workspace.get_preview_directory(series.id)).exists():
            shutil.rmtree(preview_directory)


def _erase_from_cine(workspace: WorkspaceContext, series: Series, indices: Collection[int]) -> None:
    """Overwrite each removed frame with its nearest neighbour, so no other index changes."""
    images = list(read_cine(workspace.get_cine_path(series.id)))
    kept_indices = [index for index in range(len(images)) if index not in indices]
    for index in indices:
        _, nearest_index = min((abs(other - index), other) for other in kept_indices)
        images[index] = images[nearest_index]
    workspace.replace_cine(series.id, images)
