"""Stores CT volumes in a workspace, and matches a separately added mask to its volume."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from annotator.formats.volumes.mask_pairs import get_case_name
from annotator.imaging.discovery.scan import UNDETECTED_TEXT_MESSAGE
from annotator.imaging.records import Acquisition
from annotator.imaging.volumes.records import CtSeries, VolumeMask
from annotator.imaging.volumes.storage import load_grid, save_grid, save_volume
from annotator.imaging.volumes.text_blanking import blank_volume_text
from annotator.ingestion.frames import FrameIngester, get_short_name, hash_identifiers
from annotator.ingestion.options import FileOrigin
from annotator.ingestion.volume_masks import import_mask
from annotator.store.queries.frames import insert_frames
from annotator.store.queries.volumes import (
    find_series_id_by_blanked_key,
    list_last_slices,
    list_slices,
)
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.errors import UserError


def add_volume(
    ingester: FrameIngester,
    ct_series: CtSeries,
    attribution: str | None = None,
    origin: FileOrigin | None = None,
) -> None:
    """Add one frame for each slice of `ct_series` unless it is stored, and import its mask.

    Args:
        attribution: Overrides `ct_series.attribution`.
        origin: By default, what `ct_series` itself states.
    """
    origin = origin or FileOrigin(ct_series.patient, ct_series.study, split=ct_series.split)
    series_id = ingester.workspace.pseudonymize("series", ct_series.identity)
    series_id = find_series_id_by_blanked_key(ingester.session, series_id) or series_id
    if slices := list_slices(ingester.session, series_id):
        ingester.update_frames(slices, series_id, origin)
        ingester.counts.existing += len(slices)
        _complete_stored_grid(ingester.workspace, series_id, ct_series)
    else:
        slices = _add_slices(
            ingester, series_id, ct_series, attribution or ct_series.attribution, origin
        )
    if ct_series.mask:
        import_mask(ingester, slices, ct_series.mask, has_image=True)


def add_mask(ingester: FrameIngester, mask: VolumeMask) -> None:
    """Import a mask that was added without its image, such as a correction from 3D Slicer.

    Among the stored volumes with its grid, its own is identified by name, or else by patient.

    Raises:
        UserError: No volume matches, or several do.
    """
    workspace = ingester.workspace
    grids = {
        frame: load_grid(workspace.get_volume_path(frame.series_id))
        for frame in list_last_slices(ingester.session, mask.classes.shape)
    }
    matches = [frame for frame, grid in grids.items() if mask.grid.fits_image(grid)]
    patient_id = mask.patient and workspace.pseudonymize("patient", mask.patient)
    case_name = mask.file and get_case_name(mask.file)
    matches = (
        [frame for frame in matches if mask.name.startswith(get_short_name(frame.series_id))]
        or [frame for frame in matches if frame.name.rpartition("-")[0] == case_name]
        or [frame for frame in matches if patient_id and frame.series.patient_id == patient_id]
        or matches
    )
    if len(matches) != 1:
        subject = f"{len(matches)} volumes here have" if matches else "no volume here has"
        raise UserError(f"{subject} this mask's grid, {mask.grid}; add it together with its image")
    [frame] = matches
    slices = list_slices(ingester.session, frame.series_id)
    import_mask(ingester, slices, mask.align_to_image(grids[frame]), has_image=False)


def _complete_stored_grid(workspace: WorkspaceContext, series_id: str, ct_series: CtSeries) -> None:
    """Add the qform and sform to a grid that was stored without them, as version 0.3.0 did."""
    path = workspace.get_volume_path(series_id)
    grid = load_grid(path)
    if ct_series.grid.nifti and not grid.nifti and grid == ct_series.grid:
        save_grid(ct_series.grid, path)


def _add_slices(
    ingester: FrameIngester,
    series_id: str,
    ct_series: CtSeries,
    attribution: str | None,
    origin: FileOrigin,
) -> Sequence[Frame]:
    workspace, rng = ingester.workspace, random.Random(series_id)
    blanked_key = _store_without_text(ingester, series_id, ct_series)
    _, row_spacing_mm, column_spacing_mm = ct_series.volume.spacing_mm
    is_square = np.isclose(row_spacing_mm, column_spacing_mm)
    acquisition = Acquisition(mm_per_px=column_spacing_mm if is_square else None)
    series = ingester.get_or_create_series(series_id, origin, acquisition, attribution)
    series.frame_count, height, width = ct_series.volume.hu.shape
    identifiers = hash_identifiers(workspace, origin, series_id)
    random_value = random.Random(ct_series.identity).random()
    split_group = ingester.splits.assign_split_group(
        identifiers, (), origin.split, random_value, is_slice=True
    )
    name = ingester.options.keep_names and ct_series.file and get_case_name(ct_series.file)
    slices = [
        Frame(
            key=workspace.pseudonymize("slice", f"{series_id}/{index}"),
            name=f"{name or get_short_name(series_id)}-{index:03}",
            series=series,
            frame_index=index,
            is_slice=True,
            height=height,
            width=width,
            split_group=split_group,
            split=split_group.split,
            sort_key=rng.random(),
            blanked_key=blanked_key,
            is_deidentified=bool(blanked_key) or not ct_series.declares_text,
        )
        for index in range(series.frame_count)
    ]
    insert_frames(ingester.session, slices)
    ingester.register_frames(slices, identifiers, is_new=True)
    ingester.counts.new_volumes += 1
    ingester.counts.blanked_frames += len(slices) * bool(blanked_key)
    return slices


def _store_without_text(ingester: FrameIngester, series_id: str, ct_series: CtSeries) -> str | None:
    """Store the volume. Return the keyed hash of the stored voxels if any text was blanked."""
    path = ingester.workspace.get_volume_path(series_id)
    if ingester.options.is_dry_run and not ct_series.must_contain_text:
        save_grid(ct_series.grid, path)
        return None
    blanked_volume = blank_volume_text(ct_series.volume, ct_series.grid)
    if ct_series.must_contain_text and not blanked_volume:
        raise UserError(UNDETECTED_TEXT_MESSAGE)
    stored = replace(ct_series, volume=blanked_volume or ct_series.volume)
    save_volume(stored, path)
    return ingester.workspace.pseudonymize("series", stored.identity) if blanked_volume else None
