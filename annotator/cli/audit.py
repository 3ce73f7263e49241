"""The `audit` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from annotator.cli.console import print_stderr, show_progress
from annotator.cli.options import JsonOption, WorkspaceOption, open_existing_workspace
from learners.plurals import format_count
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.reports.audit import AuditReport

MAX_PRINTED_FINDING_COUNT = 10


def audit_labels(
    task: Annotated[
        Task | None,
        typer.Option(case_sensitive=False, description="By default, the first task with readings."),
    ] = None,
    requeue_count: Annotated[
        int,
        typer.Option(
            "--send-back",
            ge=0,
            metavar="N",
            description="Queue the N likeliest errors for adjudication.",
        ),
    ] = 0,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """List label errors, broken outlines, leaks and duplicates."""
    from annotator.active_learning.queue import requeue_frame
    from annotator.reports.audit import drop_held_out_findings, get_audit_directory, run_audit
    from annotator.store.queries.reports import select_default_task
    from annotator.store.tables import AUDIT_REASON_SUFFIX

    workspace = open_existing_workspace(workspace_directory)
    with workspace.sessions() as session:
        task = task or select_default_task(session)
    with show_progress() as progress:
        report = run_audit(workspace, task, progress)
    with workspace.sessions.begin() as session:
        requeued = drop_held_out_findings(session, report.label_errors)[:requeue_count]
        for finding in requeued:
            requeue_frame(session, task, finding.frame_ids[0], finding.reason + AUDIT_REASON_SUFFIX)
    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        _print_sections(report)
    audit_directory = get_audit_directory(workspace, task)
    print_stderr(f"The full report, with images, is in {audit_directory} and on the dashboard.")
    if report.unchecked:
        readings = format_count(report.unchecked, "reading was", "readings were")
        print_stderr(f"{readings} not checked: the audit needs a model not trained on the frame.")
    if requeued:
        print_stderr(f"Queued {format_count(len(requeued), 'frame')} for adjudication.")


def _print_sections(report: AuditReport) -> None:
    from annotator.reports.audit import AuditSection

    for section in AuditSection:
        findings = report.get_findings(section)
        print(f"{report.format_title(section)}: {len(findings):,}")
        for finding in findings[:MAX_PRINTED_FINDING_COUNT]:
            image_note = f" ({finding.picture})" if finding.picture else ""
            print(f"  {' and '.join(finding.frames)}: {finding.reason}{image_note}")
