"""Merging a study's series into its lesions and the state of each artery."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter

from annotator.reports.lesions.findings import SeriesFindings, SeriesLesion
from learners.angiography.anatomy import ARTERY_BY_SEGMENT, Artery
from learners.regions import Author
from learners.tasks import SEGMENT_NAMES

MAX_PERCENT_SPREAD = 25


class ArteryStatus(StrEnum):
    """What a study shows of one artery, in order of precedence. The values are written out."""

    OBSTRUCTIVE = "obstructive"
    UNRESOLVED = "unresolved"
    NOT_SEEN = "not seen"
    PARTLY_SEEN = "partly seen"
    NON_OBSTRUCTIVE = "non-obstructive"
    NO_LESION = "no lesion found"


_UNASSESSED_STATUSES = (ArteryStatus.UNRESOLVED, ArteryStatus.NOT_SEEN, ArteryStatus.PARTLY_SEEN)


@dataclass(frozen=True)
class StudyLesion:
    """One lesion, over the series of a study.

    Attributes:
        worst: The series whose values are reported.
        observations: All series that show the lesion, `worst` among them.
    """

    worst: SeriesLesion
    observations: Sequence[SeriesLesion]

    @property
    def artery(self) -> Artery | None:
        return ARTERY_BY_SEGMENT.get(self.worst.region.segment or "")

    @property
    def frame_count(self) -> int:
        return sum(observation.frame_count for observation in self.observations)

    @property
    def is_stent(self) -> bool:
        return any(observation.region.is_stent for observation in self.observations)

    @property
    def attributes(self) -> dict[str, str]:
        """The readers' choices on any view. That on the worst view wins."""
        observations = (*self.observations, self.worst)
        return {
            name: value for each in observations for name, value in each.region.attributes.items()
        }

    @property
    def percent_range(self) -> tuple[int, int] | None:
        """The range over frames and views, of the values that have the same author as `worst`."""
        severities = [observation.severity for observation in self.observations]
        percents = [
            percent
            for severity in severities
            if severity.percent_by is self.worst.severity.percent_by
            for percent in severity.percent_range or ()
        ]
        return (min(percents), max(percents)) if percents else None

    def list_quality_flags(self) -> list[str]:
        """Return the reasons to doubt this lesion's values."""
        worst, severity = self.worst, self.worst.severity
        low, high = self.percent_range or (0, 0)
        is_measured = severity.percent_by is Author.MODEL
        has_measurement = worst.measured_percent is not None
        is_flagged = {
            "not measurable": not (has_measurement or severity.grade or worst.is_patent_stent),
            "single frame": is_measured and self.frame_count == 1,
            "wide range": is_measured and high - low > MAX_PERCENT_SPREAD,
            "measurement disagrees with reader": has_measurement and _contradicts_reader(worst),
            "segment unknown": self.artery is None,
        }
        return [flag for flag, is_set in is_flagged.items() if is_set]


@dataclass(frozen=True)
class ArteryFinding:
    """One artery's status, who established it, and its worst lesion."""

    status: ArteryStatus
    labelled_by: Author | None = None
    worst_lesion: StudyLesion | None = None

    @property
    def is_assessed(self) -> bool:
        return self.status not in _UNASSESSED_STATUSES


@dataclass(frozen=True)
class StudyFindings:
    """The merged findings of one study. `lesions` are in anatomical order."""

    series: Sequence[SeriesFindings]
    lesions: Sequence[StudyLesion]
    arteries: dict[Artery, ArteryFinding]

    @property
    def is_obstructive(self) -> bool:
        return any(lesion.worst.is_obstructive for lesion in self.lesions)

    @property
    def diseased_vessel_count(self) -> int | None:
        """How many of LAD, LCX and RCA are obstructed. The left main counts as LAD and LCX.

        It is a lower bound if an artery was not assessed, and None instead of a lower bound of 0.
        """
        obstructed = set(self.list_arteries(ArteryStatus.OBSTRUCTIVE))
        if Artery.LM in obstructed:
            obstructed = obstructed - {Artery.LM} | {Artery.LAD, Artery.LCX}
        return len(obstructed) or int(self.is_obstructive) or (0 if self.is_complete else None)

    @property
    def is_complete(self) -> bool:
        """Whether every artery was seen, and none is unresolved."""
        return all(finding.is_assessed for finding in self.arteries.values())

    @property
    def conclusion(self) -> str:
        """The worst status of the study, or "incomplete" if an unassessed artery could be worse."""
        if self.is_obstructive:
            return ArteryStatus.OBSTRUCTIVE
        if not self.is_complete:
            return "incomplete"
        return ArteryStatus.NON_OBSTRUCTIVE if self.lesions else ArteryStatus.NO_LESION

    @property
    def labelled_by(self) -> str:
        """The authors of the series' results, such as "person and model". It may be empty."""
        authors = {series.labelled_by for series in self.series}
        return " and ".join(author for author in Author if author in authors)

    def list_arteries(self, status: ArteryStatus) -> list[Artery]:
        """Return the arteries that have `status`."""
        return [artery for artery, finding in self.arteries.items() if finding.status is status]


def merge_series(series: Sequence[SeriesFindings]) -> StudyFindings:
    """Merge the findings of one study's `series`, in any order.

    Lesions are matched by segment. In a segment where a reader marked a lesion, the model's
    lesions on unread series are dropped.
    """
    series = sorted(series, key=attrgetter("view", "series_id"))
    observations = [lesion for findings in series for lesion in findings.lesions]
    read_segments = {
        each.region.segment for each in observations if each.labelled_by is Author.PERSON
    }
    observations = [
        observation
        for observation in sorted(observations, key=attrgetter("rank"), reverse=True)
        if observation.labelled_by is Author.PERSON
        or observation.region.segment not in read_segments - {None}
    ]
    groups = group_by_segment(
        observations,
        lambda observation: observation.region.segment,
        lambda observation: [observation.series_id],
    )
    lesions = [StudyLesion(max(group, key=_rank_observation), group) for group in groups]
    segment_order = {segment: index for index, segment in enumerate(SEGMENT_NAMES)}
    lesions.sort(key=lambda each: segment_order.get(each.worst.region.segment or "", 99))
    arteries = {artery: _assess_artery(artery, series, lesions) for artery in Artery}
    return StudyFindings(series, lesions, arteries)


def group_by_segment[Item](
    items: Iterable[Item],
    get_segment: Callable[[Item], str | None],
    get_sources: Callable[[Item], Collection[Hashable]],
) -> list[list[Item]]:
    """Put each of `items` into the first group of its segment that has none of its sources.

    Two lesions on one frame or in one series thus stay two. An item without a segment stays alone.
    """
    groups: list[list[Item]] = []
    for item in items:
        segment, sources = get_segment(item), set(get_sources(item))
        matches = (
            group
            for group in groups
            if segment
            and get_segment(group[0]) == segment
            and all(sources.isdisjoint(get_sources(member)) for member in group)
        )
        if group := next(matches, None):
            group.append(item)
        else:
            groups.append([item])
    return groups


def _rank_observation(observation: SeriesLesion) -> tuple[bool, bool, tuple[bool, bool, float]]:
    """A view that a reader graded wins over one that was only measured."""
    return observation.is_obstructive, observation.severity.grade is not None, observation.rank


def _contradicts_reader(lesion: SeriesLesion) -> bool:
    """Whether the measurement is across 50% from the reader, or outside their bare grade."""
    if lesion.labelled_by is Author.MODEL or lesion.is_patent_stent:
        return False
    is_measured_obstructive = (lesion.measured_percent or 0) >= 50
    return lesion.severity.percent is None or is_measured_obstructive != lesion.is_obstructive


def _assess_artery(
    artery: Artery, series: Sequence[SeriesFindings], lesions: Sequence[StudyLesion]
) -> ArteryFinding:
    own_lesions = [lesion for lesion in lesions if lesion.artery is artery]
    worst = max(own_lesions, key=lambda lesion: lesion.worst.rank, default=None)
    if worst and worst.worst.is_obstructive:
        return ArteryFinding(ArteryStatus.OBSTRUCTIVE, worst.worst.labelled_by, worst)
    showing = [findings for findings in series if artery in findings.visible_arteries]
    authors = {findings.labelled_by for findings in showing} - {None}
    # Most lesions of 50 to 69% measure under 50%, so only a reader can call a lesion mild.
    has_unconfirmed_lesion = any(lesion.worst.labelled_by is Author.MODEL for lesion in own_lesions)
    if any(map(_may_hide_lesion, showing)) or (showing and (has_unconfirmed_lesion or not authors)):
        return ArteryFinding(ArteryStatus.UNRESOLVED, None, worst)
    if worst:
        status = ArteryStatus.NON_OBSTRUCTIVE if showing else ArteryStatus.PARTLY_SEEN
        return ArteryFinding(status, worst.worst.labelled_by, worst)
    if not showing:
        return ArteryFinding(ArteryStatus.NOT_SEEN)
    return ArteryFinding(
        ArteryStatus.NO_LESION, Author.PERSON if Author.PERSON in authors else Author.MODEL
    )


def _may_hide_lesion(series: SeriesFindings) -> bool:
    """Whether `series` awaits a reader, or has an obstructive lesion in no known artery."""
    awaits_reader = series.is_disputed or series.awaits_blind_reading
    return awaits_reader or any(
        lesion.is_obstructive and lesion.region.segment not in ARTERY_BY_SEGMENT
        for lesion in series.lesions
    )
