"""Giving a dataset's frames the patients, sites and views that `add` would give them."""

from collections.abc import Sequence
from dataclasses import replace

from annotator.imaging.records import LabelledFrame
from annotator.ingestion.options import FileOrigin, GroupingOptions
from annotator.ingestion.origins.resolver import OriginResolver


def resolve_origins(
    frames: Sequence[LabelledFrame], options: GroupingOptions
) -> list[LabelledFrame]:
    """Return `frames` with what their file names and `options` say about them."""
    paths = [frame.file.absolute() if frame.file else None for frame in frames]
    resolver = OriginResolver(options, list(filter(None, paths)), uses_directory_splits=False)
    resolved_frames = []
    for frame, path in zip(frames, paths, strict=True):
        stated = FileOrigin(frame.patient, series=frame.series, site=frame.site, view=frame.view)
        origin = resolver.resolve(path, stated, frame.name)
        resolved_frames.append(
            replace(
                frame,
                patient=origin.patient,
                series=origin.series,
                site=origin.site,
                view=origin.view,
            )
        )
    return resolved_frames
