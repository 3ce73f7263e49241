"""The last audit's findings, with the frames that they are about."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.orm import Session

from annotator.reports.audit import (
    AuditFinding,
    AuditReport,
    AuditSection,
    drop_held_out_findings,
    get_last_audit_time,
    read_audit_prediction,
    read_last_audit,
)
from annotator.server.dashboard.frame_views import FrameView, load_frame_views
from annotator.store.queries.identifiers import get_frames
from annotator.workspace import WorkspaceContext
from learners.tasks import Task

AUDIT_MODEL_CAPTION = "the audit's model"


@dataclass(frozen=True)
class FindingView:
    """A finding with its frames. `is_outdated` is whether one was annotated after the audit."""

    section: AuditSection
    reason: str
    frames: list[FrameView]
    is_outdated: bool


@dataclass(frozen=True)
class DisplayedAudit:
    """A stored report without its label errors on held-out frames, which `hidden_count` counts."""

    workspace: WorkspaceContext
    report: AuditReport
    audited_at: datetime
    hidden_count: int

    @classmethod
    def read(
        cls, workspace: WorkspaceContext, session: Session, task: Task
    ) -> DisplayedAudit | None:
        """Return the last audit of `task`, or None if there is none."""
        report = read_last_audit(workspace, task)
        if report is None:
            return None
        error_count = len(report.label_errors)
        report.label_errors = drop_held_out_findings(session, report.label_errors)
        hidden_count = error_count - len(report.label_errors)
        return cls(workspace, report, get_last_audit_time(workspace, task), hidden_count)

    def load_findings(
        self, session: Session, section: AuditSection, offset: int, limit: int
    ) -> list[FindingView]:
        """Return at most `limit` findings of `section`, from index `offset` on."""
        findings = self.report.get_findings(section)[offset : offset + limit]
        frame_ids = {frame_id for finding in findings for frame_id in finding.frame_ids}
        frames = get_frames(session, frame_ids)
        views = load_frame_views(session, self.report.task, frames, with_predictions=False)
        if section is AuditSection.LABEL_ERRORS:
            views = [self.add_prediction(view) for view in views]
        return [self._build_view(section, finding, views) for finding in findings]

    def list_frame_findings(self, view: FrameView) -> list[FindingView]:
        """Return the findings that are about the frame of `view`."""
        return [
            self._build_view(section, finding, [view])
            for section in AuditSection
            for finding in self.report.get_findings(section)
            if view.frame.id in finding.frame_ids
        ]

    def add_prediction(self, view: FrameView) -> FrameView:
        """Return `view` with the prediction that contradicts its label, if that has regions."""
        regions = read_audit_prediction(self.workspace, self.report.task, view.frame.id)
        return view.add_prediction(AUDIT_MODEL_CAPTION, regions) if regions else view

    def _build_view(
        self, section: AuditSection, finding: AuditFinding, views: Sequence[FrameView]
    ) -> FindingView:
        frames = [view for view in views if view.frame.id in finding.frame_ids]
        is_about_labels = section not in (AuditSection.LEAKS, AuditSection.NEAR_DUPLICATES)
        is_outdated = is_about_labels and any(
            annotation.annotated_at > self.audited_at
            for view in frames
            for annotation in view.annotations
        )
        return FindingView(section, finding.reason, frames, is_outdated)
