"""Opens ZIP archives within the resource limits, and unpacks one member at a time."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from annotator.imaging import limits
from annotator.imaging.errors import sanitize_errors
from learners.errors import UserError

_ENCRYPTED_FLAG = 1


@dataclass
class UnpackQuota:
    """The bytes that an archive, and the archives inside it, may still unpack to."""

    remaining_bytes: int

    def consume(self, unpacked_bytes: int) -> None:
        """Subtract `unpacked_bytes`, or raise a `UserError` if fewer bytes remain."""
        limits.check_expansion(unpacked_bytes, self.remaining_bytes)
        self.remaining_bytes -= unpacked_bytes


def open_archive(path: Path, depth: int, quota: UnpackQuota) -> zipfile.ZipFile:
    """Open a ZIP archive, and subtract its unpacked size from `quota`.

    The stated sizes are reliable, because `zipfile` stops reading a member at its stated size.

    Args:
        depth: The number of archives that contain this one.

    Raises:
        UserError: The archive is corrupt, encrypted, not deflated or stored, or past a limit.
    """
    if depth >= limits.MAX_ARCHIVE_DEPTH:
        raise UserError(f"archives are nested past the limit of {limits.MAX_ARCHIVE_DEPTH} deep")
    with sanitize_errors():
        archive = zipfile.ZipFile(path)
    try:
        _check_members(archive.infolist())
        quota.consume(sum(member.file_size for member in archive.infolist()))
    except UserError:
        archive.close()
        raise
    return archive


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        raise UserError(
            f"{len(members):,} files is past the limit of {limits.MAX_ARCHIVE_MEMBERS:,}"
        )
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise UserError("the archive needs a password; unpack it first")
    # With the other methods, `zipfile` sets no bound on what one block unpacks to.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise UserError(
            "the archive is compressed with a method other than Deflate; unpack it first"
        )


@contextmanager
def unpack_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Path]:
    """Yield a temporary copy of `member`, at a path that is independent of the member's name."""
    limits.check_file_size(member.file_size)
    with tempfile.TemporaryDirectory(prefix="annotator-") as directory:
        path = Path(directory, "member")
        with sanitize_errors(), archive.open(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield path
