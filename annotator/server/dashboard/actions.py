"""The dashboard's forms that change something: rounds, deployments and requeued frames."""

import secrets
import threading
from collections.abc import Callable

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from annotator.active_learning.queue import requeue_frame
from annotator.server.dashboard.context import DashboardContext, build_url
from annotator.server.dashboard.frame_browser import get_frame_by_key
from annotator.server.dashboard.frame_views import load_frame_views
from annotator.store.queries import models
from annotator.store.tables import AUDIT_REASON_SUFFIX
from learners.errors import UserError
from learners.tasks import Task

REQUEUE_REASON = f"the curator asked for another reading{AUDIT_REASON_SUFFIX}"
REDEPLOYMENT_REASON = "promoted again by hand"

# Serializes each check with its change, so that a double click has the effect of one click.
_action_lock = threading.Lock()


def create_action_router(context: DashboardContext) -> APIRouter:
    """Return the routes of the forms. Each needs the CSRF token, and redirects to a page."""

    def check_csrf_token(csrf_token: str = "") -> None:
        if not secrets.compare_digest(csrf_token.encode(), context.csrf_token.encode()):
            raise HTTPException(403, "This page is out of date; reload it")

    router = APIRouter(dependencies=[Depends(check_csrf_token)])

    @router.post("/train")
    def start_round(task: Task) -> RedirectResponse:
        context.service.request_training(task)
        return RedirectResponse(build_url("/", task), 303)

    @router.post("/rollback")
    def roll_back_model(task: Task, deployment_id: int = 0) -> RedirectResponse:
        return _change_deployment(
            context, task, deployment_id, lambda session: models.roll_back_deployment(session, task)
        )

    @router.post("/promote")
    def promote_model(task: Task, model: str, deployment_id: int = 0) -> RedirectResponse:
        return _change_deployment(
            context, task, deployment_id, lambda session: _redeploy_model(session, task, model)
        )

    @router.post("/frames/{key}/requeue")
    def request_adjudication(key: str, task: Task) -> RedirectResponse:
        with _action_lock, context.workspace.sessions.begin() as session:
            frame = get_frame_by_key(session, key)
            [view] = load_frame_views(session, task, [frame], with_predictions=False)
            if view.can_requeue:
                requeue_frame(session, task, frame.id, REQUEUE_REASON)
        context.service.request_sync()
        return RedirectResponse(build_url(f"/frames/{frame.key}", task), 303)

    return router


def _change_deployment(
    context: DashboardContext, task: Task, deployment_id: int, change: Callable[[Session], object]
) -> RedirectResponse:
    """Apply `change` only if `deployment_id` is current, so an outdated page has no effect."""
    with _action_lock, context.workspace.sessions.begin() as session:
        deployment = models.get_current_deployment(session, task)
        if deployment and deployment.id == deployment_id:
            change(session)
    context.service.request_sync()
    return RedirectResponse(build_url("/", task), 303)


def _redeploy_model(session: Session, task: Task, name: str) -> None:
    """A model that was never served has not passed the gate, so one click must not serve it."""
    if name not in models.list_served_model_names(session, task):
        raise UserError(f"model {name!r} was never served for {task}; see `annotator models`")
    models.deploy_model(session, models.get_model(session, name), REDEPLOYMENT_REASON)
