"""The `data` of a managed project's task, which its label config and the editor script read."""

from pathlib import Path

from backend.messages import LsTaskPayload


def build_file_url(path: Path) -> str:
    """Return the URL at which Label Studio serves `path`, which is relative to the workspace."""
    return f"/data/local-files/?d={path.as_posix()}"


def build_task_data(payload: LsTaskPayload) -> dict[str, object]:
    """Return the task's data.

    `images` starts with the task's own frame. The editor therefore opens on that frame, and a
    result item without an `item_index`, such as any that version 0.3.0 stored, refers to it.
    """
    paths = {payload.frame_index: payload.image_path, **payload.other_image_paths}
    return {
        "image": build_file_url(payload.image_path),
        "images": [build_file_url(path) for path in paths.values()],
        "frame_numbers": [frame_index + 1 for frame_index in paths],
        "frames_per_second": payload.frames_per_second,
        "name": payload.name,
        "note": payload.note,
        "banner": payload.banner,
        "cine": _render_neighbours(payload) if payload.shows_neighbours else "",
        "frame": payload.frame_key,
        "entry": payload.queue_item_id,
    }


def _render_neighbours(payload: LsTaskPayload) -> str:
    figures = "".join(
        f'<figure><img src="{build_file_url(path)}"/>'
        f"<figcaption>Slice {index + 1}</figcaption></figure>"
        for index in (payload.frame_index - 1, payload.frame_index + 1)
        if (path := payload.other_image_paths.get(index))
    )
    return f'<div class="neighbours">{figures}</div>'
