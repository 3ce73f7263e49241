"""The dashboard's router, behind the owner's password, and its overview and audit pages."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse

from annotator.reports.audit import AuditSection
from annotator.reports.readers import build_reader_reports
from annotator.reports.status import get_round_status, get_task_status
from annotator.server.dashboard.actions import create_action_router
from annotator.server.dashboard.chart import build_quality_chart
from annotator.server.dashboard.context import DashboardContext
from annotator.server.dashboard.findings import DisplayedAudit
from annotator.server.dashboard.frame_browser import create_frame_router
from annotator.server.dashboard.pagination import Page
from annotator.server.dashboard.round_panel import build_round_panel
from annotator.server.ml_backend import WorkspaceService
from annotator.store.queries.frame_browser import FrameFilter, count_matching_frames
from annotator.store.queries.models import list_deployments, list_models
from annotator.store.queries.rounds import list_recent_rounds
from annotator.workspace import WorkspaceContext
from backend.client import LabelStudioClient
from backend.routes import require_password
from learners.inference.device import get_device_name
from learners.tasks import Task

MAX_ROUND_COUNT = 40
PREVIEW_FINDING_COUNT = 8
STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_dashboard_router(
    workspace: WorkspaceContext, service: WorkspaceService, client: LabelStudioClient
) -> APIRouter:
    """Return the dashboard's routes, which accept the owner's password or the backend secret."""
    router = APIRouter(
        dependencies=[require_password(workspace.secrets.password, workspace.secrets.backend)]
    )
    label_studio_url = workspace.settings.public_address or client.base_url
    context = DashboardContext(workspace, service, label_studio_url)

    @router.get("/")
    def get_overview(task: Task | None = None) -> HTMLResponse:
        return _render_overview(context, context.select_task(task))

    @router.get("/round")
    def get_round_panel(task: Task) -> HTMLResponse:
        panel = build_round_panel(service.scheduler, task)
        return context.render_page("round_panel.html", task, panel=panel)

    @router.get("/audit")
    def get_audit_page(
        task: Task | None = None, section: AuditSection | None = None, page: int = 1
    ) -> HTMLResponse:
        return _render_audit_page(context, context.select_task(task), section, page)

    @router.get("/static/{name}")
    def get_static_file(name: Literal["dashboard.css", "round_panel.js"]) -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / name, headers={"Cache-Control": "no-cache"})

    router.include_router(create_frame_router(context))
    router.include_router(create_action_router(context))
    return router


def _render_overview(context: DashboardContext, task: Task) -> HTMLResponse:
    workspace = context.workspace
    # First, so that its version is never newer than the rest of the page.
    panel = build_round_panel(context.service.scheduler, task)
    with workspace.sessions() as session:
        rounds = [
            get_round_status(workspace, session, round_)
            for round_ in list_recent_rounds(session, task, MAX_ROUND_COUNT)
        ]
        audit = DisplayedAudit.read(workspace, session, task)
        previews = audit and {
            section: audit.load_findings(session, section, 0, PREVIEW_FINDING_COUNT)
            for section in AuditSection
        }
        return context.render_page(
            "overview.html",
            task,
            task_status=get_task_status(workspace, session, task),
            frame_count=count_matching_frames(session, task, FrameFilter()),
            device=get_device_name(),
            panel=panel,
            rounds=rounds,
            quality_chart=build_quality_chart(rounds[::-1]),
            models=[model for model in reversed(list_models(session)) if model.task is task],
            deployments=list_deployments(session, task),
            readers=build_reader_reports(session, task),
            can_invite=workspace.secrets.joined is None,
            audit=audit,
            previews=previews,
        )


def _render_audit_page(
    context: DashboardContext, task: Task, section: AuditSection | None, page_number: int
) -> HTMLResponse:
    """Render a page of `section`, by default of the first section that has findings."""
    with context.workspace.sessions() as session:
        audit = DisplayedAudit.read(context.workspace, session, task)
        if audit is None:
            return context.render_page("audit.html", task, audit=None)
        counts = {each: len(audit.report.get_findings(each)) for each in AuditSection}
        section = section or max(counts, key=lambda each: counts[each] > 0)
        page = Page.select(page_number, counts[section])
        findings = audit.load_findings(session, section, page.offset, page.size)
    return context.render_page(
        "audit.html",
        task,
        audit=audit,
        counts=counts,
        section=section,
        page=page,
        findings=findings,
    )
