"""The arguments and options of the commands that read from paths or from a DICOMweb server."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learners.errors import UserError

if TYPE_CHECKING:
    from annotator.imaging.dicomweb.source import PacsSource

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx", ".xls")

# Strings, because `Path` would collapse the two slashes of a URL.
SourcesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="PATH|URL...", description="Files, directories or a DICOMweb URL."),
]
DatesOption = Annotated[
    str | None,
    typer.Option(
        "--dates",
        "--date",
        metavar="FROM..TO",
        description="With a URL: study dates, such as 2024-03 or 2024-01-01..2024-03-31.",
    ),
]
ModalityOption = Annotated[
    list[str] | None,
    typer.Option("--modality", metavar="CODE", description="With a URL: by default XA."),
]
AccessionOption = Annotated[
    list[str] | None,
    typer.Option(
        "--accession",
        metavar="NUMBER|FILE",
        description="With a URL: accession numbers, or a list or table of them.",
    ),
]
CaFileOption = Annotated[
    Path | None,
    typer.Option(
        "--ca-file", metavar="FILE.pem", description="With a URL: a private certificate authority."
    ),
]


def parse_sources(
    arguments: Sequence[str] | None,
    dates: str | None,
    modalities: Sequence[str] | None,
    accession_numbers: Sequence[str] | None,
    ca_file: Path | None,
) -> list[Path | PacsSource]:
    """Return a path for each of `arguments`, or for a URL its query with the other values."""
    from annotator.imaging.dicomweb.server import is_url
    from annotator.imaging.dicomweb.source import DEFAULT_MODALITIES, PacsSource

    urls = list(filter(is_url, arguments or ()))
    paths = [Path(argument) for argument in arguments or () if argument not in urls]
    if not urls:
        if dates or modalities or accession_numbers or ca_file:
            raise UserError("--dates, --modality, --accession and --ca-file need a DICOMweb URL")
        return [*paths]
    if len(urls) > 1:
        raise UserError("give one DICOMweb URL, since each server has its own credentials")
    source = PacsSource(
        urls[0],
        dates=dates,
        modalities=modalities or DEFAULT_MODALITIES,
        accession_numbers=_expand_files(accession_numbers) if accession_numbers else None,
        ca_file=ca_file,
    )
    return [*paths, source]


def _expand_files(values: Sequence[str]) -> list[str]:
    """Replace each of `values` that names a file with the accession numbers in it."""
    from annotator.ingestion.accession_file import read_accession_numbers

    numbers = []
    for value in values:
        is_file = value.lower().endswith(_LIST_SUFFIXES) or Path(value).is_file()
        numbers += read_accession_numbers(Path(value)) if is_file else [value]
    return numbers
