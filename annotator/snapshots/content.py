"""What a snapshot holds: each frame's split and consensus labels, and the hash of them all."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from pydantic import BaseModel

from annotator.imaging.records import Split
from annotator.store.queries import snapshots as queries
from annotator.store.tables import Frame, SplitGroup
from annotator.workspace import WorkspaceContext
from learners.regions import Regions
from learners.tasks import Task


class Omission(StrEnum):
    """Why a frame that a reader has seen has no label."""

    DISPUTED = "disputed"
    WITHHELD = "withheld"
    SKIPPED = "skipped"


class SnapshotEntry(BaseModel, frozen=True):
    """One frame. The field names are stored and hashed, and a field at its default is neither.

    Attributes:
        key: The keyed hash of the frame's source pixels; `blanked_key` is that of blanked ones.
        group: The index of its split group within the snapshot.
        annotation_ids: The database row of each of `labels`. They are not part of the hash.
    """

    key: str
    series: str
    split: Split
    group: int
    patient: str | None = None
    blanked_key: str | None = None
    is_slice: bool = False
    is_excluded_from_training: bool = False
    labels: Mapping[Task, Regions] = {}
    omissions: Mapping[Task, Omission] = {}
    annotation_ids: Mapping[Task, int] = {}

    @property
    def is_trainable(self) -> bool:
        return self.split is Split.TRAIN and not self.is_excluded_from_training


@dataclass(frozen=True)
class Snapshot:
    """The annotations and splits at one time. `entries` are in order of key."""

    name: str
    entries: Sequence[SnapshotEntry]

    @cached_property
    def content_hash(self) -> str:
        """The SHA-256 of the entries. It is equal for equal labels and splits of equal frames."""
        digest = hashlib.sha256()
        for entry in self.entries:
            content = entry.model_dump_json(exclude={"annotation_ids"}, exclude_defaults=True)
            digest.update(content.encode())
        return digest.hexdigest()

    def count_omissions(self, task: Task, omission: Omission) -> int:
        """Return the number of frames that have no label for `task` because of `omission`."""
        return sum(entry.omissions.get(task) is omission for entry in self.entries)

    def list_labelled_frames(
        self, workspace: WorkspaceContext, task: Task
    ) -> list[tuple[Frame, Regions]]:
        """Return the frames that have a label for `task`, from `restore_frames`, with it."""
        entry_by_key = {entry.key: entry for entry in self.entries if task in entry.labels}
        frames = restore_frames(workspace, entry_by_key.values())
        return [(frame, entry_by_key[frame.key].labels[task]) for frame in frames]


def capture_snapshot(workspace: WorkspaceContext, name: str) -> Snapshot:
    """Return the workspace's present annotations and splits, without storing them."""
    with workspace.sessions() as session:
        frame_rows = queries.list_frame_rows(session)
        consensus_rows = queries.list_consensus_rows(session)
        skipped_frames = queries.list_skipped_frames(session)
    labels: defaultdict[int, dict[Task, Regions]] = defaultdict(dict)
    annotation_ids: defaultdict[int, dict[Task, int]] = defaultdict(dict)
    omissions: defaultdict[int, dict[Task, Omission]] = defaultdict(dict)
    for frame_id, task in skipped_frames:
        omissions[frame_id][task] = Omission.SKIPPED
    for frame_id, task, is_withheld, annotation_id, regions in consensus_rows:
        if annotation_id is None or regions is None:
            omissions[frame_id][task] = Omission.WITHHELD if is_withheld else Omission.DISPUTED
        else:
            omissions[frame_id].pop(task, None)
            labels[frame_id][task] = tuple(regions.values())
            annotation_ids[frame_id][task] = annotation_id
    group_indices: dict[int, int] = {}
    entries = [
        SnapshotEntry(
            key=row.key,
            series=row.series_id,
            split=row.split,
            group=group_indices.setdefault(row.split_group_id, len(group_indices)),
            patient=row.patient_id,
            blanked_key=row.blanked_key,
            is_slice=row.is_slice,
            is_excluded_from_training=row.is_excluded_from_training,
            labels=dict(sorted(labels[row.id].items())),
            omissions=dict(sorted(omissions[row.id].items())),
            annotation_ids=annotation_ids[row.id],
        )
        for row in frame_rows
    ]
    return Snapshot(name, entries)


def restore_frames(workspace: WorkspaceContext, entries: Iterable[SnapshotEntry]) -> list[Frame]:
    """Return the frames of `entries` in order of id, with the entries' splits and patients.

    The frames are detached and must not be stored. Their `split_group_id` is the entry's `group`,
    which is not an id of the database.
    """
    entry_by_key = {entry.key: entry for entry in entries}
    with workspace.sessions() as session:
        frames = queries.list_frames_by_key(session, entry_by_key)
    for frame in frames:
        entry = entry_by_key[frame.key]
        frame.split = entry.split
        frame.split_group_id = entry.group
        frame.split_group = SplitGroup(
            split=entry.split, is_excluded_from_training=entry.is_excluded_from_training
        )
        frame.series.patient_id = entry.patient
    return sorted(frames, key=lambda frame: frame.id)
