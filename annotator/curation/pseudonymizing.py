"""`pseudonymize`: replacing the file names that a workspace has kept."""

from dataclasses import replace
from pathlib import Path

from annotator.curation.removal import delete_audits
from annotator.ingestion.frames import (
    get_short_name,
    has_pseudonym,
    hash_identifiers,
    update_series_origin,
)
from annotator.ingestion.options import FileOrigin, GroupingOptions
from annotator.ingestion.origins.file_names import is_safe_stem, strip_tool_affixes
from annotator.ingestion.origins.resolver import OriginResolver
from annotator.store.queries import identifiers
from annotator.store.queries.removal import erase_deleted_rows
from annotator.workspace import WorkspaceContext


def pseudonymize_names(workspace: WorkspaceContext) -> int:
    """Replace each frame name that may identify someone, and return how many there were.

    What a name says about related frames is kept as keyed hashes, for `resplit` and `remove`.
    """
    with workspace.get_lock("add"), workspace.sessions.begin() as session:
        named_frames = [
            frame for frame in identifiers.list_all_frames(session) if not has_pseudonym(frame)
        ]
        paths = {frame: Path("/", f"{frame.name}.png") for frame in named_frames}
        resolver = OriginResolver(GroupingOptions(), list(paths.values()))
        unsafe_frames = [frame for frame in named_frames if not is_safe_stem(frame.name)]
        for frame in unsafe_frames:
            origin = resolver.resolve(paths[frame], FileOrigin())
            update_series_origin(workspace, session, frame.series, origin)
            hashes = hash_identifiers(workspace, replace(origin, patient=None), frame.series_id)
            identifiers.add_identifiers(session, frame.id, hashes)
            stem = strip_tool_affixes(frame.name)
            frame.name = stem if is_safe_stem(stem) else get_short_name(frame.key)
    if unsafe_frames:
        delete_audits(workspace)
    erase_deleted_rows(workspace.engine)
    return len(unsafe_frames)
