"""Each reader's annotation count, time per frame and agreement with the other readers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations
from statistics import median

from sqlalchemy.orm import Session

from annotator.store.queries.annotations import get_latest_per_reader, get_regions
from annotator.store.queries.reports import (
    AnnotationTiming,
    count_reader_annotations,
    list_recent_timings,
    list_repeated_annotations,
)
from learners.metrics.agreement import Agreement, compute_agreement
from learners.regions import Regions
from learners.shapes import SizeHW
from learners.tasks import Task

TIMED_ANNOTATION_COUNT = 1000
AGREEMENT_FRAME_COUNT = 100

type AnnotationPair = tuple[Regions, Regions, SizeHW]


@dataclass(frozen=True)
class ReaderReport:
    """One reader's statistics. The field names are the keys of `readers --json`.

    Attributes:
        readings: The number of active annotations.
        seconds_aided: The median time of recent annotations that began from a prediction.
        seconds_unaided: The median time of the other recent annotations.
        agreement: With all other readers, or None if they share no frame.
    """

    reader: str
    readings: int
    seconds_aided: float | None
    seconds_unaided: float | None
    agreement: Agreement | None


def build_reader_reports(session: Session, task: Task) -> list[ReaderReport]:
    """Return a report for each reader who has an active annotation for `task`."""
    timings = list_recent_timings(session, task, TIMED_ANNOTATION_COUNT)
    pairs_by_reader = _pair_annotations(session, task)
    reports = []
    for reader, annotation_count in count_reader_annotations(session, task).items():
        own_timings = [timing for timing in timings if timing.reader == reader]
        pairs = pairs_by_reader.get(reader)
        reports.append(
            ReaderReport(
                reader=reader,
                readings=annotation_count,
                seconds_aided=_compute_median_duration(own_timings, is_assisted=True),
                seconds_unaided=_compute_median_duration(own_timings, is_assisted=False),
                agreement=compute_agreement(task, pairs) if pairs else None,
            )
        )
    return reports


def _pair_annotations(session: Session, task: Task) -> dict[str, list[AnnotationPair]]:
    """Return, for each reader, their regions paired with each other reader's on the same frame."""
    annotations_by_frame = defaultdict(list)
    for annotation in list_repeated_annotations(session, task, AGREEMENT_FRAME_COUNT):
        annotations_by_frame[annotation.frame_id].append(annotation)
    pairs_by_reader = defaultdict(list)
    for annotations in annotations_by_frame.values():
        for own, other in permutations(get_latest_per_reader(annotations), 2):
            pair = get_regions(own), get_regions(other), own.frame.size_hw
            pairs_by_reader[own.reader].append(pair)
    return pairs_by_reader


def _compute_median_duration(
    timings: Iterable[AnnotationTiming], *, is_assisted: bool
) -> float | None:
    durations_s = [
        timing.duration_s
        for timing in timings
        if timing.is_assisted == is_assisted and timing.duration_s is not None
    ]
    return round(median(durations_s), 1) if durations_s else None
