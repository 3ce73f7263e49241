"""The image list of a cine's task, and the frames that are stored when a reader marks one.

The list starts at the task's own frame and wraps around the end of the cine.
"""

import random
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.imaging.cine_previews import get_preview_path, write_previews
from annotator.imaging.cine_storage import read_cine
from annotator.ingestion.frames import compute_frame_key
from annotator.store.queries.cine_frames import copy_frame_origin, find_cine_frame
from annotator.store.queries.frames import insert_frames
from annotator.store.queries.redaction import find_frame_by_pixel_key
from annotator.store.tables import Frame, Series
from annotator.workspace import WorkspaceContext
from learners.curation.perceptual_hash import compute_perceptual_hash
from learners.errors import UserError
from learners.shapes import Image


def count_images(task_frame: Frame) -> int:
    """Return the number of images that a reader can mark in the task of `task_frame`."""
    return task_frame.series.frame_count if task_frame.is_in_cine else 1


def get_frame_index(task_frame: Frame, image_index: int) -> int:
    """Return the index within the cine of the task's image at `image_index`."""
    return (task_frame.frame_index + image_index) % task_frame.series.frame_count


def get_image_index(task_frame: Frame, frame_index: int) -> int:
    """Return the index in the task's image list of the cine's frame at `frame_index`."""
    return (frame_index - task_frame.frame_index) % task_frame.series.frame_count


def list_preview_paths(workspace: WorkspaceContext, series: Series) -> list[Path]:
    """Return the files of a cine's frames, relative to the workspace. Missing ones are written."""
    directory = workspace.get_preview_directory(series.id)
    paths = [get_preview_path(directory, index) for index in range(series.frame_count)]
    if not paths[-1].exists():
        write_previews(workspace.get_cine_path(series.id), directory)
        workspace.get_video_path(series.id).unlink(missing_ok=True)
    return [path.relative_to(workspace.directory) for path in paths]


def read_task_image(workspace: WorkspaceContext, task_frame: Frame, image_index: int) -> Image:
    """Return the pixels that a mark on the task's image at `image_index` is stored with.

    Raises:
        UserError: The task has no such image.
    """
    if not 0 <= image_index < count_images(task_frame):
        raise UserError(f"the task of {task_frame.name} has no image at index {image_index}")
    if image_index == 0:
        return workspace.read_frame(task_frame)
    frame_index = get_frame_index(task_frame, image_index)
    with workspace.sessions() as session:
        if frame := find_cine_frame(session, task_frame.series_id, frame_index):
            return workspace.read_frame(frame)
    return read_cine(workspace.get_cine_path(task_frame.series_id))[frame_index]


def get_or_create_frame(
    workspace: WorkspaceContext, session: Session, task_frame: Frame, image_index: int
) -> Frame:
    """Return the frame of the task's image at `image_index`. A new one joins the task's split."""
    series, frame_index = task_frame.series, get_frame_index(task_frame, image_index)
    if existing_frame := find_cine_frame(session, series.id, frame_index):
        return existing_frame
    image = read_cine(workspace.get_cine_path(series.id))[frame_index]
    key = compute_frame_key(workspace, image)
    # A video may repeat a frame, and each repeat needs a key of its own.
    if find_frame_by_pixel_key(session, key):
        key = workspace.pseudonymize("cine frame", f"{series.id}/{frame_index}")
    cine_name = task_frame.name.removesuffix(f"-{task_frame.frame_index:03}")
    frame = Frame(
        key=key,
        name=f"{cine_name}-{frame_index:03}",
        series=series,
        frame_index=frame_index,
        height=task_frame.height,
        width=task_frame.width,
        split=task_frame.split,
        split_group=task_frame.split_group,
        sort_key=random.Random(key).random(),
        perceptual_hash=compute_perceptual_hash(image),
        is_deidentified=task_frame.is_deidentified,
    )
    workspace.write_image(key, image)
    insert_frames(session, [frame])
    copy_frame_origin(session, task_frame, frame)
    return frame
