"""Distinguishes masks from angiograms, and pairs each mask with its image."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from annotator.formats.base.file_index import IMAGE_DIRECTORY_NAMES, FileIndex, parse_split
from annotator.formats.base.label_files import read_label_file
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.images import decode_image, read_image_size
from learners.errors import UserError
from learners.shapes import Image
from learners.tasks import Task

_MASK_WORD = r"(?:masks?|gt|ground[_ -]?truths?|labels?|annotations?|seg|segmentations?)"
_MASK_DIRECTORY = re.compile(rf"(?:.+[_ -])?{_MASK_WORD}(?:[_ -].+)?")
_MASK_STEM = re.compile(rf"(.+)[_ .-]{_MASK_WORD}|{_MASK_WORD}[_ -](.+)")
_MASK_HINT = re.compile(
    r"mask|truth|label|annot|segment|manual|vessel|stenos[ie]s|(?<![a-z])(gt|seg)(?![a-z])"
)
_TASK_WORDS = {
    Task.STENOSIS: re.compile(r"stenos[ie]s"),
    Task.SEGMENTS: re.compile(r"syntax|segments(?![a-z])"),
    Task.VESSELS: re.compile(r"vessel"),
}
_MAX_CLASS_COUNT = 32
_MAX_PNG_BYTES_PER_PIXEL = 0.2
MaskPairs = dict[Path, Path]


@dataclass
class MaskFiles:
    """The masks among the input files.

    Attributes:
        pairs_by_dataset: Maps of masks to images, keyed by the dataset root and by the task that
            the file or directory names denote.
        unpaired: Masks that have no unique image.
        instance_masks: Pascal VOC's instance masks, which duplicate its class masks.
    """

    pairs_by_dataset: dict[tuple[Path, Task | None], MaskPairs] = field(
        default_factory=lambda: defaultdict(dict)
    )
    unpaired: list[Path] = field(default_factory=list)
    instance_masks: list[Path] = field(default_factory=list)


def has_mask_name(name: str) -> bool:
    """Return whether a file or directory `name` contains a word such as "mask" or "gt"."""
    return bool(_MASK_HINT.search(name.lower()))


def find_masks(file_index: FileIndex) -> MaskFiles:
    """Pair masks with images by their names, then identify the remaining masks by their pixels."""
    masks = MaskFiles()
    handled = set(file_index.claimed_files)
    for directory, files in file_index.input_images_by_directory.items():
        if _contains_instance_masks(directory, file_index):
            masks.instance_masks += files
            handled.update(files)
            continue
        image_directory = _find_image_directory(directory, file_index)
        pairs = {
            mask: image
            for mask in files
            if mask not in file_index.claimed_files
            and (image := _find_image(mask, image_directory, file_index))
        }
        if pairs:
            first_image = next(iter(pairs.values()))
            names = [
                path.name for path in (directory, directory.parent) if _is_mask_directory(path)
            ]
            root = file_index.find_dataset_root(first_image.parent)
            masks.pairs_by_dataset[root, _find_task(names[:1])].update(pairs)
            handled.update(pairs.values(), pairs if first_image.parent == directory else files)
    by_content = [
        mask
        for files in file_index.input_images_by_directory.values()
        for mask in _select_masks([path for path in files if path not in handled])
    ]
    _pair_by_path(by_content, masks, file_index)
    return masks


def find_image_for_mask(mask: Path, image_directory: Path, file_index: FileIndex) -> Path | None:
    """Return the image with the mask's stem, or that stem without an affix such as _gt."""
    stems = (mask.stem, *_get_base_stems(mask))
    images = (file_index.find_image_by_stem(image_directory, stem) for stem in stems)
    return next((image for image in images if image and image != mask), None)


def decode_mask(content: bytes) -> Image:
    """Return the class ids in an image file's `content`: palette indices, not colours."""
    with sanitize_errors():
        if content.startswith(b"\x89PNG"):
            png = PngImageFile(io.BytesIO(content))
            if png.mode == "P" and (png.getpalette() or [])[:3] == [0, 0, 0]:
                return np.asarray(png)
            if png.mode in ("P", "RGB", "RGBA", "LA"):
                colours = np.asarray(png.convert("RGBA"))
                return np.asarray(colours[..., :3].max(axis=2) * (colours[..., 3] > 127), np.uint8)
        return np.asarray(decode_image(content))


def _is_mask(values: Image, *, is_named_mask: bool) -> bool:
    """Whether `values` are a few classes, or one class with blurred edges, on a zero background.

    A black and white image, or one that is named as a mask, may have any background.
    """
    is_mostly_zero = np.count_nonzero(values) <= 0.6 * values.size
    levels = np.unique(values)
    if len(levels) <= _MAX_CLASS_COUNT:
        return bool(is_mostly_zero or is_named_mask or levels.tolist() == [0, 255])
    if not is_mostly_zero:
        return False
    maximum = float(values.max())
    near_foreground = cv2.dilate((values > 0.85 * maximum).astype(np.uint8), np.ones((7, 7)))
    texture = (values > min(0.15 * maximum, 40)) & (near_foreground == 0)
    return bool(texture.mean() < 0.001)


def _select_masks(files: list[Path]) -> list[Path]:
    """Return the masks in `files`. A blank image needs a mask's name or sibling masks."""
    masks: list[Path] = []
    blanks: list[Path] = []
    for path in files:
        is_named = _is_mask_directory(path.parent) or bool(_MASK_STEM.fullmatch(path.stem.lower()))
        # The media scanner reports a file that cannot be decoded.
        with suppress(OSError, ValueError, UserError):
            if not _is_detailed_png(path):
                values = decode_mask(read_label_file(path))
                if _is_mask(values, is_named_mask=is_named):
                    (masks if values.any() or is_named else blanks).append(path)
    return masks + blanks if masks else []


def _is_detailed_png(path: Path) -> bool:
    """Return whether a PNG compresses too poorly to be a mask, without decoding it."""
    if path.suffix.lower() == ".pgm":
        return False
    height, width = read_image_size(path)
    max_bytes = 4000 + _MAX_PNG_BYTES_PER_PIXEL * height * width
    return path.suffix.lower() == ".png" and path.stat().st_size > max_bytes


def _pair_by_path(mask_files: list[Path], masks: MaskFiles, file_index: FileIndex) -> None:
    """Pair each mask with the only image whose path differs in one name that suggests a mask."""
    mask_set = {*mask_files, *masks.instance_masks}
    images_by_key = defaultdict(list)
    for image in file_index.input_images if mask_files else ():
        if image not in mask_set:
            for key, _ in _list_wildcard_keys(image, image.stem):
                images_by_key[key].append(image)
    for mask in mask_files:
        matches = {
            image: (mask.parents[len(mask.parts) - 1 - key.index("*")], name)
            for stem in (mask.stem, *_get_base_stems(mask))
            for key, name in _list_wildcard_keys(mask, stem)
            if has_mask_name(name)
            # Two matches already make the pairing ambiguous.
            for image in images_by_key.get(key, [])[:2]
            if file_index.infer_split(image.parent) == file_index.infer_split(mask.parent)
        }
        has_hint = has_mask_name(mask.stem)
        if has_hint and (sibling_image := find_image_for_mask(mask, mask.parent, file_index)):
            matches = {sibling_image: (mask.parent, mask.stem[len(sibling_image.stem) :])}
        if len(matches) == 1:
            ((image, (root, name)),) = matches.items()
            dataset_key = file_index.find_dataset_root(root), _find_task([name])
            masks.pairs_by_dataset[dataset_key][mask] = image
        else:
            masks.unpaired.append(mask)


def _list_wildcard_keys(path: Path, stem: str) -> list[tuple[tuple[str, ...], str]]:
    """Return the path with each of its last four names replaced by `*`, and that name."""
    parts = (*path.parent.parts, stem.lower())
    return [
        ((*parts[:index], "*", *parts[index + 1 :]), parts[index])
        for index in range(max(1, len(parts) - 4), len(parts))
        if not parse_split(parts[index])
    ]


def _get_base_stems(mask: Path) -> list[str]:
    affix_match = _MASK_STEM.fullmatch(mask.stem.lower())
    suffix_match = re.fullmatch(r"(.+?)[_ .-][a-z][a-z_ .-]*\d?", mask.stem.lower())
    return [
        stem for match in (affix_match, suffix_match) if match for stem in match.groups() if stem
    ]


def _is_mask_directory(directory: Path) -> bool:
    return bool(_MASK_DIRECTORY.fullmatch(directory.name.lower()))


def _contains_instance_masks(directory: Path, file_index: FileIndex) -> bool:
    """Pascal VOC and CVAT write the same regions twice: by class, and numbered by instance."""
    if directory.name != "SegmentationObject":
        return False
    return "SegmentationClass" in file_index.list_directory(directory.parent)


def _find_image_directory(directory: Path, file_index: FileIndex) -> Path | None:
    """Map train/masks to train/images, masks/train to images/train, val_masks to val_images."""
    for mask_directory in filter(_is_mask_directory, (directory, directory.parent)):
        name = mask_directory.name.lower()
        variants = [re.sub(_MASK_WORD, word, name) for word in IMAGE_DIRECTORY_NAMES]
        names = [*variants, *IMAGE_DIRECTORY_NAMES, re.sub(rf"[_ -]?{_MASK_WORD}", "", name)]
        image_directories = [
            path
            for path in file_index.find_subdirectories(mask_directory.parent, names)
            if path != mask_directory
        ]
        if image_directories:
            return image_directories[0] / directory.relative_to(mask_directory)
        if mask_directory == directory:
            return mask_directory.parent
    return None


def _find_image(mask: Path, image_directory: Path | None, file_index: FileIndex) -> Path | None:
    if image_directory and (image := file_index.find_image_by_stem(image_directory, mask.stem)):
        return image
    if affix_match := _MASK_STEM.fullmatch(mask.stem.lower()):
        directories = filter(None, (image_directory, mask.parent))
        return file_index.search_by_stem(directories, affix_match[1] or affix_match[2])
    return None


def _find_task(names: Iterable[str]) -> Task | None:
    """Return the task in the masks' own `names`. A stenosis study may have vessel masks."""
    tasks = [
        task for name in names for task, word in _TASK_WORDS.items() if word.search(name.lower())
    ]
    return tasks[0] if len(tasks) == 1 else None
