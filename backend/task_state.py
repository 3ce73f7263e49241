"""Parses the tasks that Label Studio's API lists, and decides who authored each annotation."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from backend.messages import LsAnnotation, LsTaskState

# One save sets `created_at` and `updated_at` from two calls of the clock.
MAX_SAVE_DURATION = timedelta(milliseconds=25)
MAX_IMPORT_DURATION = timedelta(seconds=5)

UtcDatetime = Annotated[
    datetime, AfterValidator(lambda value: value.astimezone(UTC).replace(tzinfo=None))
]


class ListedAnnotation(BaseModel, from_attributes=True):
    """An annotation as the task list endpoint returns it."""

    id: int
    completed_by: int | None
    updated_by: int | None = None
    result: list[object] | None
    was_cancelled: bool
    ground_truth: bool
    lead_time: float | None
    parent_prediction: int | None = None
    import_id: int | None = None
    created_at: UtcDatetime
    updated_at: UtcDatetime

    @property
    def editor_id(self) -> int | None:
        """The user who last updated it; None if it is as it was created."""
        return self.updated_by if self.updated_at - self.created_at > MAX_SAVE_DURATION else None


class ListedTask(BaseModel, from_attributes=True):
    """A task as the task list endpoint returns it."""

    id: int
    created_at: UtcDatetime
    data: dict[str, object] | None = None
    annotations: list[ListedAnnotation] | None = None
    total_predictions: int | None = None


def parse_task(task: ListedTask, image_url: str, get_email: Callable[[int], str]) -> LsTaskState:
    """Return the state of `task`, with its annotations in order of id."""
    annotations = sorted(task.annotations or [], key=lambda annotation: annotation.id)
    # An import marks every annotation as ground truth by default, which then singles out none.
    has_one_ground_truth = sum(annotation.ground_truth for annotation in annotations) == 1
    parsed_annotations = [
        LsAnnotation(
            id=annotation.id,
            reader=get_email(annotation.completed_by or 0),
            items=annotation.result or [],
            is_skipped=annotation.was_cancelled or _is_prediction_copy(annotation, task),
            lead_time_s=annotation.lead_time,
            created_at=annotation.created_at,
            updated_at=annotation.updated_at,
            import_id=annotation.import_id,
            is_ground_truth=annotation.ground_truth and has_one_ground_truth,
            editor=get_email(annotation.editor_id) if annotation.editor_id else None,
        )
        for annotation in annotations
    ]
    queue_item_id, frame_key, name = map((task.data or {}).get, ("entry", "frame", "name"))
    return LsTaskState(
        id=task.id,
        queue_item_id=queue_item_id if isinstance(queue_item_id, int) else None,
        frame_key=frame_key if isinstance(frame_key, str) else None,
        image_url=image_url,
        annotations=parsed_annotations,
        created_at=task.created_at,
        name=name if isinstance(name, str) else None,
        has_image_list="images" in (task.data or {}),
    )


def _is_prediction_copy(annotation: ListedAnnotation, task: ListedTask) -> bool:
    """Whether "Create Annotations From Predictions" made it, and no person has saved it since.

    Deleting the prediction nulls `parent_prediction`, so that field alone cannot tell. Every save
    by a person sets `updated_by`; only this action and task imports leave it null.
    """
    user_fields = (annotation.updated_by, annotation.lead_time, annotation.import_id)
    if annotation.ground_truth or any(value is not None for value in user_fields):
        return False
    return (
        annotation.parent_prediction is not None
        or "entry" in (task.data or {})
        or annotation.created_at - task.created_at > MAX_IMPORT_DURATION
    )
