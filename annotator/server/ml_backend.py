"""Implements the ML backend's operations on a workspace."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from annotator.imaging.images import read_image_bytes
from annotator.imaging.records import Split
from annotator.ingestion.frames import compute_frame_key
from annotator.prediction.suggester import add_measurement, load_suggester
from annotator.store.queries.frame_lookup import get_frames_by_key
from annotator.store.queries.label_mapping import get_label_mapping
from annotator.store.queries.models import get_served_model
from annotator.store.queries.project_links import find_project_task
from annotator.store.queries.served_predictions import add_served_prediction
from annotator.store.tables import Frame
from annotator.sync.cine_frames import read_task_image
from annotator.sync.editor_content import describe_lesion, list_other_runs
from annotator.sync.predictions import (
    assign_region_ids,
    build_prediction_payload,
    get_model_version,
    serve_model_predictions,
)
from annotator.sync.submission_journal import SubmissionJournal
from annotator.training.scheduler import RoundScheduler
from annotator.workspace import WorkspaceContext
from backend.messages import LesionDescription, PredictionPayload, Prompt, RunDescription
from backend.results.parser import ParsedResult
from backend.webhook_events import WebhookEvent
from learners.angiography.click.predictor import outline_at
from learners.errors import UserError
from learners.regions import Region, Regions
from learners.shapes import Box, Image, SizeHW, get_size_hw
from learners.tasks import STENOSIS, Task


class WorkspaceService:
    """The `BackendService` of a workspace. The protocol documents its methods.

    Attributes:
        wake_event: Set when the supervisor should run its next cycle without waiting.
    """

    def __init__(self, workspace: WorkspaceContext) -> None:
        self.workspace = workspace
        self.scheduler = RoundScheduler(workspace)
        self.wake_event = threading.Event()

    def get_task(self, project_id: int) -> Task | None:
        with self.workspace.sessions() as session:
            return find_project_task(session, project_id)

    def get_label_mapping(self) -> dict[str, str]:
        with self.workspace.sessions() as session:
            return get_label_mapping(session)

    def get_model_version(self, task: Task) -> str:
        with self.workspace.sessions() as session:
            return get_model_version(session, task)

    def predict_frames(
        self, task: Task, frame_keys: Sequence[str]
    ) -> list[PredictionPayload | None]:
        frames = self._get_frames(frame_keys)
        payloads = serve_model_predictions(self.workspace, task, list(frames.values()))
        payloads_by_key = dict(zip(frames, payloads, strict=True))
        return [payloads_by_key.get(key) for key in frame_keys]

    def predict_image(self, task: Task, encoded_image: bytes) -> PredictionPayload:
        image = read_image_bytes(encoded_image)
        [stored_payload] = self.predict_frames(task, [compute_frame_key(self.workspace, image)])
        if stored_payload:
            return stored_payload
        with self.workspace.sessions() as session:
            model = get_served_model(session, task)
        regions: Regions = ()
        if model:
            suggester = load_suggester(self.workspace.models_directory / model.directory, task)
            [regions] = suggester.suggest([image])
        return PredictionPayload(assign_region_ids(regions), get_size_hw(image))

    def predict_outline(
        self, frame_key: str, prompts: Sequence[tuple[int, Prompt]]
    ) -> PredictionPayload | None:
        """Return an outline for each of `prompts`. The editor replaces the prompts with them."""
        frame = self._get_frames([frame_key]).get(frame_key)
        if frame is None or not prompts:
            return None
        read_image = cache(partial(read_task_image, self.workspace, frame))
        outlines = [
            (image_index, outline)
            for image_index, prompt in prompts
            if (outline := _predict_prompt_outline(read_image(image_index), frame, prompt))
        ]
        regions = assign_region_ids(tuple(outline for _, outline in outlines))
        with self.workspace.sessions.begin() as session:
            add_served_prediction(session, Task.STENOSIS, frame.id, regions, is_prompted=True)
        image_indices = dict(zip(regions, (index for index, _ in outlines), strict=True))
        return replace(build_prediction_payload(frame, regions), image_indices=image_indices)

    def describe_lesion(
        self, frame_key: str, image_index: int, parse_items: Callable[[SizeHW], ParsedResult]
    ) -> LesionDescription:
        frame = self._get_frame(frame_key)
        return describe_lesion(self.workspace, frame, image_index, parse_items(frame.size_hw))

    def list_other_runs(self, frame_key: str, opened_index: int | None) -> list[RunDescription]:
        return list_other_runs(self.workspace, self._get_frame(frame_key), opened_index)

    def journal_event(self, event: WebhookEvent) -> None:
        if event.project and (task := self.get_task(event.project.id)):
            SubmissionJournal(self.workspace, task).apply_event(event)

    def request_sync(self) -> None:
        self.wake_event.set()

    def request_training(self, task: Task) -> None:
        self.scheduler.request_round(task)
        self.wake_event.set()

    def _get_frames(self, keys: Sequence[str]) -> dict[str, Frame]:
        with self.workspace.sessions() as session:
            return get_frames_by_key(session, keys)

    def _get_frame(self, key: str) -> Frame:
        if frame := self._get_frames([key]).get(key):
            return frame
        raise UserError(f"no frame has the key {key[:40]!r}")


def _predict_prompt_outline(image: Image, frame: Frame, prompt: Prompt) -> Region | None:
    """Return the model's outline, else a box prompt as drawn. Held-out frames get no outline."""
    prompt = _scale_to_pixels(prompt, frame)
    if frame.split is Split.TRAIN and (outline := outline_at(image, prompt)):
        return add_measurement(image, Region(STENOSIS, outline))
    return Region(STENOSIS, prompt) if isinstance(prompt, Box) else None


def _scale_to_pixels(prompt: Prompt, frame: Frame) -> Prompt:
    width, height = frame.width, frame.height
    if isinstance(prompt, Box):
        return Box(
            prompt.left * width, prompt.top * height, prompt.right * width, prompt.bottom * height
        )
    return prompt[0] * width, prompt[1] * height
