"""Converts a parser's exceptions to messages that hold no path and no patient identifier."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from learners.errors import UserError

DAMAGED_FILE_MESSAGE = "the file is truncated or corrupt; copy it again"
_MESSAGE_BY_ERRNO: dict[int | None, str] = {
    errno.EACCES: "permission to read the file is denied",
    errno.ENOENT: "the file is missing, or is a link to a missing file",
    errno.ENOSPC: "the disk is too full to unpack the file",
}


@contextmanager
def sanitize_errors(message: str = DAMAGED_FILE_MESSAGE) -> Iterator[None]:
    """Suppress warnings, and replace any exception with a `UserError` that quotes nothing.

    Parsers raise arbitrary exception types, whose text can hold a path or a header value. The
    caller adds the file's redacted name.

    Args:
        message: The error's text, unless the cause is an operating system error or lack of memory.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except MemoryError:
        raise UserError("decoding the file needs more memory than is available") from None
    except Exception as error:  # noqa: BLE001
        code = error.errno if isinstance(error, OSError) else None
        raise UserError(_MESSAGE_BY_ERRNO.get(code, message)) from None
