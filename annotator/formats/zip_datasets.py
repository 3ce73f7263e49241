"""Extracts ZIP archives that contain datasets, whose label files refer to other members."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from uuid import uuid4

from annotator.formats.base.file_index import (
    LABELLED_IMAGE_SUFFIXES,
    is_macos_metadata,
    parse_path_components,
)
from annotator.formats.masks.pairs import has_mask_name
from annotator.imaging import display_names, limits
from annotator.imaging.discovery.archives import UnpackQuota, open_archive
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.records import FileError
from learners.errors import UserError
from learners.scratch import scratch_directory

_LABEL_SUFFIXES = (".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".names", ".roi", ".zip")
_DOCUMENT_NAME = re.compile(r"read_?me|licen[cs]e", re.IGNORECASE)


@dataclass
class UnpackedFiles:
    """The input files, with each archive that may hold labels replaced by its members."""

    files: list[Path] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    archive_by_directory: dict[Path, Path] = field(default_factory=dict)

    def get_original_path(self, path: Path) -> Path:
        """Return `ARCHIVE/MEMBER` for an extracted file, and any other `path` unchanged."""
        for directory, archive in self.archive_by_directory.items():
            if path.is_relative_to(directory):
                return self.get_original_path(archive) / path.relative_to(directory)
        return path


@contextmanager
def unpack_datasets(files: Sequence[Path]) -> Iterator[UnpackedFiles]:
    """Extract the labelled archives among `files` to temporary directories, deleted on exit.

    An archive that cannot be extracted completely is reported in `errors`, and none of its members
    is listed: its images would otherwise be added without their labels.
    """
    with ExitStack() as exit_stack:
        extractor = _ArchiveExtractor(exit_stack)
        extractor.add_files(files, depth=0, outer_quota=None)
        yield extractor.result


class _ArchiveExtractor:
    def __init__(self, exit_stack: ExitStack) -> None:
        self.result = UnpackedFiles()
        self._exit_stack = exit_stack
        self._scratch_directory: Path | None = None

    def add_files(self, files: Sequence[Path], depth: int, outer_quota: UnpackQuota | None) -> None:
        for path in files:
            # Nested archives are always extracted, so that they share the outer one's limits.
            is_nested = depth > 0 and path.suffix.lower() == ".zip"
            if not (is_nested or _may_contain_labels(path)):
                self.result.files.append(path)
                continue
            max_bytes = limits.compute_max_unpacked_bytes(path.stat().st_size)
            quota = outer_quota or UnpackQuota(max_bytes)
            directory = self._make_directory(path)
            try:
                _extract_archive(path, directory, depth, quota)
            except UserError as error:
                name = display_names.redact_name(path.name, set())
                self.result.errors.append(FileError(name, str(error)))
            else:
                self.add_files(find_files([directory]), depth + 1, quota)

    def _make_directory(self, archive: Path) -> Path:
        if self._scratch_directory is None:
            path = Path(tempfile.gettempdir(), f"annotator-{uuid4().hex}")
            self._scratch_directory = self._exit_stack.enter_context(scratch_directory(path))
        archive_index = len(self.result.archive_by_directory)
        directory = self._scratch_directory / str(archive_index) / archive.name
        directory.mkdir(parents=True)
        self.result.archive_by_directory[directory] = archive.absolute()
        return directory


def _may_contain_labels(path: Path) -> bool:
    """Return False for an archive of plain media, which the scanner reads member by member."""
    members: list[PurePosixPath] = []
    if path.suffix.lower() == ".zip" and path.is_file():
        with suppress(UserError), sanitize_errors(), zipfile.ZipFile(path) as archive:
            members = [
                PurePosixPath(*parse_path_components(name.lower())) for name in archive.namelist()
            ]
    members = [member for member in members if not is_macos_metadata(member)]
    if any(member.name == "dicomdir" for member in members):
        return False
    images = [member for member in members if member.suffix in LABELLED_IMAGE_SUFFIXES]
    return (
        len({image.stem for image in images}) < len(images)
        or any(has_mask_name(part) for image in images for part in (path.stem, *image.parts))
        or any(map(_is_label_or_volume, members))
    )


def _is_label_or_volume(member: PurePosixPath) -> bool:
    if member.suffix == ".txt":
        return not _DOCUMENT_NAME.match(member.name)
    return member.suffix in _LABEL_SUFFIXES or member.name.endswith((".nii", ".nii.gz"))


def _extract_archive(path: Path, directory: Path, depth: int, quota: UnpackQuota) -> None:
    with open_archive(path, depth, quota) as archive:
        for member in archive.infolist():
            target = directory.joinpath(*parse_path_components(member.filename))
            if member.filename.endswith(("/", "\\")) or is_macos_metadata(target):
                continue
            limits.check_file_size(member.file_size)
            with sanitize_errors():
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
