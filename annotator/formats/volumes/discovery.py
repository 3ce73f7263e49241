"""Finds and reads the CT volumes and masks among the input files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NoReturn

from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.manifest import (
    DATA_CARD_FILE_NAME,
    MANIFEST_FILE_NAME,
    ExportManifest,
    ManifestEntry,
    read_manifest,
)
from annotator.formats.nnunet.metadata import DATASET_FILE_NAME, SPLITS_FILE_NAME
from annotator.formats.volumes.dicom_seg_reading import read_seg
from annotator.formats.volumes.mask_pairs import NiftiPair, VolumeLayout, find_pairs
from annotator.formats.volumes.patients import infer_patient
from annotator.formats.volumes.sparse_masks import mark_unlabelled_slices
from annotator.imaging import display_names
from annotator.imaging.discovery.scan import SkipReason
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.records import FileError
from annotator.imaging.volumes.dicom_series import DicomLabelFile, SliceFiles, find_dicom_files
from annotator.imaging.volumes.nifti import NiftiFile
from annotator.imaging.volumes.records import CtSeries, VolumeMask
from learners.batches import iterate_with_progress
from learners.ct.slices import UNLABELLED
from learners.errors import UserError
from learners.plurals import format_count
from learners.protocol import ProgressCallback, ignore_progress
from learners.shapes import BoolArray

VolumeReadResult = CtSeries | VolumeMask | FileError | SkipReason
MAX_SIBLING_IMAGE_COUNT = 3
UNSUPPORTED_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
_OTHER_MODALITY = re.compile(r"MRI?|T[12]\w*|FLAIR|ADC|DWI|PET|SUV|SPECT|US", re.IGNORECASE)
_OTHER_STRUCTURE = re.compile(
    r"aort|heart|ventric|atri(um|a)|myocard|pericard|pulmon|lung|liver|vein|bone|calci|plaque"
    r"|lesion|stenos|tumou?r",
    re.IGNORECASE,
)


class CtVolumeReader:
    """Reads the NIfTI files, DICOM CT series and DICOM SEG files among `files`.

    Args:
        allow_burned_in: Accept a DICOM series that has burned-in text.
        empty_is_negative: Treat the empty slices of an empty or sparse mask as negatives.
        layout: The image and mask directories, if the user named them.

    Attributes:
        files: All files that belong to a volume, which the 2D readers must skip.
    """

    def __init__(
        self,
        files: Sequence[Path],
        *,
        allow_burned_in: bool = False,
        empty_is_negative: bool = False,
        layout: VolumeLayout | None = None,
    ) -> None:
        self.allow_burned_in = allow_burned_in
        self.empty_is_negative = empty_is_negative
        self._pairs = find_pairs(files, layout)
        self._dicom = find_dicom_files(files)
        self._unsupported_files = [
            path
            for path in files
            if path.suffix.lower() in UNSUPPORTED_SUFFIXES and path.name[0] != "."
        ]
        self._note_counts = Counter[str]()
        self._file_index = FileIndex([])
        self._case_counts = Counter(pair.case for pair in self._pairs if pair.images)
        self._find_manifest = cache(_find_manifest)
        self.files = frozenset(
            {path for pair in self._pairs for path in (*pair.images, *pair.masks)}
            | {path for pair in self._pairs for path in pair.other_channels}
            | {path for series in self._dicom.series for path in series.paths}
            | {file.path for file in self._dicom.label_files}
            | {*self._dicom.derived_kinds, *self._unsupported_files}
            | _select_metadata_files(files, self._pairs)
        )

    @property
    def image_files(self) -> list[Path]:
        """The paths that become `CtSeries.file`."""
        first_slices = [series.paths[0] for series in self._dicom.series]
        return first_slices + [path for pair in self._pairs for path in pair.images]

    @property
    def volume_count(self) -> int:
        """The number of image volumes, including any that will fail to read."""
        return len(self.image_files)

    @property
    def notes(self) -> list[str]:
        """The counts of the volumes read and the slices left unlabelled so far."""
        return [f"{subject}: {count:,}" for subject, count in self._note_counts.items() if count]

    def read_volumes(
        self, progress: ProgressCallback = ignore_progress, *, include_masks: bool = True
    ) -> Iterator[VolumeReadResult]:
        """Yield each series, file error and skip reason, with one volume in memory at a time.

        A mask without an image among the files is yielded by itself, after all series.
        """
        yield from map(SkipReason, self._dicom.derived_kinds.values())
        for path in self._unsupported_files:
            cause = f"{path.suffix.lower()} volumes and masks are not read; save it as .nii.gz"
            yield FileError(_redact_name(path), cause)
        yield from self._read_dicom(progress, self._dicom.label_files if include_masks else [])
        pairs = sorted(self._pairs, key=lambda pair: not pair.images)
        for pair in iterate_with_progress(pairs, progress, "volumes"):
            yield from [SkipReason("nnU-Net channel other than the CT")] * len(pair.other_channels)
            yield from self._read_pair(pair if include_masks else replace(pair, masks=[]))

    def _read_dicom(
        self, progress: ProgressCallback, label_files: Sequence[DicomLabelFile]
    ) -> Iterator[VolumeReadResult]:
        segs_by_path = defaultdict[Path, list[DicomLabelFile]](list)
        for file in label_files:
            sources = [series for series in self._dicom.series if file.refers_to(series)]
            if file.modality != "SEG":
                yield FileError(file.name, "RTSTRUCT contours are not read; save them as .nii.gz")
            elif len(sources) != 1:
                yield FileError(
                    file.name, "add this SEG together with the one CT series of its mask"
                )
            else:
                segs_by_path[sources[0].paths[0]].append(file)
        for files in iterate_with_progress(self._dicom.series, progress, "CT series"):
            yield from self._read_series(files, segs_by_path[files.paths[0]])

    def _read_series(
        self, files: SliceFiles, segs: Sequence[DicomLabelFile]
    ) -> Iterator[VolumeReadResult]:
        try:
            series = files.read(allow_burned_in=self.allow_burned_in)
        except UserError as error:
            yield FileError(files.name, str(error))
            yield from (FileError(seg.name, "the SEG's CT series was rejected") for seg in segs)
            return
        directory = files.paths[0].absolute().parent
        series = replace(series, split=self._file_index.infer_split(directory))
        self._note_counts["CT volumes in DICOM"] += 1
        for seg in segs:
            try:
                if len(segs) > 1:
                    raise UserError(
                        f"{len(segs)} SEG files refer to this series; add one for each --reader"
                    )
                series = replace(series, mask=self._mark_unknown(read_seg(seg, series.grid)))
            except UserError as error:
                yield FileError(seg.name, str(error))
        yield series

    def _read_pair(self, pair: NiftiPair) -> Iterator[VolumeReadResult]:
        """Yield the pair's series. If its mask is rejected, yield the series unlabelled."""
        series = None
        for path in (*pair.images, *pair.masks):
            name = _redact_name(path)
            try:
                if path in pair.images:
                    image = self._read_image(pair, path, name)
                    yield from filter(None, [series])
                    series = image
                elif not pair.images:
                    _check_unpaired_mask(pair, self._pairs)
                    yield self._read_mask(pair, path, None)
                elif len(pair.images) > 1 or len(pair.masks) > 1:
                    raise UserError(
                        f"{format_count(len(pair.images), 'image')} and "
                        f"{format_count(len(pair.masks), 'mask')} share this case "
                        "name; keep one of each"
                    )
                elif series:
                    series = replace(series, mask=self._read_mask(pair, path, series))
                else:
                    self._note_counts["CT masks withheld because their image was refused"] += 1
            except UserError as error:
                yield FileError(name, str(error))
        yield from filter(None, [series])

    def _read_image(self, pair: NiftiPair, path: Path, name: str) -> CtSeries:
        modalities = pair.metadata.channel_names.values() if pair.metadata else ()
        if modalities and all(map(_OTHER_MODALITY.fullmatch, modalities)):
            raise UserError(
                f"the volume is not a CT: {DATASET_FILE_NAME} says {', '.join(modalities)[:40]}"
            )
        file = NiftiFile.read(path, name)
        if file.is_mask:
            _reject_unnamed_mask(file, path, self._pairs)
        entry = self._get_manifest_entry(pair)
        series = replace(
            file.to_series(),
            case=pair.case if name == path.name else None,
            patient=entry.patient if entry else self._infer_patient(pair),
            split=pair.split or (entry.split if entry else None),
            study=entry.study if entry else None,
            attribution=entry.credit if entry else None,
            file=path,
        )
        self._note_counts[f"CT volumes in {pair.layout_name}"] += 1
        return series

    def _read_mask(self, pair: NiftiPair, path: Path, series: CtSeries | None) -> VolumeMask:
        ignore_values = pair.metadata.ignore_values if pair.metadata else ()
        mask = NiftiFile.read(path, _redact_name(path)).to_mask(pair.label_names, ignore_values)
        mask = replace(mask, file=path, patient=self._infer_patient(pair))
        mask = mask.align_to_image(series.grid) if series else mask
        marks_unknown = bool(ignore_values or self._get_manifest_entry(pair))
        return self._mark_unknown(mask, marks_unknown=marks_unknown)

    def _mark_unknown(self, mask: VolumeMask, *, marks_unknown: bool = False) -> VolumeMask:
        """Mark the slices of a sparse `mask` as unknown, and count all unknown slices.

        With `marks_unknown`, the file has a value for unknown voxels, so 0 is always a negative.
        """
        has_unknown = mask.classes.max(axis=(1, 2)) == UNLABELLED
        is_partial = has_unknown & (mask.classes.min(axis=(1, 2)) != UNLABELLED)
        self._count_slices(
            "CT slices marked as unknown, left unlabelled", has_unknown & ~is_partial
        )
        self._count_slices("CT slices marked as partly unknown, left unlabelled", is_partial)
        if marks_unknown or has_unknown.any() or mask.model_labelled or self.empty_is_negative:
            return mask
        classes = mark_unlabelled_slices(mask.classes)
        self._count_slices(
            "empty CT slices of empty or sparse masks, left unlabelled without --empty-is-negative",
            classes[:, 0, 0] == UNLABELLED,
        )
        return replace(mask, classes=classes)

    def _count_slices(self, subject: str, is_selected: BoolArray) -> None:
        self._note_counts[subject] += int(is_selected.sum())

    def _infer_patient(self, pair: NiftiPair) -> str | None:
        return infer_patient(pair, is_name_repeated=self._case_counts[pair.case] > 1)

    def _get_manifest_entry(self, pair: NiftiPair) -> ManifestEntry | None:
        manifest = self._find_manifest(pair.directory)
        return manifest.frames.get(pair.case) if manifest else None


def _redact_name(path: Path) -> str:
    return display_names.redact_name(path.name, display_names.find_directory_words(path))


def _find_manifest(directory: Path) -> ExportManifest | None:
    for path in (directory / MANIFEST_FILE_NAME, directory.parent / MANIFEST_FILE_NAME):
        if path.is_file():
            with sanitize_errors(f"{MANIFEST_FILE_NAME} is damaged; restore or delete it"):
                return read_manifest(path)
    return None


def _select_metadata_files(files: Sequence[Path], pairs: Sequence[NiftiPair]) -> set[Path]:
    roots = {root for pair in pairs for root in (pair.directory, pair.directory.parent)}
    file_names = (DATASET_FILE_NAME, SPLITS_FILE_NAME, MANIFEST_FILE_NAME, DATA_CARD_FILE_NAME)
    return {path for path in files if path.name in file_names and path.absolute().parent in roots}


def _check_unpaired_mask(pair: NiftiPair, pairs: Sequence[NiftiPair]) -> None:
    """Reject a mask that matching by grid alone would assign to the wrong case or task."""
    if pair.metadata is None and (structure := _OTHER_STRUCTURE.search(pair.case)):
        raise UserError(
            f"the name's {structure[0]!r} says that the mask is not of the coronary arteries; "
            "put other structures in labelsTr with a dataset.json"
        )
    template = re.sub(r"\d+", "0", pair.case)
    for other in pairs:
        is_sibling = pair.metadata is not None or re.sub(r"\d+", "0", other.case) == template
        if other.images and other.directory == pair.directory and is_sibling:
            raise UserError(
                "the mask is unpaired: no image beside it has its name; add its image, or rename it"
            )


def _reject_unnamed_mask(mask: NiftiFile, path: Path, pairs: Sequence[NiftiPair]) -> NoReturn:
    """Raise for a mask of an unknown structure, which may be an aorta rather than coronaries."""
    images = (image for pair in pairs for image in pair.images)
    sibling_images = [image for image in images if image.parent == path.parent and image != path]
    if len(sibling_images) <= MAX_SIBLING_IMAGE_COUNT:
        grids = []
        for other in sibling_images:
            with suppress(UserError):
                file = NiftiFile.read(other, "")
                grids += [] if file.is_mask else [file.grid]
        if len(grids) == 1:
            mask.grid.check_fits_image(grids[0])
    raise UserError(
        "the file is a mask, but nothing says of what; name a coronary mask NAME.label.nii.gz, "
        "and put other structures in labelsTr with a dataset.json"
    )
