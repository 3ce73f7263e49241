"""Finds the files under input paths, and reads each as a series, an error or a skip reason."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath

from annotator.imaging import display_names, limits
from annotator.imaging.discovery import file_types
from annotator.imaging.discovery.archives import UnpackQuota, open_archive, unpack_member
from annotator.imaging.discovery.file_types import FileType
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.images import read_colour_preview, read_image_frames
from annotator.imaging.photographs import is_colour_photograph
from annotator.imaging.records import Acquisition, DecodedSeries, FileError
from annotator.imaging.windowing import PixelArray
from learners.errors import UserError

UNDETECTED_TEXT_MESSAGE = (
    "the header declares burned-in text, but none was found to blank; "
    "check the pixels, then pass --allow-burned-in"
)


@dataclass(frozen=True)
class SkipReason:
    """The kind of a file that holds no angiogram and is skipped without an error."""

    kind: str


ScanResult = DecodedSeries | FileError | SkipReason
COLOUR_PHOTOGRAPH = SkipReason("colour photograph or video")


def format_skip_counts(counts: Counter[SkipReason]) -> str:
    """Return the summary line of the skipped files, or an empty string if there are none."""
    text = ", ".join(f"{reason.kind} ({count:,})" for reason, count in counts.most_common())
    return f"Skipped: {text}" if text else ""


def check_paths_exist(paths: Iterable[Path]) -> None:
    """Raise `UserError` for the first of `paths` that does not exist."""
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"{path}: no such file or directory")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Return every file under `paths` once, in natural order (`2.png` before `10.png`).

    Hidden directories are omitted. A directory that cannot be listed is returned like a file, so
    that `scan_files` reports it.
    """
    check_paths_exist(paths)
    files, visited_paths = [], set()
    for root in paths:
        pending_paths = [root]
        while pending_paths:
            path = pending_paths.pop()
            if (real_path := os.path.realpath(path)) in visited_paths:
                continue
            visited_paths.add(real_path)
            try:
                children = sorted(path.iterdir(), key=get_natural_sort_key, reverse=True)
            except OSError:
                files.append(path)
            else:
                if path is root or not path.name.startswith("."):
                    pending_paths += children
    return files


def get_natural_sort_key(path: PurePath) -> tuple[str, str]:
    """Return a key that sorts `2.png` before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).lower()), str(path)


def scan_files(
    files: Iterable[Path], *, allow_burned_in: bool = False, any_modality: bool = False
) -> Iterator[ScanResult]:
    """Yield one result for each file, and for each member of an archive.

    A member's frames can be decoded only until the next result is requested. Burned-in text is
    not blanked here; see `annotator.imaging.text.blanking`.

    Args:
        allow_burned_in: Whether to leave `DecodedSeries.must_contain_text` false for every file.
        any_modality: Whether to read images that are not angiograms, except CT.
    """
    scanner = _Scanner(allow_burned_in, any_modality)
    list_directory = lru_cache(maxsize=64)(_list_directory)
    for number, path in enumerate(files, 1):
        yield from scanner.read(
            _InputFile(path, path.absolute(), f"file {number:,}", list_directory)
        )


def _list_directory(directory: PurePath) -> frozenset[str]:
    try:
        return frozenset(map(str.lower, os.listdir(directory)))  # noqa: PTH208 (ten times quicker)
    except OSError:
        return frozenset()


@dataclass
class _InputFile:
    """A file or an archive member.

    Attributes:
        path: Where its bytes are, which for a member is a temporary copy.
        display_path: Where the user sees it, on disk or in an archive.
        location: Its position in the scan, such as "file 3, member 17".
    """

    path: Path
    display_path: PurePath
    location: str
    list_directory: file_types.DirectoryLister
    depth: int = 0
    quota: UnpackQuota | None = None
    size_bytes: int | None = None
    identifying_words: set[str] = field(default_factory=set)


@dataclass
class _Scanner:
    """Reads files, and collects the identifying words in their headers to redact later names."""

    allow_burned_in: bool
    any_modality: bool
    identifying_words: set[str] = field(default_factory=set)
    location_by_name: dict[str, str] = field(default_factory=dict)

    def read(self, file: _InputFile) -> Iterator[ScanResult]:
        try:
            file_type = _detect_type(file)
            if isinstance(file_type, str):
                yield SkipReason(file_type)
            elif file_type is FileType.ZIP:
                yield from self._read_archive(file)
            elif file_type is FileType.DICOM:
                yield self._read_dicom(file)
            elif file_type is FileType.IMAGE:
                yield self._read_image(file)
            else:
                yield self._read_video(file, file_type)
        except UserError as error:
            yield self._build_error(file, error)

    def _read_dicom(self, file: _InputFile) -> DecodedSeries | SkipReason:
        from annotator.imaging.dicom import header as dicom_header
        from annotator.imaging.dicom.reader import read_header, read_series

        header = read_header(file.path)
        file.identifying_words = display_names.extract_words(dicom_header.list_identifiers(header))
        self.identifying_words |= file.identifying_words
        kind = dicom_header.classify_non_angiogram(header)
        if kind and not (self.any_modality and "Rows" in header and kind != "CT image"):
            return SkipReason(kind)
        name = self._build_display_name(file)
        series = read_series(file.path, header, name, allow_burned_in=self.allow_burned_in)
        return replace(series, path=file.display_path)

    def _read_image(self, file: _InputFile) -> DecodedSeries | SkipReason:
        frames = read_image_frames(file.path)
        if self._skips_colours(read_colour_preview(file.path)):
            return COLOUR_PHOTOGRAPH
        is_still = len(frames) == 1
        if is_still:
            name = display_names.replace_unprintable(file.display_path.name)
        else:
            name = self._build_display_name(file)
        return DecodedSeries(
            name,
            frames,
            _hash_file(file.path),
            is_still_image_file=is_still,
            path=file.display_path,
        )

    def _read_video(self, file: _InputFile, file_type: FileType) -> DecodedSeries | SkipReason:
        from annotator.imaging.video import read_first_colour_frame, read_video

        frames, frames_per_second = read_video(file.path, file_type.value)
        if self._skips_colours(read_first_colour_frame(file.path, file_type.value)):
            return COLOUR_PHOTOGRAPH
        acquisition = Acquisition(frames_per_second=frames_per_second)
        return DecodedSeries(
            self._build_display_name(file),
            frames,
            _hash_file(file.path),
            acquisition=acquisition,
            path=file.display_path,
        )

    def _skips_colours(self, pixels: PixelArray | None) -> bool:
        return not self.any_modality and pixels is not None and is_colour_photograph(pixels)

    def _read_archive(self, file: _InputFile) -> Iterator[ScanResult]:
        quota = file.quota or UnpackQuota(limits.compute_max_unpacked_bytes(file.size_bytes or 0))
        with open_archive(file.path, file.depth, quota) as archive:
            members = [
                (file.display_path / member.filename.replace("\\", "/").lstrip("/"), member)
                for member in archive.infolist()
                if not member.filename.endswith(("/", "\\"))
            ]
            members.sort(key=lambda pair: get_natural_sort_key(pair[0]))
            list_directory = _build_directory_lister(display_path for display_path, _ in members)
            for number, (display_path, member) in enumerate(members, 1):
                location = f"{file.location}, member {number:,}"
                member_file = _InputFile(
                    file.path, display_path, location, list_directory, file.depth + 1, quota
                )
                member_file.size_bytes = member.file_size
                try:
                    with unpack_member(archive, member) as path:
                        yield from self.read(replace(member_file, path=path))
                except UserError as error:
                    yield self._build_error(member_file, error)

    def _build_error(self, file: _InputFile, error: UserError) -> FileError:
        # A CD's files have no suffix, and their names recur in each directory.
        name = self._build_display_name(file, with_location=not file.display_path.suffix)
        return FileError(name, str(error))

    def _build_display_name(self, file: _InputFile, *, with_location: bool = False) -> str:
        """Return the redacted name, with the location and size if the name alone is ambiguous."""
        raw_name = file.display_path.name
        identifying_words = file.identifying_words or self.identifying_words
        name = display_names.redact_name(
            raw_name, identifying_words | display_names.find_directory_words(file.display_path)
        )
        is_repeat = self.location_by_name.setdefault(raw_name, file.location) != file.location
        if not (with_location or is_repeat or file.depth or name != raw_name):
            return name
        size = "" if file.size_bytes is None else f", {file.size_bytes} bytes"
        return f"{name} ({file.location}{size})"


def _detect_type(file: _InputFile) -> FileType | str:
    with sanitize_errors():
        file.size_bytes = file.path.stat().st_size
        # Opening a named pipe would block indefinitely.
        if not (file.path.is_file() or file.path.is_dir()):
            return "other file"
        with file.path.open("rb") as stream:
            prefix = stream.read(file_types.SIGNATURE_BYTES)
        file_type = file_types.detect_file_type(prefix, file.display_path)
    if isinstance(file_type, str):
        return file_type
    if file_type is not FileType.DICOM and file_types.belongs_to_viewer(
        file.display_path, file.list_directory
    ):
        return file_types.VIEWER_FILE
    if file_type is not FileType.ZIP:
        limits.check_file_size(file.size_bytes)
    return file_type


def _build_directory_lister(paths: Iterable[PurePath]) -> file_types.DirectoryLister:
    names_by_directory: defaultdict[PurePath, set[str]] = defaultdict(set)
    for path in paths:
        names_by_directory[path.parent].add(path.name.lower())
    return names_by_directory.__getitem__


def _hash_file(path: Path) -> str:
    with sanitize_errors(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
