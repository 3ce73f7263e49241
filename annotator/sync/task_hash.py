"""A hash of everything that decides which revisions a Label Studio task produces.

While it is unchanged, a full sync need not parse the task's annotations again.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version

from annotator.store.tables import Annotation, QueueItem
from backend.messages import LsTaskState
from backend.project import LsProject


def compute_task_hash(
    project: LsProject, ls_task: LsTaskState, queue_item: QueueItem, revisions: Iterable[Annotation]
) -> str:
    """Return the hash of the task's annotations, the parser's inputs and the stored `revisions`.

    It covers the package version, so that a new release parses every annotation once more.
    """
    control = project.control
    inputs = (
        _get_package_version(),
        (project.id, project.created_at, ls_task.id),
        vars(control) | {"config_names": sorted(control.config_names)},
        [vars(annotation) for annotation in ls_task.annotations],
        (queue_item.frame.key, queue_item.is_adjudication, queue_item.is_discovered),
        queue_item.frame.series.frame_count,
        [(revision.id, revision.is_current) for revision in revisions],
    )
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()


@cache
def _get_package_version() -> str:
    return version("angio-annotator")
