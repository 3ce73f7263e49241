"""Atomic writes of files and directories: each is complete or absent, even after a kill."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from learners.errors import UserError
from learners.scratch import delete_abandoned, publish_content, scratch_directory

_STAGING_DIRECTORY = ".unfinished-export"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if nothing is raised."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a directory whose content moves into `output_directory` if nothing is raised.

    Raises:
        UserError: `output_directory` is not new or empty, another process is writing to it, or
            an `OSError` occurred.
    """
    staging_directory = output_directory / _STAGING_DIRECTORY
    existed = output_directory.exists()
    try:
        if output_directory.is_dir():
            delete_abandoned(staging_directory)
        if existed and (not output_directory.is_dir() or any(output_directory.iterdir())):
            raise UserError(f"{output_directory} exists and is not an empty directory")
        output_directory.mkdir(parents=True, exist_ok=True)
        with scratch_directory(staging_directory) as content_directory:
            yield content_directory
            publish_content(staging_directory)
    except BlockingIOError:
        raise UserError(f"another process is writing to {output_directory}") from None
    except OSError as error:
        file_suffix = f" ({Path(error.filename).name})" if error.filename else ""
        cause = (error.strerror or str(error)).lower()
        raise UserError(
            f"nothing was written to {output_directory}: {cause}{file_suffix}"
        ) from error
    finally:
        if not existed:
            with suppress(OSError):
                output_directory.rmdir()
