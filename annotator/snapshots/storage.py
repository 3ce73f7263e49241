"""Snapshot files: gzipped JSON lines under `snapshots/`, a header and then one entry per frame."""

import gzip
import logging
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from annotator.snapshots.content import Snapshot, SnapshotEntry, capture_snapshot
from annotator.store.queries.snapshots import get_blanked_keys
from annotator.store.tables import get_utc_now
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.files import write_atomically
from learners.tasks import Task

SUFFIX = ".jsonl.gz"
ROUND_NAME_PREFIX = "round-"
SHORT_HASH_LENGTH = 12
MIN_HASH_PREFIX_LENGTH = 8
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
log = logging.getLogger(__name__)


class SnapshotInfo(BaseModel, frozen=True):
    """A snapshot as it was created, and how much of it `remove` has deleted since.

    Attributes:
        hash: The SHA-256 of its content at creation.
        created_at: In UTC.
        label_counts: The number of labelled frames of each task.
    """

    name: str
    hash: str
    created_at: datetime
    frame_count: int
    label_counts: dict[Task, int]
    removed_frame_count: int = 0
    removed_label_count: int = 0

    @property
    def short_hash(self) -> str:
        return self.hash[:SHORT_HASH_LENGTH]

    @property
    def is_intact(self) -> bool:
        """Whether `remove` has deleted nothing from it."""
        return not (self.removed_frame_count or self.removed_label_count)


def create_snapshot(workspace: WorkspaceContext, name: str) -> SnapshotInfo:
    """Store the present annotations and splits as `name`.

    Raises:
        UserError: `name` is invalid, or is that of a snapshot with other content.
    """
    if not _NAME_PATTERN.fullmatch(name) or name.lower().startswith(ROUND_NAME_PREFIX):
        raise UserError(
            f"snapshot name {name[:80]!r} must be 1 to 64 ASCII letters, digits, '.', '_' or '-', "
            f"and must not start with punctuation or {ROUND_NAME_PREFIX!r}"
        )
    # `add`, `remove` and `resplit` hold this lock, so no snapshot has half of their changes.
    with workspace.get_lock("add"):
        snapshot = capture_snapshot(workspace, name)
        for info in list_snapshots(workspace):
            if (info.name, info.hash) == (name, snapshot.content_hash) and info.is_intact:
                return info
            if info.name.lower() == name.lower():
                raise UserError(
                    f"snapshot {info.name!r} exists and cannot be changed; choose another name"
                )
        return write_snapshot(snapshot, _get_path(workspace, name))


def store_unless_present(workspace: WorkspaceContext, snapshot: Snapshot) -> str:
    """Return the name of a stored snapshot with the content of `snapshot`, storing it if needed."""
    names = [
        info.name
        for info in list_snapshots(workspace)
        if info.hash == snapshot.content_hash and info.is_intact
    ]
    if not names:
        return write_snapshot(snapshot, _get_path(workspace, snapshot.name)).name
    return min(names, key=lambda name: name.startswith(ROUND_NAME_PREFIX))


def list_snapshots(workspace: WorkspaceContext) -> list[SnapshotInfo]:
    """Return the workspace's snapshots, oldest first. A damaged file is reported and omitted."""
    infos = []
    for path in _list_paths(workspace):
        try:
            with _open_snapshot(path) as (info, _):
                infos.append(info)
        except UserError as error:
            log.warning("%s", error)
    return sorted(infos, key=lambda info: info.created_at)


def find_snapshot(workspace: WorkspaceContext, reference: str) -> SnapshotInfo:
    """Return the snapshot whose name is `reference`, or else whose hash starts with it."""
    infos = list_snapshots(workspace)
    matches = [info for info in infos if info.name.lower() == reference.lower()]
    if len(reference) >= MIN_HASH_PREFIX_LENGTH:
        matches += [info for info in infos if info.hash.startswith(reference.lower())]
    if not matches:
        raise UserError(
            f"no snapshot has the name or hash {reference!r}; `annotator snapshot list` shows them"
        )
    return matches[0]


def load_snapshot(workspace: WorkspaceContext, reference: str) -> Snapshot:
    """Return the snapshot that `find_snapshot` finds, with the frames that the workspace has now.

    After `remove` or `redact` has touched it, its `content_hash` is that of what remains, so
    nothing that is made from it claims the original hash.
    """
    info = find_snapshot(workspace, reference)
    with workspace.sessions() as session:
        blanked_keys = get_blanked_keys(session)
    entries = [
        entry.model_copy(update={"blanked_key": blanked_keys[entry.key]})
        for entry in read_snapshot(_get_path(workspace, info.name)).entries
        if entry.key in blanked_keys
    ]
    snapshot = Snapshot(info.name, entries)
    if snapshot.content_hash != info.hash:
        log.warning(
            "`remove` or `redact` has changed snapshot %s: its hash is now %s, not %s",
            info.name,
            snapshot.content_hash[:SHORT_HASH_LENGTH],
            info.short_hash,
        )
    return snapshot


def write_snapshot(snapshot: Snapshot, path: Path) -> SnapshotInfo:
    """Write `snapshot` to the file `path`, and return its header."""
    info = SnapshotInfo(
        name=snapshot.name,
        hash=snapshot.content_hash,
        created_at=get_utc_now(),
        frame_count=len(snapshot.entries),
        label_counts=Counter(task for entry in snapshot.entries for task in entry.labels),
    )
    _write_file(path, info, snapshot.entries)
    return info


def read_snapshot(path: Path) -> Snapshot:
    """Return the snapshot in the file `path`."""
    with _open_snapshot(path) as (info, lines):
        return Snapshot(info.name, list(map(SnapshotEntry.model_validate_json, lines)))


def list_snapshots_with_frames(workspace: WorkspaceContext, keys: Collection[str]) -> list[str]:
    """Return the names of the snapshots that have a frame with one of `keys`."""
    snapshots = map(read_snapshot, _list_paths(workspace))
    return [each.name for each in snapshots if any(entry.key in keys for entry in each.entries)]


def purge_snapshots(
    workspace: WorkspaceContext,
    frame_keys: Collection[str],
    annotations: Collection[tuple[str, int]],
) -> None:
    """Delete frames and labels from every snapshot. Each header keeps its hash and counts them.

    Args:
        annotations: The frame key and the annotation id of each label to delete.
    """
    for path in _list_paths(workspace):
        with _open_snapshot(path) as (info, lines):
            entries = list(map(SnapshotEntry.model_validate_json, lines))
        kept_entries = [
            _drop_labels(entry, annotations) for entry in entries if entry.key not in frame_keys
        ]
        if kept_entries != entries:
            label_count = sum(len(entry.labels) for entry in kept_entries)
            removed_counts = {
                "removed_frame_count": info.frame_count - len(kept_entries),
                "removed_label_count": sum(info.label_counts.values()) - label_count,
            }
            _write_file(path, info.model_copy(update=removed_counts), kept_entries)


def _drop_labels(entry: SnapshotEntry, annotations: Collection[tuple[str, int]]) -> SnapshotEntry:
    kept_ids = {
        task: annotation_id
        for task, annotation_id in entry.annotation_ids.items()
        if (entry.key, annotation_id) not in annotations
    }
    labels = {task: regions for task, regions in entry.labels.items() if task in kept_ids}
    return entry.model_copy(update={"labels": labels, "annotation_ids": kept_ids})


def _get_path(workspace: WorkspaceContext, name: str) -> Path:
    return workspace.directory / "snapshots" / f"{name}{SUFFIX}"


def _list_paths(workspace: WorkspaceContext) -> list[Path]:
    return sorted((workspace.directory / "snapshots").glob(f"*{SUFFIX}"))


def _write_file(path: Path, info: SnapshotInfo, entries: Iterable[SnapshotEntry]) -> None:
    with (
        write_atomically(path) as partial_path,
        gzip.open(partial_path, "wt", compresslevel=3, encoding="utf-8") as file,
    ):
        file.write(info.model_dump_json() + "\n")
        file.writelines(entry.model_dump_json(exclude_defaults=True) + "\n" for entry in entries)


@contextmanager
def _open_snapshot(path: Path) -> Iterator[tuple[SnapshotInfo, IO[str]]]:
    """Yield the header, and the file at its first entry."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            yield SnapshotInfo.model_validate_json(file.readline()), file
    except gzip.BadGzipFile, EOFError, zlib.error, UnicodeError, ValidationError:
        raise UserError(f"{path} is damaged; restore it from a backup, or delete it") from None
