"""Assigning splits as frames are added. Related frames form a split group and share its split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Select, delete, exists, func, select
from sqlalchemy.orm import Session

from annotator.imaging.records import Split
from annotator.store.queries.identifiers import (
    PATIENT_KINDS,
    Identifiers,
    find_linked_frame_ids,
    get_frames,
    select_frame_ids,
)
from annotator.store.queries.ls_tasks import schedule_prediction_removal
from annotator.store.tables import Frame, FrameIdentifier, IdentifierKind, Series, SplitGroup
from learners.plurals import format_count

VALIDATION_FRACTION = 0.2


@dataclass(frozen=True)
class PatientCounts:
    """The patient figures of `annotator status`. The field names are `--json` keys."""

    known: int
    studies: int
    in_several_splits: int
    frames_without_patient: int

    def __str__(self) -> str:
        text = f"{self.known:,}"
        if self.studies:
            text += f", with {format_count(self.studies, 'study', 'studies')}"
        if self.in_several_splits:
            patients = format_count(self.in_several_splits, "is", "are")
            text += f"; {patients} in several splits (see `annotator resplit`)"
        if self.frames_without_patient:
            frames = format_count(self.frames_without_patient, "frame has", "frames have")
            text += f"; {frames} no patient, so may leak"
        return text


def count_patients(session: Session) -> PatientCounts:
    query = select(
        func.count(Series.patient_id.distinct()),
        func.count(Series.study_id.distinct()),
        func.count() - func.count(Series.patient_id),
    )
    row = session.execute(query.select_from(Frame).join(Series)).one()
    patient_count, study_count, unassigned_frame_count = row
    return PatientCounts(
        known=patient_count,
        studies=study_count,
        in_several_splits=len(list_split_patients(session)),
        frames_without_patient=unassigned_frame_count,
    )


def list_split_patients(session: Session) -> list[list[int]]:
    """Return, for each patient who is in several splits, the id of one frame in each split."""
    query = (
        select(FrameIdentifier.value, func.min(Frame.id))
        .join(Frame)
        .where(FrameIdentifier.kind == IdentifierKind.PATIENT)
        .group_by(FrameIdentifier.value, Frame.split)
    )
    frame_ids_by_patient: defaultdict[str, list[int]] = defaultdict(list)
    for patient_id, frame_id in session.execute(query):
        frame_ids_by_patient[patient_id].append(frame_id)
    return sorted(sorted(ids) for ids in frame_ids_by_patient.values() if len(ids) > 1)


def delete_empty_split_groups(session: Session) -> None:
    has_frames = exists().where(Frame.split_group_id == SplitGroup.id)
    session.execute(delete(SplitGroup).where(~has_frames))


def get_most_held_out(splits: Iterable[Split]) -> Split:
    """Return the last of `splits` in the order train, validation, test."""
    return max(splits, key=list(Split).index)


def move_frames(session: Session, frames: Sequence[Frame], split_group: SplitGroup) -> int:
    """Move `frames` into `split_group`, and return the number whose split changed."""
    moved_ids = [frame.id for frame in frames if frame.split is not split_group.split]
    for frame in frames:
        frame.split_group = split_group
        frame.split = split_group.split
    if split_group.split is not Split.TRAIN:
        schedule_prediction_removal(session, moved_ids)
    return len(moved_ids)


class SplitAssigner:
    """Assigns split groups during one `add`. `moved_count` counts frames whose split changed."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # Keyed by `is_slice`: angiograms and CT volumes each get their own validation fraction.
        self._sampled_counts: dict[bool, Counter[Split]] = {}
        self.moved_count = 0

    def assign_split_group(
        self,
        identifiers: Identifiers,
        near_duplicate_ids: Collection[int],
        declared_split: Split | None,
        random_value: float,
        *,
        is_slice: bool = False,
    ) -> SplitGroup:
        """Return the split group for a new frame, and link all groups that it is related to.

        Args:
            near_duplicate_ids: The ids of the existing frames that the new one resembles.
            declared_split: The split that the frame's data set declares, if any.
            random_value: Uniform in [0, 1). Decides the split of an unrelated, undeclared frame.
        """
        related_groups = self._find_related_groups(identifiers, near_duplicate_ids, declared_split)
        if declared_split:
            split = declared_split
        elif related_groups:
            split = related_groups[0].split
        else:
            split = self._sample_split(random_value, is_slice)
        split_group = next((group for group in related_groups if group.split is split), None)
        if split_group is None:
            split_group = self._create_group(split, is_declared=bool(declared_split))
        self._link_groups([split_group, *related_groups])
        return split_group

    def update_split_group(
        self, frames: Sequence[Frame], identifiers: Identifiers, declared_split: Split | None
    ) -> None:
        """Link existing `frames` that were added again. Of two declared splits, held-out wins."""
        related_groups = self._find_related_groups(identifiers, [frames[0].id], declared_split)
        split = frames[0].split
        if declared_split and get_most_held_out([split, declared_split]) is not split:
            split_group = self._create_group(declared_split, is_declared=True)
            self.moved_count += move_frames(self._session, frames, split_group)
            related_groups.append(split_group)
        self._link_groups(related_groups)

    def _find_related_groups(
        self, identifiers: Identifiers, frame_ids: Collection[int], declared_split: Split | None
    ) -> list[SplitGroup]:
        """Return the groups of the patient, the name group and `frame_ids`, in that order."""
        values = [value for kind, value in identifiers.items() if kind in PATIENT_KINDS]
        patient_frame_ids = select_frame_ids(values)
        by_patient = self._list_groups(patient_frame_ids)
        by_frame = self._list_groups(frame_ids) if frame_ids else []
        are_declared = [group.is_declared for group in (*by_patient, *by_frame)]
        if declared_split and not all(are_declared):
            related_ids = {*self._session.scalars(patient_frame_ids), *frame_ids}
            self._declare_split(related_ids, declared_split)
            return self._find_related_groups(identifiers, frame_ids, declared_split)
        by_name = []
        name_group = identifiers.get(IdentifierKind.NAME_GROUP)
        # Similar names are too weak as evidence to contradict a declared split.
        if name_group and not declared_split and not any(are_declared):
            by_name = self._list_groups(select_frame_ids([name_group]))[:1]
        return list(dict.fromkeys([*by_patient, *by_name, *by_frame]))

    def _list_groups(self, frame_ids: Collection[int] | Select[int]) -> list[SplitGroup]:
        """Return the groups of these frames, the most held-out first."""
        group_ids = select(Frame.split_group_id).where(Frame.id.in_(frame_ids))
        groups = self._session.scalars(select(SplitGroup).where(SplitGroup.id.in_(group_ids)))
        return sorted(groups, key=lambda group: (-list(Split).index(group.split), group.id))

    def _declare_split(self, frame_ids: Collection[int], split: Split) -> None:
        """Replace the sampled split of these frames, and of those linked to them, by `split`."""
        linked_frames = get_frames(self._session, find_linked_frame_ids(self._session, frame_ids))
        split_group = self._create_group(split, is_declared=True)
        sampled_frames = [frame for frame in linked_frames if not frame.split_group.is_declared]
        self.moved_count += move_frames(self._session, sampled_frames, split_group)
        self._link_groups(list(dict.fromkeys(frame.split_group for frame in linked_frames)))

    def _create_group(self, split: Split, *, is_declared: bool) -> SplitGroup:
        group = SplitGroup(split=split, is_excluded_from_training=False, is_declared=is_declared)
        self._session.add(group)
        self._session.flush()
        return group

    def _link_groups(self, groups: Sequence[SplitGroup]) -> None:
        """Merge the groups within each split; across splits, exclude the training side."""
        crosses_splits = len({group.split for group in groups}) > 1
        target_by_split: dict[Split, SplitGroup] = {}
        for group in groups:
            target = target_by_split.setdefault(group.split, group)
            would_leak = crosses_splits and group.split is Split.TRAIN
            target.is_excluded_from_training |= group.is_excluded_from_training or would_leak
            target.is_declared |= group.is_declared
            if target is not group:
                frames = select(Frame).filter_by(split_group_id=group.id)
                for frame in self._session.scalars(frames):
                    frame.split_group = target

    def _sample_split(self, random_value: float, is_slice: bool) -> Split:
        """Sample a split, keeping the validation count within one group of its expected value."""
        if is_slice not in self._sampled_counts:
            self._sampled_counts[is_slice] = self._count_sampled_groups(is_slice)
        counts = self._sampled_counts[is_slice]
        deficit = VALIDATION_FRACTION * (counts.total() + 1) - counts[Split.VALIDATION]
        is_sampled = deficit >= 1 or (deficit > 0 and random_value < VALIDATION_FRACTION)
        is_validation = is_sampled and self._has_training_frame(is_slice)
        split = Split.VALIDATION if is_validation else Split.TRAIN
        counts[split] += 1
        return split

    def _has_training_frame(self, is_slice: bool) -> bool:
        query = select(Frame.id).filter_by(split=Split.TRAIN, is_slice=is_slice)
        return self._session.scalar(query.limit(1)) is not None

    def _count_sampled_groups(self, is_slice: bool) -> Counter[Split]:
        has_frames = exists().where(
            Frame.split_group_id == SplitGroup.id, Frame.is_slice == is_slice
        )
        query = select(SplitGroup.split, func.count()).where(~SplitGroup.is_declared, has_frames)
        return Counter(dict(self._session.execute(query.group_by(SplitGroup.split)).all()))
