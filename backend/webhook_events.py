"""The parts of Label Studio's webhook bodies that the backend uses. Other fields are dropped."""

from datetime import datetime

from pydantic import BaseModel

from backend.task_state import ListedAnnotation, ListedTask


class EventProject(BaseModel):
    id: int
    created_at: datetime | None = None


class DeletedAnnotation(BaseModel):
    id: int


class Submission(BaseModel):
    """A Submit or an Update. `task` has that one annotation, and only its data's identifiers."""

    project_id: int
    project_created_at: datetime
    annotation_id: int
    task: ListedTask


class WebhookEvent(BaseModel):
    """`task` and `annotation` are lists after a bulk action, which no reader has submitted."""

    action: str = ""
    project: EventProject | None = None
    task: ListedTask | list[object] | None = None
    annotation: ListedAnnotation | list[object] | None = None
    annotations: list[DeletedAnnotation] = []

    def to_submission(self) -> Submission | None:
        """Return the annotation that the event carries, if it is on a managed project's task."""
        project, task, annotation = self.project, self.task, self.annotation
        if not (isinstance(task, ListedTask) and isinstance(annotation, ListedAnnotation)):
            return None
        data = {key: (task.data or {}).get(key) for key in ("entry", "frame")}
        if project is None or project.created_at is None or None in data.values():
            return None
        return Submission(
            project_id=project.id,
            project_created_at=project.created_at,
            annotation_id=annotation.id,
            task=task.model_copy(update={"data": data, "annotations": [annotation]}),
        )
