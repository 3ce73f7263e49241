"""The protocol between the ML backend's routes and the application."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from backend.messages import LesionDescription, PredictionPayload, Prompt, RunDescription
from backend.results.parser import ParsedResult
from backend.webhook_events import WebhookEvent
from learners.shapes import SizeHW
from learners.tasks import Task


class BackendService(Protocol):
    """The application's operations that the ML backend routes call."""

    def get_task(self, project_id: int) -> Task | None:
        """Return the task of a Label Studio project, or None if it is not linked."""

    def get_label_mapping(self) -> Mapping[str, str]:
        """Return the meanings that the user gave to label and choice names."""

    def get_model_version(self, task: Task) -> str:
        """Return the version string of the model that is served for `task`."""

    def predict_frames(
        self, task: Task, frame_keys: Sequence[str]
    ) -> Sequence[PredictionPayload | None]:
        """Return a prediction for each of `frame_keys`, or None for an unknown key."""

    def predict_image(self, task: Task, encoded_image: bytes) -> PredictionPayload:
        """Return a prediction for the content of an image file."""

    def predict_outline(
        self, frame_key: str, prompts: Sequence[tuple[int, Prompt]]
    ) -> PredictionPayload | None:
        """Return an outline for each prompt, or None without prompts or for an unknown key.

        Each prompt comes with the index of its image in the task's image list.
        """

    def describe_lesion(
        self, frame_key: str, image_index: int, parse_items: Callable[[SizeHW], ParsedResult]
    ) -> LesionDescription:
        """Describe the one region that `parse_items` returns for the frame's size."""

    def list_other_runs(self, frame_key: str, opened_index: int | None) -> Sequence[RunDescription]:
        """Return the patient's other runs, with the frames of the one at `opened_index`."""

    def journal_event(self, event: WebhookEvent) -> None:
        """Keep the annotation of `event` until a sync has stored it, unless it is deleted."""

    def request_sync(self) -> None:
        """Schedule a sync without waiting for it."""

    def request_training(self, task: Task) -> None:
        """Schedule a training round without waiting for it."""
