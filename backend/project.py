"""Operations on one Label Studio project: its tasks, predictions and annotations."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from backend.client import LabelStudioClient, LabelStudioError, translate_api_errors
from backend.label_config.controls import LabelControl
from backend.label_config.parser import infer_external_task
from backend.label_mapping import LabelMapping
from backend.messages import LsTaskPayload, LsTaskState, LsTaskSummary, PredictionPayload
from backend.task_data import build_task_data
from backend.task_state import ListedAnnotation, ListedTask, parse_task
from learners.tasks import Task

TASK_PAGE_SIZE = 250
_SKIPPED_ANNOTATION = {"result": [], "was_cancelled": True, "ground_truth": False}


@dataclass
class LsProject:
    """A project on a Label Studio server.

    Attributes:
        created_at: The creation timestamp. It distinguishes projects with a reused `id`.
        model_version: The version whose predictions pre-fill the editor.
    """

    client: LabelStudioClient
    id: int
    created_at: str
    control: LabelControl
    model_version: str | None

    @classmethod
    def find(
        cls,
        client: LabelStudioClient,
        project_id: int,
        task: Task | None = None,
        label_mapping: LabelMapping | None = None,
        expected_created_at: str | None = None,
    ) -> Self | None:
        """Return the project, or None if it is missing or not created at `expected_created_at`.

        Args:
            task: The project's task. None only when an external project is first joined, whose
                task is then inferred from its label names.
            label_mapping: The meanings that the user gave to label names.
        """
        try:
            with translate_api_errors():
                sdk_project = client.sdk.projects.get(project_id)
        except LabelStudioError as error:
            if error.status_code == 404:
                return None
            raise
        created_at = format_creation_time(sdk_project.created_at)
        if expected_created_at not in (None, created_at):
            return None
        config = sdk_project.label_config
        task = task or infer_external_task(config, label_mapping or {})
        control = LabelControl.from_config(config, task, label_mapping)
        return cls(client, project_id, created_at, control, sdk_project.model_version)

    def create_tasks(
        self, tasks: Sequence[tuple[LsTaskPayload, PredictionPayload]], model_version: str
    ) -> list[int]:
        """Create `tasks`, each with its prediction, and return their ids in order."""
        task_ids = self._import_tasks(
            [
                {
                    "data": build_task_data(payload),
                    "predictions": [self.control.serialize_prediction(prediction, model_version)],
                    # The Community edition cannot assign tasks, but never serves a skipped one.
                    "annotations": [
                        {**_SKIPPED_ANNOTATION, "completed_by": {"email": email}}
                        for email in payload.excluded_readers
                    ],
                }
                for payload, prediction in tasks
            ]
        )
        for task_id, (payload, _) in zip(task_ids, tasks, strict=True):
            if payload.excluded_readers:
                # An import counts skips as annotations, and so marks the task as labelled.
                self.set_required_reader_count(task_id, 1)
        return task_ids

    def restore_tasks(
        self, tasks: Sequence[tuple[LsTaskPayload, Mapping[int, PredictionPayload]]]
    ) -> list[int]:
        """Create `tasks` with their stored annotations, and return the task ids in order.

        Each annotation's key in the mapping becomes its `LsAnnotation.import_id`.
        """
        return self._import_tasks(
            [
                {
                    "data": build_task_data(payload),
                    "annotations": [
                        {
                            "id": annotation_id,
                            "result": self.control.serialize_annotation(annotation),
                            "ground_truth": False,
                        }
                        for annotation_id, annotation in annotations.items()
                    ],
                }
                for payload, annotations in tasks
            ]
        )

    def _import_tasks(self, tasks: list[dict[str, object]]) -> list[int]:
        with translate_api_errors():
            projects = self.client.sdk.projects
            return list(
                projects.import_tasks(self.id, request=tasks, return_task_ids=True).task_ids
            )

    def create_predictions(
        self, payloads: Mapping[int, PredictionPayload], model_version: str
    ) -> None:
        """Add a prediction to existing tasks. `payloads` is keyed by task id.

        Earlier predictions stay: a reader who has one open could not submit if it were deleted.
        """
        predictions = [
            {"task": task_id, **self.control.serialize_prediction(payload, model_version)}
            for task_id, payload in payloads.items()
        ]
        with translate_api_errors():
            response = self.client.sdk.projects.import_predictions(self.id, request=predictions)
        if response.created != len(predictions):
            raise LabelStudioError(
                f"stored only {response.created} of {len(predictions)} predictions "
                f"in project {self.id}"
            )

    def set_model_version(self, model_version: str) -> None:
        """Select the model version whose predictions pre-fill the editor."""
        with translate_api_errors():
            self.client.sdk.projects.update(self.id, model_version=model_version)
        self.model_version = model_version

    def set_required_reader_count(self, task_id: int, reader_count: int) -> None:
        """Reopen the task until `reader_count` readers have annotated it."""
        with translate_api_errors():
            self.client.sdk.tasks.update(str(task_id), overlap=reader_count, is_labeled=False)

    def update_task_data(self, task_id: int, payload: LsTaskPayload) -> None:
        """Replace the task's data with `payload`."""
        with translate_api_errors():
            self.client.sdk.tasks.update(str(task_id), data=build_task_data(payload))

    def delete_task(self, task_id: int) -> None:
        """Delete the task with its annotations and predictions."""
        with translate_api_errors():
            self.client.sdk.tasks.delete(str(task_id))

    def delete_predictions(self, task_id: int, version_prefixes: tuple[str, ...]) -> None:
        """Delete the task's predictions whose model version starts with one of the prefixes."""
        with translate_api_errors():
            predictions = self.client.sdk.predictions
            for prediction in predictions.list(task=task_id):
                if (prediction.model_version or "").startswith(version_prefixes):
                    predictions.delete(prediction.id)

    def count_tasks_and_predictions(self) -> tuple[int, int]:
        """Return the project's task count and prediction count."""
        with translate_api_errors():
            pager = self.client.sdk.tasks.list(project=self.id, include="id", page_size=1)
        return pager.response.total, pager.response.total_predictions

    def summarize_tasks(self, min_id: int) -> dict[int, LsTaskSummary]:
        """Return the tasks from `min_id` on, by id, to reveal what has been deleted."""
        batches = self._iter_task_batches("id,created_at,total_predictions", [], min_id - 1)
        return {
            task.id: LsTaskSummary(task.created_at, task.total_predictions or 0)
            for batch in batches
            for task in batch
        }

    def iter_changed_tasks(self, since: datetime | None) -> Iterator[list[LsTaskState]]:
        """Yield batches of the tasks updated after `since` (server time), or of all for None."""
        if since is None:
            return self._iter_task_states([])
        timestamp = f"{since:%Y-%m-%dT%H:%M:%S.%fZ}"
        return self._iter_task_states(
            [_build_filter("updated_at", "greater", "Datetime", timestamp)]
        )

    def get_task(self, task_id: int) -> LsTaskState | None:
        """Return the task's state, or None if it does not exist.

        This uses the list endpoint, because a GET of one task triggers a prediction request.
        """
        [states] = self._iter_task_states([_build_filter("id", "equal", "Number", task_id)])
        return states[0] if states else None

    def _iter_task_states(self, filters: list[dict[str, object]]) -> Iterator[list[LsTaskState]]:
        # The list of fields is applied to each task and, again, to its annotations.
        fields = ",".join(("data", "annotations", *ListedAnnotation.model_fields))
        for batch in self._iter_task_batches(fields, filters):
            yield [self._parse_task(task) for task in batch]

    def _parse_task(self, task: ListedTask) -> LsTaskState:
        image_url = self.control.get_image_url(task.data or {})
        return parse_task(task, image_url, self.client.get_user_email)

    def _iter_task_batches(
        self, fields: str, filters: list[dict[str, object]], after_id: int = 0
    ) -> Iterator[list[ListedTask]]:
        """Paginate by id, because numbered pages shift while readers work.

        A server may cap the size below `TASK_PAGE_SIZE`, so only `total` identifies the last page.
        """
        while True:
            items = [*filters, _build_filter("id", "greater", "Number", after_id)]
            query = {"filters": {"conjunction": "and", "items": items}, "ordering": ["tasks:id"]}
            with translate_api_errors():
                pager = self.client.sdk.tasks.list(
                    project=self.id,
                    fields="all",
                    include=fields,
                    page_size=TASK_PAGE_SIZE,
                    query=json.dumps(query),
                )
            batch = [ListedTask.model_validate(task) for task in pager.items or []]
            yield batch
            if not batch or len(batch) >= pager.response.total:
                return
            after_id = batch[-1].id


def format_creation_time(created_at: datetime) -> str:
    """Return a project's creation time as `LsProject.created_at` holds it."""
    return f"{created_at.timestamp():.6f}"


def _build_filter(column: str, operator: str, kind: str, value: object) -> dict[str, object]:
    return {"filter": f"filter:tasks:{column}", "operator": operator, "type": kind, "value": value}
