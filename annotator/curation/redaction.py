"""`redact`: blanking burned-in text in frames that were stored without a scan for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import numpy as np

from annotator.curation.removal import delete_audits
from annotator.imaging.cine_storage import read_cine
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.images import write_grey_png
from annotator.imaging.records import FileError
from annotator.imaging.text.blanking import blank_text, find_text
from annotator.imaging.volumes.records import CtSeries
from annotator.imaging.volumes.storage import load_grid
from annotator.imaging.volumes.text_blanking import blank_volume_text
from annotator.ingestion.frames import compute_frame_key
from annotator.store.queries.redaction import list_unscanned_frames
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.batches import iterate_with_progress
from learners.ct.slices import LazyVolume
from learners.ct.volume import Volume
from learners.errors import UserError
from learners.files import write_atomically
from learners.protocol import ProgressCallback, ignore_progress
from learners.shapes import Image


@dataclass
class RedactionReport:
    """How many frames were scanned, which were blanked, and which could not be read."""

    scanned_count: int = 0
    blanked_names: list[str] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)


def redact_workspace(
    workspace: WorkspaceContext,
    progress: ProgressCallback = ignore_progress,
    *,
    is_dry_run: bool = False,
) -> RedactionReport:
    """Blank the text in every frame that has not been scanned, and in its cine or volume.

    Frame keys and annotations do not change. An interrupted run is resumed by repeating it.
    """
    report = RedactionReport()
    redactor = _Redactor(workspace, is_dry_run)
    with workspace.get_lock("add"), workspace.sessions() as session:
        groups = list(_group_by_pixel_source(list_unscanned_frames(session)))
        for frames in iterate_with_progress(groups, progress, "scanning for text"):
            try:
                blanked_keys = redactor.redact_frames(frames)
            except UserError as error:
                report.errors.append(FileError(frames[0].name, str(error)))
                continue
            report.scanned_count += len(frames)
            report.blanked_names += [frame.name for frame in blanked_keys]
            if not is_dry_run:
                for frame in frames:
                    frame.is_deidentified = True
                    frame.blanked_key = blanked_keys.get(frame)
                session.commit()
    return report


def _group_by_pixel_source(frames: Sequence[Frame]) -> Iterator[list[Frame]]:
    """Yield the frames of each cine or volume together, and each other frame alone."""
    for _, group in groupby(frames, attrgetter("series_id")):
        members = list(group)
        if members[0].is_slice or members[0].is_in_cine:
            yield members
        else:
            yield from ([frame] for frame in members)


@dataclass(frozen=True)
class _Redactor:
    """Copies are rewritten before their sources, so a repeated run still finds the text."""

    workspace: WorkspaceContext
    is_dry_run: bool

    def redact_frames(self, frames: Sequence[Frame]) -> dict[Frame, str]:
        """Return the blanked frames, each with the key of its new pixels or voxels."""
        if frames[0].is_slice:
            return self._redact_volume(frames)
        images = {frame: self.workspace.read_frame(frame) for frame in frames}
        cine_path = self.workspace.get_cine_path(frames[0].series_id)
        with sanitize_errors():
            cine = read_cine(cine_path) if frames[0].is_in_cine else []
        text_mask = find_text([*cine, *images.values()])
        if not text_mask.any():
            return {}
        blanked = {frame: blank_text(image, text_mask) for frame, image in images.items()}
        if not self.is_dry_run:
            delete_audits(self.workspace)
            if cine:
                blanked_cine = [blank_text(image, text_mask) for image in cine]
                self.workspace.replace_cine(frames[0].series_id, blanked_cine)
            for frame, image in blanked.items():
                self._replace_image(frame, image)
        return {frame: compute_frame_key(self.workspace, image) for frame, image in blanked.items()}

    def _redact_volume(self, frames: Sequence[Frame]) -> dict[Frame, str]:
        path = self.workspace.get_volume_path(frames[0].series_id)
        with sanitize_errors():
            grid = load_grid(path)
            volume = Volume(np.load(path), grid.spacing_mm)
        blanked = blank_volume_text(volume, grid)
        if blanked is None:
            return {}
        if not self.is_dry_run:
            delete_audits(self.workspace)
            lazy_volume = LazyVolume(f"{path} blanked", lambda: blanked)
            for frame in frames:
                if self.workspace.get_image_path(frame.key).exists():
                    self._replace_image(frame, lazy_volume.get_slice(frame.frame_index))
            with write_atomically(path) as partial_path, partial_path.open("wb") as file:
                np.save(file, blanked.hu)
        identity = CtSeries(frames[0].name, blanked, grid).identity
        return dict.fromkeys(frames, self.workspace.pseudonymize("series", identity))

    def _replace_image(self, frame: Frame, image: Image) -> None:
        with write_atomically(self.workspace.get_image_path(frame.key)) as partial_path:
            write_grey_png(image, partial_path)
