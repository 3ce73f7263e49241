"""Finding a workspace's frames by import, patient, name or original file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.imaging.discovery.scan import scan_files
from annotator.imaging.display_names import replace_unprintable
from annotator.imaging.images import IMAGE_SUFFIXES
from annotator.imaging.records import DecodedSeries, FileError, LabelledFrame
from annotator.imaging.volumes.records import CtSeries
from annotator.ingestion.frames import (
    compute_frame_key,
    find_source_frames,
    get_short_name,
    get_stated_origin,
)
from annotator.ingestion.inputs import IngestionInputs, open_inputs
from annotator.ingestion.options import AddOptions, FileOrigin
from annotator.ingestion.origins.file_names import (
    find_numbered_patient,
    get_stem,
    normalize_patient,
)
from annotator.store.queries import identifiers
from annotator.store.queries.curation import find_identified_frame_ids
from annotator.store.queries.imports import list_frame_ids
from annotator.store.tables import Frame, IdentifierKind
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.plurals import format_count

MAX_LISTED_FRAMES = 8


@dataclass(frozen=True)
class FrameSelection:
    """The union of the frames that these fields select."""

    paths: Sequence[Path] = ()
    import_ids: Sequence[int] = ()
    patients: Sequence[str] = ()
    frame_names: Sequence[str] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class SourceFile:
    """A file, what it states about itself, and the frames that came from it."""

    display_name: str
    path: Path | None
    stated_origin: FileOrigin
    frames: Sequence[Frame]
    dataset_name: str = ""


def match_source_files(
    workspace: WorkspaceContext, paths: Sequence[Path]
) -> tuple[list[SourceFile], list[FileError]]:
    """Match the files under `paths` to frames by their pixels. Also returns the unreadable ones."""
    with open_inputs(paths, AddOptions(), workspace.directory, allow_burned_in=True) as inputs:
        matches = [*_match_datasets(workspace, inputs), *_match_media(workspace, inputs)]
    source_files = [match for match in matches if isinstance(match, SourceFile)]
    errors = [match for match in matches if isinstance(match, FileError)]
    return source_files, errors


def find_frame_ids(
    workspace: WorkspaceContext, session: Session, selection: FrameSelection
) -> set[int]:
    """Return the frames of `selection`'s imports, patients and frame names."""
    frame_ids: set[int] = set()
    for import_id in selection.import_ids:
        frame_ids |= list_frame_ids(session, import_id)
    for patient in selection.patients:
        frame_ids |= _find_patient_frame_ids(workspace, session, patient)
    for name in selection.frame_names:
        frame_ids |= {frame.id for frame in _find_named_frames(workspace, session, name)}
    return frame_ids


def collect_frame_ids(source_files: Sequence[SourceFile]) -> set[int]:
    """Return the ids of the frames from `source_files`, or raise `UserError` if there is none."""
    frame_ids = {frame.id for source_file in source_files for frame in source_file.frames}
    if not frame_ids:
        files = format_count(len(source_files), "file")
        raise UserError(f"no frame in this workspace came from the {files} under PATH")
    return frame_ids


def _find_patient_frame_ids(
    workspace: WorkspaceContext, session: Session, patient: str
) -> set[int]:
    """`patient` is a raw id or name as any importer spells it, or a pseudonym from an export."""
    normalized = normalize_patient(patient)
    spellings = {patient, normalized, normalized.replace("id ", "name ", 1)}
    spellings.add(find_numbered_patient(Path(patient)) or patient)
    values = [
        replace_unprintable(patient),
        *(workspace.pseudonymize(IdentifierKind.PATIENT, spelling) for spelling in spellings),
    ]
    if frame_ids := find_identified_frame_ids(session, values):
        return frame_ids
    raise UserError(f"--patient {patient!r} is not the id of a patient in this workspace")


def _find_named_frames(workspace: WorkspaceContext, session: Session, name: str) -> Sequence[Frame]:
    """`name` is a frame's name or key, or its original file's name."""
    stems = {name, get_stem(name)}
    hashes = [workspace.pseudonymize(IdentifierKind.FILE, stem.casefold()) for stem in stems]
    frames = identifiers.find_frames_by_name(
        session, [*map(replace_unprintable, stems)], hashes, key_prefix=replace_unprintable(name)
    )
    if not frames:
        raise UserError(f"--frame {name!r} is not the name of a frame in this workspace")
    if len({frame.series_id for frame in frames}) > 1:
        choices = (
            f"{get_short_name(frame.key)} ({frame.split})" for frame in frames[:MAX_LISTED_FRAMES]
        )
        raise UserError(
            f"--frame {name!r} matches {len(frames):,} frames; pass the original file as PATH, "
            f"or one of the keys {', '.join(choices)}"
        )
    return frames


def _match_datasets(
    workspace: WorkspaceContext, inputs: IngestionInputs
) -> Iterator[SourceFile | FileError]:
    for dataset in inputs.datasets:
        for frame in dataset.frames:
            try:
                frames = _find_labelled_frame(workspace, frame)
            except UserError as error:
                yield FileError(frame.name, str(error))
                continue
            path = inputs.get_source_path(frame.file)
            stated_origin = get_stated_origin(frame, has_split=False)
            yield SourceFile(_format_path(inputs, path), path, stated_origin, frames, frame.name)


def _find_labelled_frame(workspace: WorkspaceContext, frame: LabelledFrame) -> list[Frame]:
    image = frame.load()
    frames = find_source_frames(workspace, compute_frame_key(workspace, image), image)
    if frames or frame.as_stored is None:
        return frames
    return _find_labelled_frame(workspace, frame.as_stored)


def _match_media(
    workspace: WorkspaceContext, inputs: IngestionInputs
) -> Iterator[SourceFile | FileError]:
    # The images of a data set whose labels are unreadable may have been added without them.
    labelled_files = {frame.file for dataset in inputs.datasets for frame in dataset.frames}
    withheld_files = [
        file
        for dataset in inputs.datasets
        for file in sorted(dataset.files)
        if file.suffix.lower() in IMAGE_SUFFIXES
        and dataset.withheld_count
        and file.absolute() not in labelled_files
    ]
    scan_results = scan_files([*inputs.unlabelled_files, *withheld_files], any_modality=True)
    for decoded in chain(scan_results, inputs.volumes.read_volumes(include_masks=False)):
        if isinstance(decoded, DecodedSeries):
            path = inputs.get_source_path(decoded.path)
            name = _format_path(inputs, path) if decoded.is_still_image_file else decoded.name
            frames = find_source_frames(workspace, decoded.identity, decoded.frames[0])
            yield SourceFile(name, path, FileOrigin.from_series(decoded), frames)
        elif isinstance(decoded, CtSeries):
            path = inputs.get_source_path(decoded.file)
            frames = find_source_frames(workspace, decoded.identity, None)
            yield SourceFile(decoded.name, path, FileOrigin(decoded.patient, decoded.study), frames)
        elif isinstance(decoded, FileError):
            yield decoded


def _format_path(inputs: IngestionInputs, path: Path | None) -> str:
    """Return `path` below the directory that the curator named, since file names repeat."""
    if path is None:
        return ""
    root = next((root for root in inputs.roots if root in path.parents), path.parent)
    return replace_unprintable(str(path.relative_to(root)))
