"""Regrouping all frames and choosing one split for each group. No function reads the database."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from scipy.cluster.hierarchy import DisjointSet

from annotator.imaging.records import Split
from annotator.store.queries import splits
from learners.errors import UserError


class SplitPolicy(Enum):
    """Which splits may change, other than those that the curator requests."""

    KEEP = auto()
    REPAIR = auto()
    REDRAW = auto()


@dataclass(frozen=True)
class FrameSplitState:
    """Frames that share one of `keys` are one patient's. `sort_key` is a fixed random value."""

    id: int
    name: str
    keys: frozenset[str]
    split: Split
    sort_key: float = 0
    is_declared: bool = False
    is_trained_on: bool = False
    is_slice: bool = False
    requested_split: Split | None = None


@dataclass
class PlannedSplitGroup:
    """Frames that will share a split. `is_excluded` keeps them out of training."""

    frames: list[FrameSplitState]
    split: Split
    is_declared: bool
    is_excluded: bool = False


def plan_split_groups(
    frames: Sequence[FrameSplitState],
    near_duplicates: Iterable[tuple[int, int]],
    policy: SplitPolicy,
) -> list[PlannedSplitGroup]:
    """Return split groups that partition `frames`.

    `Policy.REPAIR` puts each patient into one split and tops up the validation split from frames
    whose split was sampled. `Policy.REDRAW` treats declared training and validation splits as
    sampled. Near-duplicates that remain in two splits exclude their training side.
    """
    disjoint_set = DisjointSet(frame.id for frame in frames)
    first_id_by_key: dict[str, int] = {}
    for frame in frames:
        for key in frame.keys:
            disjoint_set.merge(frame.id, first_id_by_key.setdefault(key, frame.id))
    patients: defaultdict[int, list[FrameSplitState]] = defaultdict(list)
    for frame in frames:
        patients[disjoint_set[frame.id]].append(frame)
    for earlier_id, later_id in near_duplicates:
        disjoint_set.merge(earlier_id, later_id)
    components: defaultdict[int, list[list[FrameSplitState]]] = defaultdict(list)
    for frame_id, patient in patients.items():
        components[disjoint_set[frame_id]].append(patient)
    component_plans = [_plan_component(component, policy) for component in components.values()]
    if policy is not SplitPolicy.KEEP:
        undivided_groups = [groups[0] for groups in component_plans if len(groups) == 1]
        for is_slice in (False, True):
            _balance_validation(
                [group for group in undivided_groups if group.frames[0].is_slice == is_slice],
                policy,
            )
    return [group for groups in component_plans for group in groups]


def _plan_component(
    patients: Sequence[list[FrameSplitState]], policy: SplitPolicy
) -> list[PlannedSplitGroup]:
    """`patients` are linked to each other by near-duplicates."""
    frames = [frame for patient in patients for frame in patient]
    if requested := {frame.requested_split for frame in frames if frame.requested_split}:
        default_split = splits.get_most_held_out(requested)
        assignments = [
            (_get_requested_split(patient) or default_split, patient) for patient in patients
        ]
        return _group_by_split(assignments, is_declared=True)
    is_declared = any(frame.is_declared for frame in frames)
    has_split_patient = any(len({frame.split for frame in patient}) > 1 for patient in patients)
    if policy is SplitPolicy.REDRAW or (policy is SplitPolicy.REPAIR and has_split_patient):
        [(split, _)] = Counter(frame.split for frame in frames).most_common(1)
        if split is not Split.TEST and any(frame.is_trained_on for frame in frames):
            split = Split.TRAIN
        return [PlannedSplitGroup(frames, split, is_declared=split is Split.TEST)]
    return _group_by_split([(frame.split, [frame]) for frame in frames], is_declared=is_declared)


def _get_requested_split(patient: Sequence[FrameSplitState]) -> Split | None:
    frame_name_by_split = {
        frame.requested_split: frame.name for frame in patient if frame.requested_split
    }
    if len(frame_name_by_split) > 1:
        conflicts = " and ".join(
            f"{name} in {split}" for split, name in frame_name_by_split.items()
        )
        raise UserError(f"one patient cannot be in several splits, but --metadata puts {conflicts}")
    return next(iter(frame_name_by_split), None)


def _group_by_split(
    assignments: Iterable[tuple[Split, list[FrameSplitState]]], *, is_declared: bool
) -> list[PlannedSplitGroup]:
    groups: dict[Split, PlannedSplitGroup] = {}
    for split, frames in assignments:
        groups.setdefault(split, PlannedSplitGroup([], split, is_declared)).frames.extend(frames)
    if len(groups) > 1 and Split.TRAIN in groups:
        groups[Split.TRAIN].is_excluded = True
    return list(groups.values())


def _balance_validation(groups: Sequence[PlannedSplitGroup], policy: SplitPolicy) -> None:
    """Move the fewest groups that fill the validation fraction, preferring untrained-on ones."""
    has_validation = any(group.split is Split.VALIDATION for group in groups)
    candidates = [
        group
        for group in groups
        if group.split is not Split.TEST
        and not (group.is_declared and has_validation)
        and not any(frame.requested_split for frame in group.frames)
    ]
    target_count = int(splits.VALIDATION_FRACTION * len(candidates))
    if len(candidates) > 1 and (policy is SplitPolicy.REDRAW or not has_validation):
        target_count = max(1, target_count)
    if policy is SplitPolicy.REPAIR:
        candidates, validation = (
            [group for group in candidates if group.split is split]
            for split in (Split.TRAIN, Split.VALIDATION)
        )
        target_count -= len(validation)
    candidates.sort(key=_rank_for_validation)
    for index, group in enumerate(candidates):
        group.split = Split.VALIDATION if index < target_count else Split.TRAIN


def _rank_for_validation(group: PlannedSplitGroup) -> tuple[bool, bool, float]:
    is_trained_on = any(frame.is_trained_on for frame in group.frames)
    was_validation = any(frame.split is Split.VALIDATION for frame in group.frames)
    return is_trained_on, not was_validation, group.frames[0].sort_key
