"""Recognising stills that are the consecutive frames of one run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import PurePath

from annotator.imaging.discovery.scan import ScanResult, get_natural_sort_key
from annotator.imaging.records import DecodedSeries, FileError, LabelledFrame
from learners.angiography.cine.motion import compute_agreement, compute_vessel_map
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback
from learners.shapes import Image

MIN_FRAME_COUNT = 5
MAX_FRAME_COUNT = 1000
MAX_NUMBER_STEP = 3
MIN_NUMBER_DENSITY = 0.8
MIN_AGREEMENT = 0.65
_LAST_NUMBER = re.compile(r"(?P<prefix>.*?)(?P<number>\d{1,18})(?P<suffix>\D*)", re.DOTALL)


@dataclass(frozen=True)
class StillSequence(DecodedSeries):
    """The consecutive `stills` as one cine. Its other fields are those of the first still."""

    stills: tuple[DecodedSeries, ...] = ()


def join_sequences(scan_results: Iterable[ScanResult]) -> Iterator[ScanResult]:
    """Yield `scan_results`, with the stills of each sequence replaced by one `StillSequence`."""
    grouper: SequenceGrouper[DecodedSeries] = SequenceGrouper()
    for result in scan_results:
        if not isinstance(result, DecodedSeries):
            yield result
            continue
        try:
            # An archive's member can be decoded only until the next result is requested.
            image = result.frames[0] if len(result.frames) == 1 else None
        except UserError as error:
            yield FileError(result.name, str(error))
            continue
        if image is None:
            yield from map(_join_stills, grouper.finish())
            yield result
        else:
            yield from map(_join_stills, grouper.add(result, Still.from_series(result)))
    yield from map(_join_stills, grouper.finish())


def find_labelled_sequences(
    frames: Sequence[LabelledFrame], progress: ProgressCallback
) -> Iterator[list[tuple[int, Image]]]:
    """Yield the index and the image of each frame, for each sequence in a data set's `frames`."""
    sort_keys = {
        index: get_natural_sort_key(frame.file)
        for index, frame in enumerate(frames)
        if frame.file and not frame.locate_in_run
    }
    grouper: SequenceGrouper[tuple[int, Image]] = SequenceGrouper()
    indices = sorted(sort_keys, key=sort_keys.__getitem__)
    for index in iterate_with_progress(indices, progress, "linking frames"):
        image = frames[index].load()
        groups = grouper.add((index, image), Still(image, frames[index].file))
        yield from (group for group in groups if len(group) > 1)
    yield from (group for group in grouper.finish() if len(group) > 1)


def _join_stills(stills: list[DecodedSeries]) -> DecodedSeries:
    if len(stills) == 1:
        return stills[0]
    values = {field.name: getattr(stills[0], field.name) for field in fields(DecodedSeries)}
    values["frames"] = [still.frames[0] for still in stills]
    return StillSequence(**values, stills=tuple(stills))


@dataclass(frozen=True)
class Still:
    """An image and its file's `path`. `header` holds the values that a run's frames share."""

    image: Image
    path: PurePath | None
    header: tuple[object, ...] = ()

    @classmethod
    def from_series(cls, series: DecodedSeries) -> Still:
        """Return the still of a `series` that has one frame."""
        return cls(
            series.frames[0], series.path, (series.patient, series.study, series.acquisition)
        )

    @cached_property
    def number(self) -> int:
        """The last number in the file's stem, or 0."""
        return int(self._name_match["number"]) if self._name_match else 0

    def follows(self, previous: Still) -> bool:
        """Return whether its name, header and pixels continue the run of `previous`."""
        return (
            0 < self.number - previous.number <= MAX_NUMBER_STEP
            and self._run_key == previous._run_key
            and compute_agreement(previous._vessel_map, self._vessel_map) >= MIN_AGREEMENT
        )

    @cached_property
    def _name_match(self) -> re.Match[str] | None:
        return _LAST_NUMBER.fullmatch(self.path.stem) if self.path else None

    @property
    def _run_key(self) -> tuple[object, ...] | None:
        if not (self.path and self._name_match):
            return None
        affixes = self._name_match.group("prefix", "suffix")
        return self.path.parent, affixes, self.path.suffix, self.image.shape, self.header

    @cached_property
    def _vessel_map(self) -> Image:
        return compute_vessel_map(self.image)


class SequenceGrouper[Item]:
    """Groups items whose stills form a sequence. Stills must arrive in natural order of name.

    Each other item is a group of its own: an unrelated still, or one of a run that is shorter than
    `MIN_FRAME_COUNT` or has under `MIN_NUMBER_DENSITY` of the numbers in its range.
    """

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._numbers: list[int] = []
        self._previous: Still | None = None

    def add(self, item: Item, still: Still) -> list[list[Item]]:
        """Take the next `item`, and return the groups that are complete without it."""
        is_continued = (
            self._previous is not None
            and len(self._items) < MAX_FRAME_COUNT
            and still.follows(self._previous)
        )
        groups = [] if is_continued else self.finish()
        self._items.append(item)
        self._numbers.append(still.number)
        self._previous = still
        return groups

    def finish(self) -> list[list[Item]]:
        """Return the groups of the pending items, and start a new run."""
        items, numbers = self._items, self._numbers
        self._items, self._numbers, self._previous = [], [], None
        is_sequence = len(items) >= MIN_FRAME_COUNT and (
            len(items) >= MIN_NUMBER_DENSITY * (numbers[-1] - numbers[0] + 1)
        )
        return [items] if is_sequence else [[item] for item in items]
