"""Indexes the input files, and resolves the images and the split of a label file."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath

from annotator.formats.base.label_files import read_label_file
from annotator.imaging.images import IMAGE_SUFFIXES
from annotator.imaging.records import Split

# DCA1, a public dataset of vessel masks, is distributed as PGM.
LABELLED_IMAGE_SUFFIXES = tuple(sorted({*IMAGE_SUFFIXES, ".pgm"}))
IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "jpegimages", "frames", "data")
_LAYOUT_DIRECTORY_NAMES = (*IMAGE_DIRECTORY_NAMES, "annotations", "labels", "masks")
_SPLIT_NAME = re.compile(r"(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?:\d{4}|[_ -]?set)?")
# As in train_images, CVAT's obj_Validation_data and an extracted val.zip.
_SPLIT_AFFIXES = re.compile(r"^obj_|[_ -]?(data|images?|imgs?|masks?|labels?)$|\.zip$", re.I)
_MAX_SPLIT_DEPTH = 7
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")
_LABEL_DIRECTORY_NAME = re.compile(r"(annotation|label|xml)s?$", re.IGNORECASE)
_LABEL_KEYS = re.compile(rb'"(annotations|categories|images|result)"\s*:')


def parse_split(name: str) -> Split | None:
    """Return the split that `name` denotes, such as "valid" or "train2017", or None."""
    if match := _SPLIT_NAME.fullmatch(name.lower()):
        return next(split for split in Split if match[1].startswith(split.value))
    return None


def parse_split_from_file_name(label_file: Path) -> Split | None:
    """Return the split in a file name such as instances_val2017.json, or None."""
    return next(filter(None, map(parse_split, re.split(r"[_.-]", label_file.stem))), None)


def is_macos_metadata(path: PurePath) -> bool:
    """Return whether `path` is an AppleDouble file or is inside a __MACOSX directory."""
    return path.name.startswith("._") or "__macosx" in str(path).lower()


def strip_upload_prefix(name: str) -> str:
    """Return `name` without the random prefix that Label Studio adds to an uploaded file."""
    return _UPLOAD_PREFIX.sub("", name)


class FileIndex:
    """The input files of one import, with cached lookups in the directories around them.

    All returned paths are absolute. Each directory is listed once, on first use.

    Attributes:
        claimed_files: The files of the datasets that formats of higher priority have found.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self._input_files = files
        self._files_by_suffix: dict[str, list[Path]] = defaultdict(list)
        self.claimed_files: set[Path] = set()
        for file in files:
            if not is_macos_metadata(file):
                self._files_by_suffix[file.suffix.lower()].append(file)
        self._entries_by_directory: dict[Path, dict[str, Path]] = {}
        self._images_by_directory: dict[Path, dict[str, list[Path]]] = {}
        self._split_by_directory: dict[Path, Split | None] = {}

    def list_files(self, *suffixes: str) -> list[Path]:
        """Return the input files that have one of the lower-case `suffixes`, such as ".json"."""
        return [
            _make_absolute(file) for suffix in suffixes for file in self._files_by_suffix[suffix]
        ]

    @cached_property
    def input_images(self) -> list[Path]:
        """The input files that have an image suffix."""
        return self.list_files(*LABELLED_IMAGE_SUFFIXES)

    @cached_property
    def input_images_by_directory(self) -> dict[Path, list[Path]]:
        """`input_images`, grouped by parent directory."""
        by_directory = defaultdict(list)
        for image in self.input_images:
            by_directory[os.path.dirname(image)].append(image)  # noqa: PTH120 (several times quicker)
        return {Path(directory): images for directory, images in by_directory.items()}

    def restore_input_paths(self, paths: Iterable[Path]) -> frozenset[Path]:
        """Return the absolute `paths` in the form that the caller passed, which may be relative."""
        input_paths = self._input_paths_by_absolute_path
        return frozenset(chain.from_iterable(input_paths.get(path, [path]) for path in paths))

    def list_directory(self, directory: Path) -> dict[str, Path]:
        """Return the non-hidden entries of `directory` by name, or none if it is unreadable."""
        if directory not in self._entries_by_directory:
            self._entries_by_directory[directory] = {}
            with suppress(OSError):
                self._entries_by_directory[directory] = {
                    path.name: path for path in directory.iterdir() if path.name[0] != "."
                }
        return self._entries_by_directory[directory]

    def find_subdirectories(self, parent: Path, names: Sequence[str]) -> list[Path]:
        """Return the subdirectories whose lower-case name is in `names`, in that order."""
        entries = self.list_directory(parent)
        matches = [path for name, path in entries.items() if name.lower() in names]
        return sorted(filter(Path.is_dir, matches), key=lambda path: names.index(path.name.lower()))

    def list_images(self, directory: Path) -> list[Path]:
        """Return the images in `directory` on disk, whether or not they are input files."""
        return list(chain.from_iterable(self._group_images_by_stem(directory).values()))

    def _find_image_by_name(self, directory: Path, name: str) -> Path | None:
        """Fall back to the stem of `name`, since datasets are often converted to JPEG."""
        if name.lower().endswith(LABELLED_IMAGE_SUFFIXES):
            exact_match = self.list_directory(directory).get(name)
            return exact_match or self.find_image_by_stem(directory, name.rpartition(".")[0])
        return self.find_image_by_stem(directory, name)

    def find_image_by_stem(self, directory: Path, stem: str) -> Path | None:
        """Return the only image in `directory` with `stem`, ignoring case, or None."""
        matches = self._group_images_by_stem(directory).get(stem.lower(), [])
        return matches[0] if len(matches) == 1 else None

    def search_by_stem(self, directories: Iterable[Path], stem: str) -> Path | None:
        """Return the result of `find_image_by_stem` in the first of `directories` that has one."""
        images = (self.find_image_by_stem(directory, stem) for directory in directories)
        return next(filter(None, images), None)

    def search_by_path(self, directories: Iterable[Path], name: str) -> Path | None:
        """Return the result of `find_image_by_path` in the first of `directories` that has one."""
        images = (self.find_image_by_path(directory, name) for directory in directories)
        return next(filter(None, images), None)

    def infer_split(self, directory: Path) -> Split | None:
        """Return the split that the name of `directory` or of an ancestor denotes, or None.

        An ancestor counts only if it has a sibling of another split, so that a dataset under ~/test
        is not classified as test data.
        """
        if directory not in self._split_by_directory:
            self._split_by_directory[directory] = self._find_split_in_ancestors(directory)
        return self._split_by_directory[directory]

    def find_dataset_root(self, directory: Path) -> Path:
        """Return `directory` without trailing layout components such as train/annotations."""
        while directory.name.lower() in _LAYOUT_DIRECTORY_NAMES or parse_split(directory.name):
            directory = directory.parent
        return directory

    @cached_property
    def json_documents(self) -> dict[Path, object]:
        """The parsed content, or the parse error, of each JSON file that may contain labels."""
        documents: dict[Path, object] = {}
        for path in self.list_files(".json"):
            content = b""
            try:
                content = read_label_file(path)
                document = json.loads(content)
            except (OSError, ValueError, RecursionError) as error:
                if not content or path.parent.name == "annotations" or _LABEL_KEYS.search(content):
                    documents[path] = error
                continue
            if isinstance(document, list) or (isinstance(document, dict) and "images" in document):
                documents[path] = document
        return documents

    def list_image_directories(self, label_directory: Path, stem: str) -> list[Path]:
        """Return the candidate image directories of a label file, most likely first.

        Args:
            label_directory: The label file's parent directory.
            stem: The label file's stem. Its last word may name a directory, as in instances_val.
        """
        dataset_roots = [
            path.parent
            for path in (label_directory, label_directory.parent)
            if _LABEL_DIRECTORY_NAME.match(path.name)
        ]
        subset_name = re.split(r"[_.-]", stem.lower())[-1]
        directories = []
        for root in (label_directory, *dataset_roots[:1]):
            parents = [*self.find_subdirectories(root, IMAGE_DIRECTORY_NAMES), root]
            subsets = []
            for parent in parents:
                subsets += self.find_subdirectories(parent, [subset_name])
            for subset in subsets:
                directories += self.find_subdirectories(subset, IMAGE_DIRECTORY_NAMES)
            directories += subsets + parents
        return directories

    def locate_images(self, label_file: Path, names: Sequence[str]) -> dict[str, Path]:
        """Return the path of each image in `names` that is found for the JSON `label_file`.

        All results come from one directory, because file names repeat between splits.
        """
        best_match: dict[str, Path] = {}
        unique_names = set(names)
        for directory in self.list_image_directories(label_file.parent, label_file.stem):
            images = {
                name: path
                for name in unique_names
                if (path := self.find_image_by_path(directory, name))
            }
            best_match = max(best_match, images, key=len)
            if len(best_match) == len(unique_names):
                break
        if best_match or len(self.json_documents) > 1:
            return best_match
        # A single label file without nearby images may refer to any of the input images.
        images_by_name = defaultdict(list)
        split = self.infer_split(label_file.parent) or parse_split_from_file_name(label_file)
        for image in self.input_images:
            if split is None or self.infer_split(image.parent) in (split, None):
                images_by_name[image.name].append(image)
        matches = {name: images_by_name[parse_path_components(name)[-1]] for name in unique_names}
        return {name: paths[0] for name, paths in matches.items() if len(paths) == 1}

    def find_input_image(self, name: str, label_directory: Path) -> Path | None:
        """Return the only input image with the stem of `name`, or None.

        This resolves labels that were exported without their images. Images in another split than
        that of `label_directory` are excluded.
        """
        base_name = parse_path_components(name)[-1].lower()
        has_suffix = base_name.endswith(LABELLED_IMAGE_SUFFIXES)
        stem = base_name.rpartition(".")[0] if has_suffix else base_name
        split = self.infer_split(label_directory)
        images = [
            image
            for image in self._input_images_by_stem.get(stem, ())
            if split is None or self.infer_split(image.parent) in (split, None)
        ]
        return images[0] if len(images) == 1 else None

    def find_image_by_path(self, directory: Path, name: str) -> Path | None:
        """Return the image at the longest suffix of the path `name` that is in `directory`.

        Roots and `..` are dropped, so a label file cannot refer to a file outside its dataset.
        """
        *directories, last = parse_path_components(name)
        for start in range(len(directories) + 1):
            if image := self._find_image_by_name(directory.joinpath(*directories[start:]), last):
                return image
        return None

    def _group_images_by_stem(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._images_by_directory:
            images_by_stem: dict[str, list[Path]] = {}
            for path in self.list_directory(directory).values():
                if path.suffix.lower() in LABELLED_IMAGE_SUFFIXES:
                    images_by_stem.setdefault(path.stem.lower(), []).append(path)
            self._images_by_directory[directory] = images_by_stem
        return self._images_by_directory[directory]

    def _find_split_in_ancestors(self, directory: Path) -> Split | None:
        ancestors = [
            path
            for path in (directory, *directory.parents)
            if path.name.lower() not in _LAYOUT_DIRECTORY_NAMES
        ]
        for depth, ancestor in enumerate(ancestors[:_MAX_SPLIT_DEPTH]):
            split = _parse_affixed_split(ancestor.name)
            is_explicit = depth == 0 and parse_split(ancestor.name.removesuffix(".zip"))
            if split and (is_explicit or self._list_splits(ancestor.parent) - {split}):
                return split
        return None

    def _list_splits(self, directory: Path) -> set[Split]:
        return set(filter(None, map(_parse_affixed_split, self.list_directory(directory))))

    @cached_property
    def _input_images_by_stem(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for image in self.input_images:
            images[image.stem.lower()].append(image)
        return images

    @cached_property
    def _input_paths_by_absolute_path(self) -> dict[Path, list[Path]]:
        input_paths = defaultdict(list)
        for file in self._input_files:
            input_paths[_make_absolute(file)].append(file)
        return input_paths


def _parse_affixed_split(name: str) -> Split | None:
    return parse_split(_SPLIT_AFFIXES.sub("", name))


def _make_absolute(path: Path) -> Path:
    if ".." in path.parts:
        return path.parent.resolve() / path.name
    return path.absolute()


def parse_path_components(name: str) -> list[str]:
    """Return the components of a Windows or POSIX path, without its root and without `..`."""
    parts = PurePosixPath(name.strip().replace("\\", "/").replace("\0", "")).parts
    return [part for part in parts if part != ".." and os.sep not in part] or [""]
