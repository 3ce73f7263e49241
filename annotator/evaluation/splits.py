"""The labelled frames of one of a workspace's splits, for scoring."""

from collections.abc import Collection
from dataclasses import replace

from annotator.exporting.frames import build_labelled_frame
from annotator.imaging.records import LabelledFrame, Split
from annotator.snapshots.content import Snapshot
from annotator.workspace import WorkspaceContext
from learners.tasks import Task


def list_split_frames(
    workspace: WorkspaceContext,
    snapshot: Snapshot,
    task: Task,
    split: Split,
    seen_keys: Collection[str],
) -> tuple[list[LabelledFrame], int]:
    """Return the frames of `split` without `seen_keys`, and the number that were left out.

    All frames of a split group get one `patient`, so that near-duplicates are resampled together.
    """
    entries = [entry for entry in snapshot.entries if entry.split is split]
    labelled = Snapshot(snapshot.name, entries).list_labelled_frames(workspace, task)
    patients: dict[int, str] = {}
    frames = [
        replace(
            build_labelled_frame(workspace, frame, task, regions),
            patient=patients.setdefault(
                frame.split_group_id, frame.series.patient_id or frame.series_id
            ),
        )
        for frame, regions in labelled
        if frame.key not in seen_keys
    ]
    return frames, len(labelled) - len(frames)
