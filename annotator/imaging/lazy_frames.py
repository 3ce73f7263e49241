"""A sequence of frames that are decoded on first access."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import overload

from annotator.imaging.errors import sanitize_errors
from learners.shapes import Image


class LazyFrames(Sequence[Image]):
    """Calls `decode` once for each index that is accessed, and caches the frame.

    An exception in `count_frames` or `decode` is raised as a sanitized `UserError`.
    """

    def __init__(self, count_frames: Callable[[], int], decode: Callable[[int], Image]) -> None:
        self._count_frames = count_frames
        self.decode = decode
        self._decoded: dict[int, Image] = {}

    @cached_property
    def _indices(self) -> range:
        with sanitize_errors():
            return range(self._count_frames())

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Image]:
        return (self[index] for index in self._indices)

    @overload
    def __getitem__(self, index: int) -> Image: ...
    @overload
    def __getitem__(self, index: slice) -> list[Image]: ...
    def __getitem__(self, index: int | slice) -> Image | list[Image]:
        if isinstance(index, slice):
            return [self[frame_index] for frame_index in self._indices[index]]
        index = self._indices[index]
        if index not in self._decoded:
            with sanitize_errors():
                self._decoded[index] = self.decode(index)
        return self._decoded[index]
