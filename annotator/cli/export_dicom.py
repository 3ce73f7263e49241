"""The `export-dicom` command."""

from typing import Annotated

import typer

from annotator.cli.console import exit_on_errors, print_stderr, show_progress
from annotator.cli.options import TaskOption, WorkspaceOption
from annotator.cli.pacs_options import (
    AccessionOption,
    CaFileOption,
    DatesOption,
    ModalityOption,
    parse_sources,
)
from learners.tasks import Task


def export_dicom_objects(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="ORIGINALS...", description="The DICOM files or DICOMweb URL that were added."
        ),
    ],
    output_directory: Annotated[
        str | None,
        typer.Option("--out", metavar="DIR", description="A new directory outside the workspace."),
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="URL", description="A DICOMweb server, instead of --out.")
    ] = None,
    task: TaskOption = Task.STENOSIS,
    readers_only: Annotated[
        bool, typer.Option("--readers-only", description="Omit model output for unread instances.")
    ] = False,
    dates: DatesOption = None,
    modalities: ModalityOption = None,
    accession_numbers: AccessionOption = None,
    ca_file: CaFileOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Write DICOM SEG and SR for the original instances. They identify the patient."""
    from annotator.api.dicom_export import export_dicom
    from annotator.imaging.dicomweb.server import is_url

    source_ca_file = None if to and not any(map(is_url, arguments)) else ca_file
    sources = parse_sources(arguments, dates, modalities, accession_numbers, source_ca_file)
    with show_progress() as progress:
        result = export_dicom(
            sources,
            workspace=workspace_directory,
            output_directory=output_directory,
            to=to,
            ca_file=ca_file,
            task=task,
            readers_only=readers_only,
            progress=progress,
        )
    print(result, flush=True)
    print_stderr(*result.notes)
    exit_on_errors(result.errors)
