"""Bounding the cines that one sync pass prepares, so that reading starts before all are linked."""

from collections.abc import Iterator, Sequence

from annotator.store.tables import QueueItem

MAX_NEW_CINES_PER_PASS = 10


def limit_new_cines(queue_items: Sequence[QueueItem]) -> Iterator[QueueItem]:
    """Yield the items that have a task, and the others up to `MAX_NEW_CINES_PER_PASS` cines.

    A sequence of stills counts as a cine. `queue_items` are in order of rank, so tasks are still
    created in that order.
    """
    cine_ids: set[str] = set()
    for item in queue_items:
        frame = item.frame
        cine_id = frame.series_id if frame.is_in_cine else frame.sequence_id
        if cine_id and item.ls_task_id is None:
            cine_ids.add(cine_id)
        if item.ls_task_id is not None or len(cine_ids) <= MAX_NEW_CINES_PER_PASS:
            yield item
