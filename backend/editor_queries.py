"""Answers the editor script's queries, which Label Studio relays as interactive predictions.

The backend listens on loopback only, so that relay is a reader's one route to it.
"""

from base64 import b64encode
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from backend.label_config.controls import LabelControl
from backend.messages import LesionDescription, RunDescription
from backend.results.parser import group_items_by_image
from backend.service import BackendService
from backend.task_data import build_file_url

MAX_REGION_ITEM_COUNT = 100


class _RunsQuery(BaseModel):
    kind: Literal["runs"]
    opened_index: NonNegativeInt | None = None


class _LesionQuery(BaseModel):
    """`items` are the result items of one region, on the image at `image_index`."""

    kind: Literal["lesion"]
    image_index: NonNegativeInt
    items: Annotated[list[object], Field(max_length=MAX_REGION_ITEM_COUNT)]


EditorQuery = Annotated[_RunsQuery | _LesionQuery, Field(discriminator="kind")]


def answer_query(
    service: BackendService, control: LabelControl, frame_key: str, query: EditorQuery
) -> dict[str, object]:
    """Return the JSON reply to a `query` about the task of the frame with `frame_key`."""
    if isinstance(query, _RunsQuery):
        runs = service.list_other_runs(frame_key, query.opened_index)
        return {"runs": [_serialize_run(run) for run in runs]}
    items = [item for group in group_items_by_image(query.items).values() for item in group]
    parse_items = partial(control.parse_annotation, items)
    return _serialize_lesion(service.describe_lesion(frame_key, query.image_index, parse_items))


def _serialize_run(run: RunDescription) -> dict[str, object]:
    return {
        "view": run.view,
        "urls": [build_file_url(path) for path in run.image_paths],
        "posterUrl": build_file_url(run.poster_path),
        "framesPerSecond": run.frames_per_second,
    }


def _serialize_lesion(lesion: LesionDescription) -> dict[str, object]:
    png = lesion.figure_png
    return {
        "caption": lesion.caption,
        "details": list(lesion.details),
        "figureUrl": png and f"data:image/png;base64,{b64encode(png).decode()}",
    }
