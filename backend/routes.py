"""The routes of Label Studio's ML backend protocol: health, setup, predict and webhook."""

import asyncio
import logging
import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, params
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt

from backend.client import LabelStudioClient
from backend.editor_queries import EditorQuery, answer_query
from backend.label_config.controls import LabelControl
from backend.label_config.parser import infer_external_task
from backend.messages import PredictionPayload, Prompt
from backend.service import BackendService
from backend.webhook_events import WebhookEvent
from learners.errors import UserError
from learners.shapes import Box
from learners.tasks import Task

MAX_PROMPT_COUNT = 100
log = logging.getLogger(__name__)


class _ProjectRequest(BaseModel):
    project: Annotated[str, Field(pattern=r"^\d{1,18}(\.\d+)?$", coerce_numbers_to_str=True)]

    @property
    def project_id(self) -> int:
        """Parse `project`, which Label Studio sends as "<id>.<creation time>"."""
        return int(self.project.split(".")[0])


class _SetupRequest(_ProjectRequest):
    config: str | None = Field(None, alias="schema")


class _PromptValue(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat = 0
    height: FiniteFloat = 0

    def to_prompt(self) -> Prompt:
        """Convert from percent to fractions. A value without an area is a click."""
        x, y, width, height = (value / 100 for value in (self.x, self.y, self.width, self.height))
        return Box(x, y, x + width, y + height) if width > 0 and height > 0 else (x, y)


class _PromptItem(BaseModel):
    id: str | None = None
    value: _PromptValue
    item_index: NonNegativeInt | None = None


class _EditorContext(BaseModel):
    """Label Studio's editor sends prompts as `result`. Our editor script sends `query`."""

    query: EditorQuery | None = None
    result: Annotated[list[_PromptItem], Field(max_length=MAX_PROMPT_COUNT)] | None = None


class _PredictParameters(BaseModel):
    context: _EditorContext | None = None


class _RequestedTask(BaseModel):
    data: dict[str, object]


class _PredictRequest(_ProjectRequest):
    tasks: list[_RequestedTask]
    label_config: str
    params: _PredictParameters = _PredictParameters()


def require_password(*passwords: str) -> params.Depends:
    """Return a dependency that rejects a request unless its basic-auth password is listed."""

    async def check_password(
        credentials: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())],
    ) -> None:
        received = credentials.password.encode()
        if not any(secrets.compare_digest(received, password.encode()) for password in passwords):
            raise HTTPException(401, "Wrong password", {"WWW-Authenticate": "Basic"})

    return params.Depends(check_password)


def create_ml_backend_router(
    service: BackendService, client: LabelStudioClient, secret: str
) -> APIRouter:
    """Return the ML backend's routes. All but `/health` require `secret` as the password.

    Health, setup and webhook are coroutines, so they respond even when predictions saturate
    FastAPI's thread pool. Their queries run in asyncio's own pool, never on the event loop.
    """
    router = APIRouter()
    authentication = [require_password(secret)]

    @router.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "UP"}

    @router.post("/setup", dependencies=authentication)
    async def set_up_project(request: _SetupRequest) -> dict[str, str]:
        return {"model_version": await asyncio.to_thread(_get_model_version, service, request)}

    @router.post("/predict", dependencies=authentication)
    def predict_tasks(request: _PredictRequest) -> JSONResponse:
        config, label_mapping = request.label_config, service.get_label_mapping()
        task = service.get_task(request.project_id) or infer_external_task(
            config, label_mapping, allow_image_list=True
        )
        control = LabelControl.from_config(config, task, label_mapping)
        if (context := request.params.context) and context.query:
            frame_keys = [str(item.data.get("frame")) for item in request.tasks]
            replies = [answer_query(service, control, key, context.query) for key in frame_keys]
            return JSONResponse({"results": replies})
        model_version = service.get_model_version(task)
        payloads = _compute_payloads(service, client, request, control)
        results = [control.serialize_prediction(payload, model_version) for payload in payloads]
        return JSONResponse({"results": results})

    @router.post("/webhook", dependencies=authentication)
    async def handle_event(event: WebhookEvent) -> dict[str, str]:
        await asyncio.to_thread(service.journal_event, event)
        service.request_sync()
        if event.action == "START_TRAINING" and event.project:
            task = await asyncio.to_thread(service.get_task, event.project.id)
            service.request_training(task or Task.STENOSIS)
        return {"status": "accepted"}

    return router


def _get_model_version(service: BackendService, request: _SetupRequest) -> str:
    task = service.get_task(request.project_id)
    if task is None and request.config:
        task = infer_external_task(
            request.config, service.get_label_mapping(), allow_image_list=True
        )
    return service.get_model_version(task or Task.STENOSIS)


def _compute_payloads(
    service: BackendService,
    client: LabelStudioClient,
    request: _PredictRequest,
    control: LabelControl,
) -> list[PredictionPayload | None]:
    if not all("frame" in item.data and "entry" in item.data for item in request.tasks):
        urls = (control.get_image_url(item.data) for item in request.tasks)
        return [_predict_image_url(service, client, control.task, url) for url in urls]
    frame_keys = [str(item.data["frame"]) for item in request.tasks]
    if (context := request.params.context) and context.result is not None:
        # The editor also sends a context when it discards a prompt, and then it may be empty.
        # A prompt that has a label is sent as two items with one id.
        items = {item.id or index: item for index, item in enumerate(context.result)}.values()
        prompts = [(item.item_index or 0, item.value.to_prompt()) for item in items]
        return [service.predict_outline(key, prompts) for key in frame_keys]
    return list(service.predict_frames(control.task, frame_keys))


def _predict_image_url(
    service: BackendService, client: LabelStudioClient, task: Task, url: str
) -> PredictionPayload | None:
    try:
        return service.predict_image(task, client.download_image(url))
    except UserError as error:
        log.warning("No prediction for an image of an external project: %s", error)
        return None
