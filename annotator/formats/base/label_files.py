"""Reads and tokenizes label files, and formats their errors as one line."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

MAX_LABEL_FILE_MB = 1000


@contextmanager
def prefix_errors_with_line(line_number: int) -> Iterator[None]:
    """Prefix the message of a `ValueError` raised in the block with `line_number`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line_number}: {error}") from error


def read_label_file(path: Path) -> bytes:
    """Return the content of `path`.

    Raises:
        ValueError: `path` is not a regular file, or is larger than `MAX_LABEL_FILE_MB`.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"{path.name!r} is not a regular file")
    size_mb = path.stat().st_size / 1e6
    if size_mb > MAX_LABEL_FILE_MB:
        raise ValueError(
            f"file size {size_mb:.1f} MB exceeds the limit of {MAX_LABEL_FILE_MB} MB; split it"
        )
    return path.read_bytes()


def decode_lines(content: bytes) -> list[str]:
    """Return the stripped lines of UTF-8 `content`, which may have a byte-order mark."""
    return [line.strip() for line in content.decode("utf-8-sig").splitlines()]


def parse_rows(content: bytes) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the fields of each line, skipping blanks and # comments."""
    for line_number, line in enumerate(decode_lines(content), 1):
        fields = line.partition("#")[0].replace(";", " ").split()
        # Commas separate fields only if nothing else does. Otherwise they may be decimal marks.
        fields = fields[0].split(",") if len(fields) == 1 else fields
        if fields := [text for field in fields if (text := field.strip('",'))]:
            yield line_number, fields


def parse_number(text: str) -> float:
    """Return `text` as a finite float, or raise `ValueError`."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"{text[:40]!r} is not a number such as 12.5")


def describe_error(error: Exception) -> str:
    """Return a one-line description of `error`, without the file's path."""
    match error:
        case ValidationError():
            first_error = error.errors()[0]
            field = ".".join(str(part) for part in first_error["loc"][:1])
            return f"{field}: {first_error['msg'].lower()}".removeprefix(": ")
        case json.JSONDecodeError():
            return f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
        case UnicodeDecodeError():
            return "not UTF-8 text; save it as UTF-8"
        case OSError() if error.strerror:
            return error.strerror.lower()
    return " ".join(str(error).split())
