"""Exporting a snapshot's labels, and inferring which task's labels are meant."""

from dataclasses import dataclass
from pathlib import Path

from annotator.formats.base.manifest import DATA_CARD_FILE_NAME
from annotator.modalities import get_modality
from annotator.modalities.protocol import ExportSummary
from annotator.snapshots.content import Snapshot
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.protocol import ProgressCallback
from learners.tasks import Task


@dataclass(frozen=True)
class ExportResult(ExportSummary):
    """An `ExportSummary` with the `task` that was exported."""

    task: Task


def infer_export_task(snapshot: Snapshot, format_name: str | None) -> Task:
    """Return `stenosis` if it has labels, or else the only task with labels that fits the format.

    Raises:
        UserError: Several tasks other than `stenosis` have labels.
    """
    is_nifti = (format_name or "").lower() == "nifti"
    possible_tasks = [task for task in Task if task.spec.labels_slices or not is_nifti]
    annotated_tasks = {
        task for entry in snapshot.entries for task in (*entry.labels, *entry.omissions)
    }
    tasks = [task for task in possible_tasks if task in annotated_tasks] or possible_tasks[:1]
    if len(tasks) > 1 and Task.STENOSIS not in tasks:
        raise UserError(f"several tasks have readings; give --task {' or '.join(tasks)}")
    return tasks[0]


def export_snapshot(
    workspace: WorkspaceContext,
    snapshot: Snapshot,
    task: Task,
    output_directory: Path,
    format_name: str | None,
    *,
    tracked: bool,
    progress: ProgressCallback,
) -> ExportResult:
    """Write the labels of `task`. The data card names the snapshot, if that has a name."""
    summary = get_modality(task).export_annotations(
        workspace,
        task,
        output_directory,
        format_name=format_name,
        tracked=tracked,
        snapshot=snapshot,
        progress=progress,
    )
    if snapshot.name:
        with (output_directory / DATA_CARD_FILE_NAME).open("a", encoding="utf-8") as card:
            card.write(f"\n## Snapshot\n`{snapshot.name}`, SHA-256 `{snapshot.content_hash}`\n")
    return ExportResult(summary.count, summary.notes, task)
