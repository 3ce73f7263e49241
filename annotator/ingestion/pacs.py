"""Adds the instances of a PACS query, and downloads only those that the workspace lacks."""

from collections import Counter
from dataclasses import replace

from annotator.imaging.dicomweb.server import ServerError
from annotator.imaging.dicomweb.source import PacsInstance, PacsStudies
from annotator.imaging.discovery.scan import SkipReason
from annotator.imaging.records import DecodedSeries, FileError
from annotator.ingestion.frames import FrameIngester
from annotator.ingestion.options import FileOrigin
from annotator.ingestion.result import IngestionResult
from annotator.store.queries.frames import find_frames_by_source
from annotator.store.tables import IdentifierKind
from learners.errors import UserError
from learners.protocol import ProgressCallback


def add_studies(
    ingester: FrameIngester,
    studies: PacsStudies,
    result: IngestionResult,
    progress: ProgressCallback,
    *,
    allow_burned_in: bool = False,
) -> None:
    """Add each instance of `studies` in a transaction of its own, and put failures in `result`.

    An instance is decoded in memory, so only what `ingester` has de-identified reaches the disk.
    """
    skip_counts: Counter[SkipReason] = Counter()
    # The database's write lock is never held during a request.
    ingester.session.commit()
    try:
        for item in studies.iterate_instances(progress):
            omission = (
                _add_instance(ingester, item, allow_burned_in)
                if isinstance(item, PacsInstance)
                else item
            )
            ingester.session.commit()
            if isinstance(omission, SkipReason):
                skip_counts[omission] += 1
            elif omission:
                result.errors.append(omission)
    except ServerError as error:
        result.errors.append(FileError("The pull stopped", f"{error}. Repeat it to resume"))
    result.add_skip_counts(skip_counts)


def _add_instance(
    ingester: FrameIngester, instance: PacsInstance, allow_burned_in: bool
) -> FileError | SkipReason | None:
    """Add `instance` unless it was pulled before. Return why it was not added, if it was not."""
    workspace, split = ingester.workspace, ingester.options.grouping.split
    # A series' own id depends on its pixels. This alias is known before the download.
    uids = f"{instance.study_uid}/{instance.series_uid}/{instance.instance_uid}"
    alias = workspace.pseudonymize("instance", uids)
    if frames := find_frames_by_source(ingester.session, alias, None):
        for frame in frames:
            ingester.update_frames([frame], frame.series_id, FileOrigin(split=split))
        ingester.counts.existing += 1
        return None
    decoded = instance.read(allow_burned_in=allow_burned_in)
    if not isinstance(decoded, DecodedSeries):
        return decoded
    ingester.counts.unlabelled_files += 1
    try:
        ingester.add_series(decoded, origin=replace(FileOrigin.from_series(decoded), split=split))
    except UserError as error:
        return FileError(instance.name, str(error))
    series_id = workspace.pseudonymize("series", decoded.identity)
    frames = find_frames_by_source(ingester.session, series_id, None)
    ingester.register_frames(frames, {IdentifierKind.SERIES: alias}, is_new=False)
    return None
