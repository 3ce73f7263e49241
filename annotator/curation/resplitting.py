"""`resplit`: correcting the patients and splits of frames that are already in a workspace."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.curation.selection import (
    FrameSelection,
    SourceFile,
    collect_frame_ids,
    find_frame_ids,
    match_source_files,
)
from annotator.curation.split_plan import FrameSplitState, SplitPolicy, plan_split_groups
from annotator.evaluation.lineage import find_trained_split_group_ids, list_models_trained_on
from annotator.imaging.records import Split
from annotator.ingestion.frames import has_pseudonym, hash_identifiers, update_series_origin
from annotator.ingestion.options import FileOrigin, GroupingOptions
from annotator.ingestion.origins.resolver import OriginResolver
from annotator.store.queries import identifiers, splits
from annotator.store.tables import Frame, IdentifierKind, SplitGroup
from annotator.workspace import WorkspaceContext
from learners.errors import UserError

ROUND_RUNNING_MESSAGE = "a training round is running; repeat the command when it has finished"


@dataclass(frozen=True)
class ResplitReport:
    """What `resplit` changed.

    Attributes:
        corrected_count: The number of frames whose patient changed.
        moves: The number of frames by old and new split.
        model_names: The models that were trained on frames which are now held out.
    """

    corrected_count: int
    moves: Counter[tuple[Split, Split]]
    split_counts: Counter[Split]
    patient_counts: splits.PatientCounts
    model_names: list[str]
    notes: list[str]


def resplit_workspace(
    workspace: WorkspaceContext,
    selection: FrameSelection,
    options: GroupingOptions,
    *,
    redraw: bool = False,
    is_dry_run: bool = False,
) -> ResplitReport:
    """Apply `options` to the selected frames, or to all if none is selected, then regroup.

    A pattern or a table is matched against the files under `selection.paths`, or else against the
    stored frame names.
    """
    if options.split and not selection:
        raise UserError("--split needs the frames to move: PATH, --import, --patient or --frame")
    source_files, errors = match_source_files(workspace, selection.paths)
    with (
        workspace.hold_lock("round", ROUND_RUNNING_MESSAGE),
        workspace.get_lock("add"),
        workspace.sessions() as session,
    ):
        frames = identifiers.list_all_frames(session)
        old_splits = {frame.id: frame.split for frame in frames}
        old_patient_ids = {frame.id: frame.series.patient_id for frame in frames}
        trained_group_ids = find_trained_split_group_ids(workspace)
        trained_ids = {frame.id for frame in frames if frame.split_group_id in trained_group_ids}
        selected_ids = find_frame_ids(workspace, session, selection)
        if selection.paths:
            selected_ids |= collect_frame_ids(source_files)
        else:
            selected = [frame for frame in frames if frame.id in selected_ids or not selection]
            source_files = _list_stored_names(workspace, session, selected, options)
        requests: dict[int, Split | None] = dict.fromkeys(selected_ids, options.split)
        notes = _correct_patients(workspace, session, source_files, selection, options, requests)
        regroup_frames(session, _choose_policy(options, redraw=redraw), requests, trained_ids)
        moved_frames = [frame for frame in frames if frame.split is not old_splits[frame.id]]
        for frame in moved_frames:
            old_split = {IdentifierKind.DECLARED_SPLIT: old_splits[frame.id].value}
            identifiers.add_identifiers(session, frame.id, old_split)
        held_out_frames = [frame for frame in moved_frames if frame.split is not Split.TRAIN]
        report = ResplitReport(
            corrected_count=sum(
                frame.series.patient_id != old_patient_ids[frame.id] for frame in frames
            ),
            moves=Counter((old_splits[frame.id], frame.split) for frame in moved_frames),
            split_counts=Counter(frame.split for frame in frames),
            patient_counts=splits.count_patients(session),
            model_names=list_models_trained_on(workspace, held_out_frames),
            notes=[*notes, *map(str, errors)],
        )
        if not is_dry_run:
            session.commit()
    return report


def regroup_frames(
    session: Session,
    policy: SplitPolicy,
    requests: Mapping[int, Split | None],
    trained_ids: Collection[int] = (),
) -> None:
    """Rebuild all split groups. `requests` holds the curator's split by frame id."""
    frames = {frame.id: frame for frame in identifiers.list_all_frames(session)}
    keys: defaultdict[int, set[str]] = defaultdict(set)
    for frame_id, kind, value in identifiers.list_identifiers(session):
        frame = frames[frame_id]
        is_sampled = policy is SplitPolicy.REDRAW or not frame.split_group.is_declared
        uses_name = is_sampled and frame.series.patient_id is None
        if kind in identifiers.PATIENT_KINDS or (kind is IdentifierKind.NAME_GROUP and uses_name):
            keys[frame_id].add(value)
    states = [
        FrameSplitState(
            id=frame.id,
            name=frame.name,
            keys=frozenset(keys[frame.id]),
            split=frame.split,
            sort_key=frame.sort_key,
            is_declared=frame.split_group.is_declared,
            is_trained_on=frame.id in trained_ids,
            is_slice=frame.is_slice,
            requested_split=requests.get(frame.id),
        )
        for frame in frames.values()
    ]
    for planned in plan_split_groups(states, identifiers.list_near_duplicates(session), policy):
        split_group = SplitGroup(
            split=planned.split,
            is_excluded_from_training=planned.is_excluded,
            is_declared=planned.is_declared,
        )
        session.add(split_group)
        splits.move_frames(session, [frames[state.id] for state in planned.frames], split_group)
    splits.delete_empty_split_groups(session)


def _choose_policy(options: GroupingOptions, *, redraw: bool) -> SplitPolicy:
    if redraw:
        return SplitPolicy.REDRAW
    return SplitPolicy.KEEP if options.split else SplitPolicy.REPAIR


def _correct_patients(
    workspace: WorkspaceContext,
    session: Session,
    source_files: Sequence[SourceFile],
    selection: FrameSelection,
    options: GroupingOptions,
    requests: dict[int, Split | None],
) -> list[str]:
    """Store what `options` say about `source_files`, and add their splits to `requests`."""
    paths = [source_file.path for source_file in source_files if source_file.path]
    if not paths and (options.patient_pattern or options.metadata_path):
        raise UserError("the frames' file names were replaced; pass the original files as PATH")
    roots = [path.absolute() for path in selection.paths]
    resolver = OriginResolver(options, paths, roots, uses_directory_splits=False)
    corrected_series_ids: set[str] = set()
    for source_file in source_files:
        origin = resolver.resolve(
            source_file.path, source_file.stated_origin, source_file.dataset_name
        )
        for frame in identifiers.get_frames(session, [frame.id for frame in source_file.frames]):
            # A second patient for the same series comes from a duplicate, and links the two.
            is_first = frame.series_id not in corrected_series_ids
            overwrite = origin.overrides_patient and is_first
            update_series_origin(workspace, session, frame.series, origin, overwrite=overwrite)
            stored_origin = (
                origin if origin.overrides_patient else replace(origin, patient=None, study=None)
            )
            hashes = hash_identifiers(workspace, stored_origin, frame.series_id)
            identifiers.add_identifiers(session, frame.id, hashes)
            if origin.overrides_patient:
                corrected_series_ids.add(frame.series_id)
            requests[frame.id] = origin.split
    return resolver.list_notes()


def _list_stored_names(
    workspace: WorkspaceContext, session: Session, frames: Sequence[Frame], options: GroupingOptions
) -> list[SourceFile]:
    """Return substitutes for the source files, from stored names and those in the metadata."""
    paths = {
        frame.id: Path("/", f"{frame.name}.png") for frame in frames if not has_pseudonym(frame)
    }
    if options.metadata_path:
        paths |= _match_table_names(workspace, session, frames, options.metadata_path)
    return [
        SourceFile(frame.name, paths[frame.id], FileOrigin(), [frame])
        for frame in frames
        if frame.id in paths
    ]


def _match_table_names(
    workspace: WorkspaceContext, session: Session, frames: Sequence[Frame], table_path: Path
) -> dict[int, Path]:
    """Return the table's path for each frame whose stored or original name is in the table."""
    from annotator.ingestion.origins.metadata import MetadataTable

    table = MetadataTable(table_path)
    file_kind = IdentifierKind.FILE
    frames_by_id = {frame.id: frame for frame in frames}
    frames_by_hash: defaultdict[str, set[Frame]] = defaultdict(set)
    for frame in frames:
        frames_by_hash[workspace.pseudonymize(file_kind, frame.name.casefold())].add(frame)
    for frame_id, kind, value in identifiers.list_identifiers(session):
        if kind is file_kind and frame_id in frames_by_id:
            frames_by_hash[value].add(frames_by_id[frame_id])
    paths: dict[int, Path] = {}
    for key, row_number in table.row_numbers.items():
        named_frames = frames_by_hash[workspace.pseudonymize(file_kind, key[-1])]
        if len({frame.series_id for frame in named_frames}) > 1 or any(
            frame.id in paths for frame in named_frames
        ):
            raise UserError(
                f"{table.name}, row {row_number}: several files had this name; "
                "pass the original files as PATH"
            )
        paths |= {frame.id: Path("/", *key[:-1], f"{key[-1]}.png") for frame in named_frames}
    return paths
