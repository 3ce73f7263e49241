"""Pairs NIfTI masks with their images, and determines each pair's case name and split."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from annotator.formats.base.file_index import FileIndex
from annotator.formats.nnunet.metadata import (
    CORONARY_LABEL_NAME,
    DATASET_FILE_NAME,
    SPLIT_DIRECTORY,
    NnunetMetadata,
    read_metadata,
)
from annotator.imaging.display_names import replace_unprintable
from annotator.imaging.records import Split
from annotator.imaging.volumes.nifti import get_nifti_stem
from learners.ct.slices import UNLABELLED
from learners.errors import UserError
from learners.tasks import VESSEL, Task

CORONARY_LABEL_NAMES = {1: VESSEL}
_CT_CHANNEL = re.compile(r"C?CT", re.IGNORECASE)
_IMAGE_SUFFIX = re.compile(r"(^|[._-])(img|image)$|_0000$", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"(^|[._-])(labels?|mask|seg|segmentation|gt)$", re.IGNORECASE)
_IMAGE_DIRECTORY = re.compile(r"(image|img|volume|scan|ct|c?cta)s?", re.IGNORECASE)
_MASK_DIRECTORY = re.compile(
    r"(coronary[ _-]?)?(label|mask|seg|segmentation|annotation|gt|ground[ _-]?truth)s?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class VolumeLayout:
    """The directories that the user named. A mask has its image's relative path and name."""

    image_directory: Path
    mask_directory: Path
    task: Task


@dataclass
class NiftiPair:
    """The image and mask files of one case. Either list may be empty.

    Attributes:
        layout_name: The name of the directory layout, for notes.
        metadata: The dataset's dataset.json, or None if the masks are of the coronary arteries.
        error: Why the dataset's JSON files are unreadable, in which case its masks are unusable.
    """

    directory: Path
    case: str
    split: Split | None
    layout_name: str = "NIfTI"
    metadata: NnunetMetadata | None = None
    error: str | None = None
    images: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    other_channels: list[Path] = field(default_factory=list)

    @property
    def label_names(self) -> Mapping[int, str]:
        """The label of each mask value. Raises `UserError` if `error` is set."""
        if self.error:
            raise UserError(self.error)
        if self.metadata is None:
            return CORONARY_LABEL_NAMES
        names = {
            value: name for value, name in self.metadata.label_names.items() if value < UNLABELLED
        }
        is_coronary = len(names) == 1 and CORONARY_LABEL_NAME.search("".join(names.values()))
        return dict.fromkeys(names, VESSEL) if is_coronary else names


def find_pairs(files: Sequence[Path], layout: VolumeLayout | None = None) -> list[NiftiPair]:
    """Group the NIfTI files among `files` by case."""
    stems = {path: stem for path in files if (stem := get_nifti_stem(path)) and path.name[0] != "."}
    finder = _PairFinder({path.absolute().parent / stem for path, stem in stems.items()})
    for path, stem in stems.items():
        directory = path.absolute().parent
        if layout and finder.add_to_layout(path, stem, layout):
            continue
        if SPLIT_DIRECTORY.fullmatch(directory.name):
            finder.add_to_nnunet(path, stem, directory)
        else:
            finder.add_by_name(path, stem, directory)
    return finder.get_pairs()


def get_case_name(path: Path) -> str:
    """Return a NIfTI file's printable name without "img" or "label", or "" for another file."""
    return replace_unprintable(
        _MASK_SUFFIX.sub("", _IMAGE_SUFFIX.sub("", get_nifti_stem(path) or ""))
    )


class _PairFinder:
    def __init__(self, stem_paths: set[Path]) -> None:
        self._stem_paths = stem_paths
        self._file_index = FileIndex([])
        self._pairs: dict[tuple[Path, str, str], NiftiPair] = {}
        self._masks_by_directory: list[tuple[Path, NiftiPair]] = []
        self._read_metadata = cache(_try_read_metadata)

    def add_to_layout(self, path: Path, stem: str, layout: VolumeLayout) -> bool:
        """Add `path` and return True, or return False if it is outside `layout`'s directories."""
        directory = path.absolute().parent.resolve()
        images, masks = layout.image_directory.resolve(), layout.mask_directory.resolve()
        roots = [root for root in (images, masks) if directory.is_relative_to(root)]
        if not roots:
            return False
        root = max(roots, key=lambda root: len(root.parts))
        is_mask = bool(_MASK_SUFFIX.search(stem)) if images == masks else root == masks
        case = (_MASK_SUFFIX if is_mask else _IMAGE_SUFFIX).sub("", stem)
        directory = images / directory.relative_to(root)
        metadata_directory = masks if (masks / DATASET_FILE_NAME).exists() else masks.parent
        metadata, error = self._read_metadata(metadata_directory)
        if layout.task is Task.CT_CORONARY and len(metadata.label_names) < 2:
            metadata = replace(metadata, label_names=CORONARY_LABEL_NAMES)
        pair = NiftiPair(
            directory, case, self._file_index.infer_split(directory), "NIfTI", metadata, error
        )
        self._insert(pair, path, is_mask=is_mask)
        return True

    def add_to_nnunet(self, path: Path, stem: str, directory: Path) -> None:
        """Add a file of an nnU-Net `directory` such as imagesTr or labelsTr."""
        root, is_mask = directory.parent, directory.name.startswith("labels")
        suffix = directory.name.removeprefix("labels" if is_mask else "images")
        metadata, error = self._read_metadata(root)
        case, channel = stem, 0
        if root / f"labels{suffix}" / stem not in self._stem_paths:
            case, channel = metadata.parse_image_stem(stem)
        case = (
            (_MASK_SUFFIX if is_mask else _IMAGE_SUFFIX).sub("", case)
            if case[-1:].isalpha()
            else case
        )
        split = metadata.get_split(directory, case, self._file_index)
        pair = self._pairs.setdefault(
            (root, suffix, case), NiftiPair(root, case, split, "nnU-Net's layout", metadata, error)
        )
        ct_channels = (
            index for index, name in metadata.channel_names.items() if _CT_CHANNEL.match(name)
        )
        if is_mask:
            pair.masks.append(path)
        else:
            is_ct = channel == next(ct_channels, 0)
            (pair.images if is_ct else pair.other_channels).append(path)

    def add_by_name(self, path: Path, stem: str, directory: Path) -> None:
        """Add a file as an image or a mask, by the suffix of its `stem` or by its `directory`."""
        is_mask = bool(_MASK_SUFFIX.search(stem))
        case = (_MASK_SUFFIX if is_mask else _IMAGE_SUFFIX).sub("", stem)
        pair = NiftiPair(directory, case, self._file_index.infer_split(directory))
        if (is_mask or case == stem) and _remove_component(directory, _MASK_DIRECTORY):
            self._masks_by_directory.append((path, pair))
        else:
            self._insert(pair, path, is_mask=is_mask)

    def get_pairs(self) -> list[NiftiPair]:
        """Resolve the files in mask directories, and return all pairs.

        A file in labels/ is a mask only if an image in images/, or next to labels/, has its name.
        Otherwise labels/aorta.nii.gz would be read as a coronary mask.
        """
        image_pairs = {
            (_remove_component(pair.directory, _IMAGE_DIRECTORY) or pair.directory, pair.case): pair
            for pair in self._pairs.values()
            if pair.images and pair.metadata is None
        }
        for path, own_pair in self._masks_by_directory:
            root = _remove_component(own_pair.directory, _MASK_DIRECTORY) or own_pair.directory
            if pair := image_pairs.get((root, own_pair.case)):
                pair.masks.append(path)
                if (root / DATASET_FILE_NAME).exists():
                    pair.metadata, pair.error = self._read_metadata(root)
            else:
                self._insert(
                    own_pair, path, is_mask=bool(_MASK_SUFFIX.search(str(get_nifti_stem(path))))
                )
        return list(self._pairs.values())

    def _insert(self, pair: NiftiPair, path: Path, *, is_mask: bool) -> None:
        pair = self._pairs.setdefault((pair.directory, "", pair.case), pair)
        (pair.masks if is_mask else pair.images).append(path)


def write_decathlon_metadata(directory: Path, labels: Sequence[str], stems: Sequence[str]) -> None:
    """Write a Medical Segmentation Decathlon dataset.json into `directory`.

    Args:
        labels: The names of the mask values 1, 2 and so on.
        stems: The stems of the files in imagesTr and labelsTr.
    """
    names = {"0": "background", **{str(value): label for value, label in enumerate(labels, 1)}}
    training = [
        {"image": f"./imagesTr/{stem}.nii.gz", "label": f"./labelsTr/{stem}.nii.gz"}
        for stem in stems
    ]
    description = {
        "modality": {"0": "CT"},
        "labels": {**names, str(UNLABELLED): "unread"},
        "numTraining": len(training),
        "training": training,
    }
    (directory / DATASET_FILE_NAME).write_text(json.dumps(description, indent=2) + "\n")


def _try_read_metadata(root: Path) -> tuple[NnunetMetadata, str | None]:
    try:
        return read_metadata(root), None
    except UserError as error:
        return NnunetMetadata(), str(error)


def _remove_component(directory: Path, pattern: re.Pattern[str]) -> Path | None:
    """Return `directory` without its last or second-last component, if that matches `pattern`."""
    if pattern.fullmatch(directory.name):
        return directory.parent
    if pattern.fullmatch(directory.parent.name):
        return directory.parent.parent / directory.name
    return None
