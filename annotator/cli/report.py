"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import exit_on_errors, print_stderr, show_progress
from annotator.cli.options import (
    BurnedInOption,
    MetadataOption,
    ModelOption,
    PatientPatternOption,
    WorkspaceOption,
)
from annotator.cli.pacs_options import (
    AccessionOption,
    CaFileOption,
    DatesOption,
    ModalityOption,
    SourcesArgument,
    parse_sources,
)


def report_lesions(
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", description="A new or empty directory.")
    ],
    arguments: SourcesArgument = None,
    subjects_path: Annotated[
        Path | None,
        typer.Option(
            "--subjects",
            metavar="FILE.csv",
            description="A table with the columns patient_id and subject, to replace pseudonyms.",
        ),
    ] = None,
    catheter_french: Annotated[
        float | None,
        typer.Option(
            metavar="SIZE",
            description="The catheter's French size, for millimetres without a calibration.",
        ),
    ] = None,
    model: ModelOption = None,
    patient_pattern: PatientPatternOption = None,
    metadata_path: MetadataOption = None,
    dates: DatesOption = None,
    modalities: ModalityOption = None,
    accession_numbers: AccessionOption = None,
    ca_file: CaFileOption = None,
    allow_burned_in: BurnedInOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Write each study's lesions as tables and a page. Without PATH, report the workspace."""
    sources = parse_sources(arguments, dates, modalities, accession_numbers, ca_file)
    with show_progress() as progress:
        result = annotator.write_report(
            output_directory,
            sources or None,
            workspace=workspace_directory,
            model=model,
            subjects=subjects_path,
            catheter_french=catheter_french,
            patient_pattern=patient_pattern,
            metadata=metadata_path,
            allow_burned_in=allow_burned_in,
            progress=progress,
        )
    print(result, flush=True)
    print_stderr(*result.notes)
    exit_on_errors(result.errors)
