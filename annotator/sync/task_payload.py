"""The data of a Label Studio task: its image files, and the note for the reader."""

from pathlib import Path

from annotator.formats.base.attributions import SYNTHETIC
from annotator.imaging.records import Split
from annotator.imaging.views import format_view
from annotator.store.queries.cine_frames import list_nearby_slices
from annotator.store.tables import Frame, QueueItem
from annotator.sync.adjudication import describe_disputed_annotations
from annotator.sync.cine_frames import count_images, get_frame_index, list_preview_paths
from annotator.workspace import WorkspaceContext
from backend.messages import LsTaskPayload

NEARBY_SLICE_DISTANCE = 4
BLIND_BANNER = "Blind reading: the model shows nothing here. Mark every finding yourself."


def build_task_payload(workspace: WorkspaceContext, queue_item: QueueItem) -> LsTaskPayload:
    """Return the task data for `queue_item`, after writing the image files that it refers to."""
    frame = queue_item.frame
    return LsTaskPayload(
        queue_item_id=queue_item.id,
        frame_key=frame.key,
        name=frame.name,
        note=_build_note(workspace, queue_item),
        image_path=get_served_path(workspace, frame),
        frame_index=frame.frame_index,
        other_image_paths=_list_other_images(workspace, frame),
        frames_per_second=frame.series.frames_per_second,
        banner="" if frame.split is Split.TRAIN else BLIND_BANNER,
        shows_neighbours=frame.is_slice,
    )


def get_served_path(workspace: WorkspaceContext, frame: Frame) -> Path:
    """Return the frame's image file relative to the workspace, after writing it for a slice."""
    path = workspace.get_image_path(frame.key)
    if frame.is_slice and not path.exists():
        workspace.write_image(frame.key, workspace.read_frame(frame))
    return path.relative_to(workspace.directory)


def describe_view(frame: Frame) -> str:
    """Return the C-arm's position, such as "RAO 30, CRA 20", else the series' view, else ""."""
    acquisition = frame.series.acquisition.select_frame(frame.frame_index)
    return format_view(acquisition) or frame.series.view or ""


def _list_other_images(workspace: WorkspaceContext, frame: Frame) -> dict[int, Path]:
    if frame.is_slice:
        with workspace.sessions() as session:
            slices = list_nearby_slices(session, frame, NEARBY_SLICE_DISTANCE)
        return {other.frame_index: get_served_path(workspace, other) for other in slices}
    if not frame.is_in_cine:
        return {}
    paths = list_preview_paths(workspace, frame.series)
    frame_indices = (get_frame_index(frame, index) for index in range(1, count_images(frame)))
    return {frame_index: paths[frame_index] for frame_index in frame_indices}


def _build_note(workspace: WorkspaceContext, queue_item: QueueItem) -> str:
    frame, series = queue_item.frame, queue_item.frame.series
    sentences = [f"{view}."] if (view := describe_view(frame)) else []
    if frame.split is Split.TRAIN or queue_item.is_adjudication:
        sentences.append(f"Chosen because {queue_item.reason}.")
    else:
        sentences.append(f"Read this one unaided: {queue_item.reason}.")
    if queue_item.is_from_dispute:
        with workspace.sessions() as session:
            sentences.append(describe_disputed_annotations(session, queue_item))
    series_noun, frame_noun = ("scan", "slice") if frame.is_slice else ("angiogram", "frame")
    if series.attribution == SYNTHETIC:
        sentences.append(f"This {series_noun} is synthetic.")
    if series.frame_count > 1:
        sentences.append(f"Opens on {frame_noun} {frame.frame_index + 1} of {series.frame_count}.")
    return " ".join(sentences)
