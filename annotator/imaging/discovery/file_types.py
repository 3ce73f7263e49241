"""Detects a file's type from its first bytes, and recognises the files of a CD's viewer."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath

from annotator.imaging.images import IMAGE_SUFFIXES, has_image_signature
from learners.errors import UserError

SIGNATURE_BYTES = 132
VIEWER_FILE = "viewer program file"
DirectoryLister = Callable[[PurePath], Collection[str]]

_PROGRAM_SUFFIXES = (".exe", ".dll", ".jar", ".app", ".dylib", ".so", ".bat", ".inf", ".msi")
_DOCUMENT_SUFFIXES = (".pdf", ".txt", ".htm", ".html", ".rtf", ".doc", ".docx", ".md")
_SUPPORTED_SUFFIXES = IMAGE_SUFFIXES | {".dcm", ".dicom", ".ima", ".mp4", ".mov", ".avi", ".zip"}
_APPLE_METADATA = b"\0\x05\x16\x07"
# An early tag of group 2 or 8, then a value representation or a short length.
_BARE_DICOM = rb"([\x02\x08]\0.\0|\0\x08\0.)([A-Z]{2}|.\0\0\0)"


class FileType(Enum):
    """A supported type. The value of a video type is FFmpeg's name for its container."""

    DICOM = "dicom"
    IMAGE = "picture"
    MP4 = "mp4"
    AVI = "avi"
    ZIP = "zip"


def read_prefix(path: Path, byte_count: int) -> bytes:
    """Return the first `byte_count` bytes of `path`, or none unless it is a readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(byte_count)
    return b""


def detect_file_type(prefix: bytes, path: PurePath) -> FileType | str:
    """Return the file's type if it is supported, or else the reason for skipping the file.

    Args:
        prefix: The first `SIGNATURE_BYTES` bytes of the file.

    Raises:
        UserError: The file's name indicates a supported type, but its content does not.
    """
    suffix = path.suffix.lower()
    if path.name.upper() == "DICOMDIR":
        return "DICOMDIR"
    if prefix[128:132] == b"DICM" or re.match(_BARE_DICOM, prefix, re.S):
        return FileType.DICOM
    if has_image_signature(prefix):
        return FileType.IMAGE
    if prefix[4:8] == b"ftyp" or (prefix[4:8] in (b"moov", b"mdat", b"wide") and suffix == ".mov"):
        return FileType.MP4
    if prefix[:4] == b"RIFF" and prefix[8:12] == b"AVI ":
        return FileType.AVI
    # Spreadsheets, documents and Java programs are ZIP archives too.
    if prefix[:4] in (b"PK\3\4", b"PK\5\6") and suffix in (".zip", ""):
        return FileType.ZIP
    if path.name.startswith(".") or prefix.startswith(_APPLE_METADATA):
        return "other file"
    if not prefix and (suffix in _SUPPORTED_SUFFIXES or (not suffix and path.name[-1:].isdigit())):
        raise UserError("the file is empty")
    if suffix in _SUPPORTED_SUFFIXES:
        raise UserError(f"the file lacks the signature of a {suffix} file; copy it again")
    return _describe_unsupported_file(path.name.lower())


def _describe_unsupported_file(name: str) -> str:
    if name.endswith((".nii", ".nii.gz")):
        return "NIfTI volume"
    if name.endswith(_PROGRAM_SUFFIXES):
        return VIEWER_FILE
    return "document" if name.endswith(_DOCUMENT_SUFFIXES) else "other file"


def belongs_to_viewer(path: PurePath, list_directory: DirectoryLister) -> bool:
    """Return whether `path` is part of a CD's viewer or web pages, such as an icon or a preview.

    Args:
        list_directory: Returns the lower-case names in a directory.
    """
    subdirectories: list[PurePath] = []
    for directory in path.parents:
        if "dicomdir" in list_directory(directory):
            return any(
                subdirectory.name.upper() == "IHE_PDI"
                or any(name.endswith(_PROGRAM_SUFFIXES) for name in list_directory(subdirectory))
                for subdirectory in subdirectories
            )
        subdirectories.append(directory)
    return False
