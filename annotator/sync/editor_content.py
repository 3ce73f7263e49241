"""What the editor asks for while a task is open: each lesion's caption, and the other runs."""

from collections.abc import Sequence
from pathlib import Path

from annotator.imaging.records import Split
from annotator.overlays.lesion import render_lesion_png
from annotator.store.queries.cine_frames import list_other_run_ids
from annotator.store.queries.served_predictions import list_served_regions
from annotator.store.queries.studies import list_run_frames
from annotator.store.tables import Frame
from annotator.sync.annotation_content import complete_region
from annotator.sync.cine_frames import list_preview_paths, read_task_image
from annotator.sync.task_payload import describe_view, get_served_path
from annotator.workspace import WorkspaceContext
from backend.messages import LesionDescription, RunDescription
from backend.results.captions import format_caption, list_details
from backend.results.parser import ParsedResult
from learners.regions import Region
from learners.tasks import Task

MAX_OTHER_RUN_COUNT = 24
OWN_RUN_NAME = "This run"


def describe_lesion(
    workspace: WorkspaceContext, task_frame: Frame, image_index: int, parsed: ParsedResult
) -> LesionDescription:
    """Describe the region in `parsed` as it would be stored. A blind frame gets no model's value.

    Args:
        image_index: The index of the region's image in the image list of the frame's task.
    """
    if parsed.faults:
        reasons = [fault.partition(": ")[2] or fault for fault in parsed.faults]
        return LesionDescription("cannot be stored", reasons)
    if not parsed.regions:
        return LesionDescription("does not count as a stenosis")
    region_id, region = next(iter(parsed.regions.items()))
    if task_frame.split is not Split.TRAIN:
        caption = format_caption(region, is_blinded=True)
        return LesionDescription(caption, list_details(region, None))
    with workspace.sessions() as session:
        served_region = list_served_regions(session, Task.STENOSIS, task_frame.id).get(region_id)
    image = read_task_image(workspace, task_frame, image_index)
    region = complete_region(image, region, served_region)
    mm_per_px = task_frame.series.mm_per_px
    measured = Region(region.label, region.shape, measurement=region.measurement)
    figure_png = None if region.is_occlusion else render_lesion_png(image, measured, mm_per_px)
    return LesionDescription(format_caption(region), list_details(region, mm_per_px), figure_png)


def list_other_runs(
    workspace: WorkspaceContext, task_frame: Frame, opened_index: int | None
) -> list[RunDescription]:
    """Return the patient's other runs, without any label.

    A sequence of stills is one run. The task's own comes first, since the task has only one still.
    Only the run at `opened_index` lists its frames, whose files may have to be written first.
    """
    own_id = task_frame.sequence_id
    with workspace.sessions() as session:
        other_ids = list_other_run_ids(session, task_frame.series, MAX_OTHER_RUN_COUNT)
        run_ids = dict.fromkeys([own_id, *other_ids] if own_id else other_ids)
        runs = {run_id: list_run_frames(session, run_id) for run_id in run_ids}
    return [
        RunDescription(
            view=OWN_RUN_NAME if run_id == own_id else describe_view(frames[0]),
            poster_path=get_served_path(workspace, frames[0]),
            image_paths=_list_run_images(workspace, frames) if index == opened_index else [],
            frames_per_second=frames[0].series.frames_per_second,
        )
        for index, (run_id, frames) in enumerate(runs.items())
    ]


def _list_run_images(workspace: WorkspaceContext, frames: Sequence[Frame]) -> list[Path]:
    if frames[0].is_in_cine:
        return list_preview_paths(workspace, frames[0].series)
    return [get_served_path(workspace, frame) for frame in frames]
