"""Converting a workspace's annotated frames to the `LabelledFrame`s that formats write."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from annotator.imaging.records import LabelledFrame, Split
from annotator.ingestion.frames import get_short_name
from annotator.prediction.propagation import AnnotationPropagator
from annotator.prediction.stored_series import locate_in_run
from annotator.snapshots.content import Omission, Snapshot, capture_snapshot
from annotator.store.queries.splits import get_most_held_out
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.plurals import format_count
from learners.regions import Regions
from learners.tasks import Task


def list_export_frames(
    workspace: WorkspaceContext,
    task: Task,
    *,
    tracked: bool = False,
    snapshot: Snapshot | None = None,
) -> tuple[list[LabelledFrame], list[str]]:
    """Return the frames to export, and notes on the frames that were omitted.

    Args:
        tracked: Add annotations propagated to neighbouring cine frames, as model-labelled.
        snapshot: The labels and splits to export, instead of the present ones.

    Raises:
        UserError: No frame has a usable annotation for `task`.
    """
    snapshot = snapshot or capture_snapshot(workspace, "")
    labelled = snapshot.list_labelled_frames(workspace, task)
    disputed_count = snapshot.count_omissions(task, Omission.DISPUTED)
    withheld_count = snapshot.count_omissions(task, Omission.WITHHELD)
    exportable = drop_leaking_frames(labelled)
    notes = _describe_omissions(disputed_count, withheld_count, len(labelled) - len(exportable))
    if not exportable:
        cause = f"no frame has a {'usable ' if notes else ''}{task} reading yet"
        raise UserError(". ".join([f"{cause}, so there is nothing to export", *notes]))
    if unscanned_count := sum(frame.is_deidentified is None for frame, _ in exportable):
        unscanned = format_count(unscanned_count, "frame was", "frames were")
        notes.append(f"{unscanned} never scanned for text; see `annotator redact`")
    frames = [
        build_labelled_frame(workspace, frame, task, regions) for frame, regions in exportable
    ]
    if tracked:
        frames += _build_propagated_frames(workspace, task, exportable)
    return frames, notes


def drop_leaking_frames(labelled: Sequence[tuple[Frame, Regions]]) -> list[tuple[Frame, Regions]]:
    """Keep each patient or series in its most held-out split, and drop excluded training frames."""
    splits_by_patient: defaultdict[str, set[Split]] = defaultdict(set)
    for frame, _ in labelled:
        splits_by_patient[_get_patient_key(frame)].add(frame.split)
    return [
        (frame, regions)
        for frame, regions in labelled
        if frame.split is get_most_held_out(splits_by_patient[_get_patient_key(frame)])
        and not frame.split_group.is_excluded_from_training
    ]


def build_labelled_frame(
    workspace: WorkspaceContext,
    frame: Frame,
    task: Task,
    regions: Regions,
    frame_index: int | None = None,
) -> LabelledFrame:
    """Return the stored `frame` as a `LabelledFrame` whose labels for `task` are `regions`.

    Args:
        frame_index: The frame of the same cine to take the angles from, by default `frame`.
    """
    series = frame.series
    if frame_index is None:
        frame_index = frame.frame_index
    return LabelledFrame(
        name=f"{frame.name}.png",
        size_hw=frame.size_hw,
        load=workspace.create_frame_loader(frame),
        labels={task: regions},
        split=frame.split,
        patient=series.patient_id,
        series=series.id,
        acquisition=series.acquisition.select_frame(frame_index),
        attribution=series.attribution,
        file=None if frame.is_slice else workspace.get_image_path(frame.key),
        is_deidentified=bool(frame.is_deidentified),
        study=series.study_id,
        site=series.site,
        view=series.view,
        locate_in_run=partial(locate_in_run, workspace, frame),
    )


def _get_patient_key(frame: Frame) -> str:
    return frame.series.patient_id or frame.series_id


def _describe_omissions(disputed_count: int, withheld_count: int, leaking_count: int) -> list[str]:
    count_by_cause = {
        "whose readers disagree; they await a deciding reading": disputed_count,
        "whose readings are withheld; `annotator audit` lists them": withheld_count,
        "whose patient or near-duplicate is held out in another split; see `annotator resplit`": (
            leaking_count
        ),
    }
    return [
        f"Left out {format_count(count, 'frame')} {cause}"
        for cause, count in count_by_cause.items()
        if count
    ]


def _build_propagated_frames(
    workspace: WorkspaceContext, task: Task, labelled: Sequence[tuple[Frame, Regions]]
) -> Iterator[LabelledFrame]:
    propagator = AnnotationPropagator(workspace, task, (frame for frame, _ in labelled))
    for frame, regions in labelled:
        for propagated in propagator.propagate_annotation(frame, regions):
            index = propagated.frame_index
            yield replace(
                build_labelled_frame(workspace, frame, task, propagated.regions, index),
                name=f"{get_short_name(frame.series_id)}-{index:03}.png",
                load=propagated.load,
                model_labelled=True,
                file=None,
                locate_in_run=None,
            )
