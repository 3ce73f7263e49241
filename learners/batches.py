"""Iteration in batches, with progress reports."""

from collections.abc import Iterator, Sequence
from itertools import batched

from learners.protocol import ProgressCallback, ignore_progress

BATCH_SIZE = 16


def iterate_batches[Item](
    items: Sequence[Item],
    progress: ProgressCallback = ignore_progress,
    stage: str = "",
    batch_size: int = BATCH_SIZE,
) -> Iterator[Sequence[Item]]:
    """Yield `items` in batches, and call `progress` for `stage` after each is processed."""
    completed_count = 0
    for batch in batched(items, batch_size, strict=False):
        yield batch
        completed_count += len(batch)
        progress(stage, completed_count / len(items))


def iterate_with_progress[Item](
    items: Sequence[Item], progress: ProgressCallback, stage: str
) -> Iterator[Item]:
    """Yield each of `items`, and call `progress` for `stage` after it is processed."""
    return (item for (item,) in iterate_batches(items, progress, stage, batch_size=1))
