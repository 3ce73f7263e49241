"""The frame browser's routes: the filtered grid, a single frame, and their images."""

from typing import Annotated
from urllib.parse import parse_qsl

import cv2
from fastapi import APIRouter, Body, HTTPException, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy.orm import Session

from annotator.curation.selection import FrameSelection, find_frame_ids
from annotator.imaging.records import Split
from annotator.ingestion.frames import get_short_name
from annotator.server.dashboard.context import SECURITY_HEADERS, DashboardContext, build_url
from annotator.server.dashboard.findings import DisplayedAudit
from annotator.server.dashboard.frame_views import encode_thumbnail, load_frame_views
from annotator.server.dashboard.pagination import Page
from annotator.store.queries.frame_browser import (
    FrameFilter,
    LabelState,
    count_matching_frames,
    list_matching_frames,
)
from annotator.store.queries.frame_lookup import get_frames_by_key
from annotator.store.queries.identifiers import get_frames
from annotator.store.queries.reports import count_reader_annotations
from annotator.store.tables import Frame, Outcome
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.shapes import Image
from learners.tasks import Task

UNKNOWN_PATIENT = "not found"
"""The `patient` filter after a search for an id that the workspace does not hold."""
MIN_PSEUDONYM_LENGTH = 10


def create_frame_router(context: DashboardContext) -> APIRouter:
    """Return the frame browser's routes."""
    router = APIRouter(prefix="/frames")
    workspace = context.workspace

    @router.get("")
    def get_grid(
        task: Task | None = None,
        patient: str | None = None,
        split: Split | None = None,
        reader: str | None = None,
        outcome: LabelState | Outcome | None = None,
        page: int = 1,
    ) -> HTMLResponse:
        frame_filter = FrameFilter(patient, split, reader, outcome)
        return _render_grid(context, context.select_task(task), frame_filter, page)

    @router.post("")
    def apply_filter(task: Task, form: Annotated[bytes, Body()] = b"") -> RedirectResponse:
        """The filter is posted so that a patient's original id never enters a URL."""
        fields = dict(parse_qsl(form.decode(errors="replace")))
        parameters = {name: fields.get(name) for name in ("split", "reader", "outcome")}
        patient = _find_pseudonym(workspace, fields.get("patient", "").strip())
        return RedirectResponse(build_url("/frames", task, patient=patient, **parameters), 303)

    @router.get("/{key}")
    def get_frame_page(key: str, task: Task | None = None) -> HTMLResponse:
        return _render_frame(context, context.select_task(task), key)

    @router.get("/{key}/thumbnail.jpg")
    def get_thumbnail(key: str) -> Response:
        jpeg = encode_thumbnail(_read_image(workspace, key))
        return Response(jpeg, media_type="image/jpeg", headers=SECURITY_HEADERS)

    @router.get("/{key}/image.png")
    def get_image(key: str) -> Response:
        png = cv2.imencode(".png", _read_image(workspace, key))[1].tobytes()
        return Response(png, media_type="image/png", headers=SECURITY_HEADERS)

    return router


def get_frame_by_key(session: Session, key: str) -> Frame:
    """Return the frame with `key`, or respond with 404."""
    if frame := get_frames_by_key(session, [key]).get(key):
        return frame
    raise HTTPException(404, "This workspace has no such frame; it may have been removed")


def _read_image(workspace: WorkspaceContext, key: str) -> Image:
    with workspace.sessions() as session:
        frame = get_frame_by_key(session, key)
    return workspace.read_frame(frame)


def _find_pseudonym(workspace: WorkspaceContext, patient: str) -> str | None:
    """Return the displayed pseudonym for `patient`, which is an original id or a pseudonym."""
    if not patient or patient == UNKNOWN_PATIENT:
        return patient or None
    with workspace.sessions() as session:
        try:
            frame_ids = find_frame_ids(workspace, session, FrameSelection(patients=[patient]))
            frames = get_frames(session, [min(frame_ids)])
        except UserError:
            frames = []
        if not frames and len(patient) >= MIN_PSEUDONYM_LENGTH:
            # The lesion task covers the frames of every modality.
            frames = list_matching_frames(session, Task.LESION, FrameFilter(patient), 0, 1)
    patient_id = frames[0].series.patient_id if frames else None
    return get_short_name(patient_id) if patient_id else UNKNOWN_PATIENT


def _render_grid(
    context: DashboardContext, task: Task, frame_filter: FrameFilter, page_number: int
) -> HTMLResponse:
    with context.workspace.sessions() as session:
        page = Page.select(page_number, count_matching_frames(session, task, frame_filter))
        frames = list_matching_frames(session, task, frame_filter, page.offset, page.size)
        views = load_frame_views(session, task, frames, with_predictions=True)
        readers = sorted(count_reader_annotations(session, task))
    return context.render_page(
        "frames.html",
        task,
        filter_values=vars(frame_filter),
        is_patient_unknown=frame_filter.patient == UNKNOWN_PATIENT,
        splits=list(Split),
        readers=readers,
        label_states=list(LabelState),
        region_outcomes=list(Outcome),
        page=page,
        views=views,
    )


def _render_frame(context: DashboardContext, task: Task, key: str) -> HTMLResponse:
    with context.workspace.sessions() as session:
        frame = get_frame_by_key(session, key)
        [view] = load_frame_views(session, task, [frame], with_predictions=True)
        audit = DisplayedAudit.read(context.workspace, session, task)
    return context.render_page(
        "frame.html",
        task,
        view=audit.add_prediction(view) if audit else view,
        findings=audit.list_frame_findings(view) if audit else [],
    )
