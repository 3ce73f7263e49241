"""The differences between two snapshots."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from annotator.snapshots.content import Snapshot, SnapshotEntry
from annotator.store.queries.snapshots import get_frame_names
from annotator.workspace import WorkspaceContext
from learners.plurals import format_count
from learners.tasks import Task


class ChangeKind(StrEnum):
    FRAME_ADDED = "frame added"
    FRAME_REMOVED = "frame removed"
    SPLIT_CHANGED = "split changed"
    PATIENT_CHANGED = "patient changed"
    LABEL_ADDED = "label added"
    LABEL_REMOVED = "label removed"
    LABEL_CHANGED = "label changed"


@dataclass(frozen=True)
class SnapshotChange:
    """One difference of the frame named `frame`. `before` and `after` describe the two values."""

    frame: str
    kind: ChangeKind
    task: Task | None = None
    before: str | None = None
    after: str | None = None


def diff_snapshots(
    workspace: WorkspaceContext, old: Snapshot, new: Snapshot
) -> list[SnapshotChange]:
    """Return what changed from `old` to `new`, in order of frame name."""
    old_entries = {entry.key: entry for entry in old.entries}
    new_entries = {entry.key: entry for entry in new.entries}
    changes = [
        change
        for key in sorted(old_entries | new_entries)
        for change in _diff_entries(key, old_entries.get(key), new_entries.get(key))
    ]
    with workspace.sessions() as session:
        names = get_frame_names(session)
    named_changes = (replace(change, frame=names[change.frame]) for change in changes)
    return sorted(named_changes, key=lambda change: change.frame)


def _diff_entries(
    key: str, old: SnapshotEntry | None, new: SnapshotEntry | None
) -> Iterator[SnapshotChange]:
    old_split, new_split = _describe_split(old), _describe_split(new)
    if old is None or new is None:
        kind = ChangeKind.FRAME_ADDED if old is None else ChangeKind.FRAME_REMOVED
        yield SnapshotChange(key, kind, None, old_split, new_split)
    else:
        if old_split != new_split:
            yield SnapshotChange(key, ChangeKind.SPLIT_CHANGED, None, old_split, new_split)
        if old.patient != new.patient:
            yield SnapshotChange(key, ChangeKind.PATIENT_CHANGED, None, old.patient, new.patient)
    for task in Task:
        before, after = (entry.labels.get(task) if entry else None for entry in (old, new))
        if before != after:
            kind = ChangeKind.LABEL_ADDED if before is None else ChangeKind.LABEL_CHANGED
            kind = ChangeKind.LABEL_REMOVED if after is None else kind
            yield SnapshotChange(
                key, kind, task, _describe_label(old, task), _describe_label(new, task)
            )


def _describe_split(entry: SnapshotEntry | None) -> str | None:
    if entry is None:
        return None
    return f"{entry.split}, excluded" if entry.is_excluded_from_training else str(entry.split)


def _describe_label(entry: SnapshotEntry | None, task: Task) -> str | None:
    if entry is None:
        return None
    if task in entry.labels:
        return format_count(len(entry.labels[task]), "region")
    return entry.omissions.get(task)
