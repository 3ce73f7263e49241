"""Exporting annotated CT slices as volumes with masks, each on its original voxel grid."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from annotator.exporting.frames import list_export_frames
from annotator.formats.base.data_card import render_data_card
from annotator.formats.base.manifest import (
    DATA_CARD_FILE_NAME,
    MANIFEST_FILE_NAME,
    ExportManifest,
    ManifestEntry,
)
from annotator.formats.nnunet.metadata import (
    BACKGROUND,
    IGNORE,
    SPLIT_SUFFIXES,
    NnunetCase,
    write_metadata,
)
from annotator.formats.volumes.mask_pairs import write_decathlon_metadata
from annotator.imaging.records import LabelledFrame, Split
from annotator.imaging.volumes.nifti import write_mask, write_volume
from annotator.imaging.volumes.records import VolumeMask
from annotator.imaging.volumes.storage import load_grid, load_stack
from annotator.snapshots.content import Snapshot
from annotator.store.queries.structures import list_labels
from annotator.workspace import WorkspaceContext
from learners.batches import iterate_with_progress
from learners.ct.slices import UNLABELLED, convert_regions_to_label_map, require_slice
from learners.ct.volume import Volume
from learners.errors import UserError
from learners.files import stage_directory
from learners.protocol import ProgressCallback
from learners.tasks import Task

NIFTI_SUFFIX = ".nii.gz"
UNLABELLED_SLICE_NOTES = {
    "nifti": f"Unread slices, which have the value {UNLABELLED}",
    "nnunet": f"Unread slices, which have the label `{IGNORE}`",
    "dicom-seg": "Unread slices, which are the segment `unread`",
}
VOLUME_FORMATS = tuple(UNLABELLED_SLICE_NOTES)


@dataclass(frozen=True)
class _ExportCase:
    """A volume and its mask. `first_slice` provides the split and the patient."""

    volume: Volume
    mask: VolumeMask
    first_slice: LabelledFrame

    @property
    def split(self) -> Split:
        return self.first_slice.split or Split.TRAIN

    @property
    def patient_key(self) -> str:
        return self.first_slice.patient or str(self.first_slice.series)

    def write_nifti(self, image_path: Path, label_path: Path) -> None:
        for path in (image_path, label_path):
            path.parent.mkdir(exist_ok=True)
        write_volume(self.volume, self.mask.grid, image_path)
        write_mask(self.mask.classes, self.mask.grid, label_path, model_labelled=False)


def export_volumes(
    workspace: WorkspaceContext,
    task: Task,
    format_name: str,
    output_directory: Path,
    progress: ProgressCallback,
    snapshot: Snapshot | None = None,
) -> tuple[int, list[str]]:
    """Write the annotated volumes of `task` and a data card into a new or empty directory.

    Args:
        format_name: One of `VOLUME_FORMATS`.
        snapshot: The labels and splits to export, instead of the present ones.

    Returns:
        The number of volumes, and notes on the slices that were omitted.
    """
    if format_name not in VOLUME_FORMATS:
        raise UserError(
            f"--format for {task} must be one of {', '.join(VOLUME_FORMATS)}, not {format_name!r}"
        )
    frames, notes = list_export_frames(workspace, task, snapshot=snapshot)
    with workspace.sessions() as session:
        labels = list_labels(session, task)
    slices_by_name = _group_slices(frames)
    cases = (
        _load_case(workspace, name, slices_by_name[name], task, labels)
        for name in iterate_with_progress(list(slices_by_name), progress, "exporting")
    )
    with stage_directory(output_directory) as directory:
        _write_cases(cases, task, labels, format_name, directory)
        if format_name != "dicom-seg":
            _write_manifest(slices_by_name, task, directory)
        card = render_data_card(
            frames, task, format_name, [*notes, UNLABELLED_SLICE_NOTES[format_name]]
        )
        (directory / DATA_CARD_FILE_NAME).write_text(card, "utf-8")
    return len(slices_by_name), notes


def _group_slices(frames: Sequence[LabelledFrame]) -> dict[str, list[LabelledFrame]]:
    """Return each volume's slices under a unique file name, from their names NAME-INDEX.png."""
    slices_by_series = defaultdict(list)
    for frame in frames:
        slices_by_series[str(frame.series)].append(frame)
    names = {
        series_id: re.sub(r"[^\w-]", "_", slices[0].name.rpartition("-")[0])
        for series_id, slices in slices_by_series.items()
    }
    counts = Counter(name.lower() for name in names.values())
    return {
        name if counts[name.lower()] == 1 else f"{name}-{series_id}": slices_by_series[series_id]
        for series_id, name in names.items()
    }


def _load_case(
    workspace: WorkspaceContext,
    name: str,
    slices: Sequence[LabelledFrame],
    task: Task,
    labels: tuple[str, ...],
) -> _ExportCase:
    path = workspace.get_volume_path(str(slices[0].series))
    volume = load_stack(path).load()
    regions_by_index = {require_slice(frame.load).index: frame.labels[task] for frame in slices}
    label_map = convert_regions_to_label_map(regions_by_index, labels, volume.hu.shape)
    return _ExportCase(volume, VolumeMask(name, load_grid(path), label_map, labels), slices[0])


def _write_cases(
    cases: Iterable[_ExportCase],
    task: Task,
    labels: Sequence[str],
    format_name: str,
    directory: Path,
) -> None:
    has_user_labels = task.spec.has_user_labels
    if format_name == "dicom-seg":
        _write_dicom(cases, directory)
    elif format_name == "nnunet":
        _write_nnunet(cases, labels if has_user_labels else ("coronary artery",), directory)
    elif has_user_labels:
        _write_decathlon(cases, labels, directory)
    else:
        _write_imagecas(cases, directory)


def _write_imagecas(cases: Iterable[_ExportCase], directory: Path) -> None:
    for case in cases:
        stem = f"{case.split}/{case.mask.name}"
        case.write_nifti(directory / f"{stem}.img.nii.gz", directory / f"{stem}.label.nii.gz")


def _write_decathlon(cases: Iterable[_ExportCase], labels: Sequence[str], directory: Path) -> None:
    suffixes = {split: suffix for suffix, split in SPLIT_SUFFIXES.items()}
    training_names = []
    for case in cases:
        path = f"{suffixes[case.split]}/{case.mask.name}{NIFTI_SUFFIX}"
        case.write_nifti(directory / f"images{path}", directory / f"labels{path}")
        if case.split is Split.TRAIN:
            training_names.append(case.mask.name)
    write_decathlon_metadata(directory, labels, sorted(training_names))


def _write_nnunet(cases: Iterable[_ExportCase], labels: Sequence[str], directory: Path) -> None:
    """Write an nnU-Net dataset, whose label values are consecutive with the ignore label last.

    A structure named `BACKGROUND` or `IGNORE` gets the meaning that nnU-Net reserves for that name.
    """
    names = [label for label in labels if label not in (BACKGROUND, IGNORE)]
    value_by_name = {name: value for value, name in enumerate((BACKGROUND, *names, IGNORE))}
    lookup_table = np.full(UNLABELLED + 1, value_by_name[IGNORE], np.uint8)
    lookup_table[: len(labels) + 1] = [value_by_name[name] for name in (BACKGROUND, *labels)]
    exported_cases = []
    has_ignore = False
    for case in cases:
        exported = NnunetCase(case.mask.name, case.split, case.patient_key)
        exported_cases.append(exported)
        mask = replace(case.mask, classes=lookup_table[case.mask.classes])
        has_ignore |= bool(mask.classes.max() == value_by_name[IGNORE])
        replace(case, mask=mask).write_nifti(
            directory / exported.get_image_path(NIFTI_SUFFIX),
            directory / exported.get_label_path(NIFTI_SUFFIX),
        )
    if has_ignore:
        names.append(IGNORE)
    write_metadata(directory, exported_cases, names, "CT", NIFTI_SUFFIX)


def _write_dicom(cases: Iterable[_ExportCase], directory: Path) -> None:
    from annotator.formats.volumes.dicom_seg import write_seg, write_series

    for case in cases:
        case_directory = directory / case.split / case.mask.name
        slices = write_series(
            case.volume,
            case.mask.grid,
            case.patient_key,
            case_directory / "ct",
            is_deidentified=case.first_slice.is_deidentified,
        )
        write_seg(case.mask, slices, case_directory / "seg.dcm")


def _write_manifest(
    slices_by_name: dict[str, list[LabelledFrame]], task: Task, directory: Path
) -> None:
    entries = {
        name: ManifestEntry(
            name=name,
            split=first_slice.split,
            patient=first_slice.patient,
            study=first_slice.study,
            credit=first_slice.attribution,
        )
        for name, (first_slice, *_) in slices_by_name.items()
    }
    manifest = ExportManifest(version=1, task=task, frames=entries)
    (directory / MANIFEST_FILE_NAME).write_text(
        manifest.model_dump_json(exclude_defaults=True), "utf-8"
    )
