"""The `add` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import exit_on_errors, show_progress
from annotator.cli.options import (
    BurnedInOption,
    DryRunOption,
    EmptyIsNegativeOption,
    MetadataOption,
    PatientPatternOption,
    SplitOption,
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
from learners.tasks import Task


def add_files(
    arguments: SourcesArgument = None,
    dry_run: DryRunOption = False,
    patient_pattern: PatientPatternOption = None,
    metadata_path: MetadataOption = None,
    split: SplitOption = None,
    image_directory: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", description="The images that --masks labels."),
    ] = None,
    mask_directory: Annotated[
        Path | None,
        typer.Option(
            "--masks", metavar="DIR", description="Masks with the names of their --images."
        ),
    ] = None,
    task: Annotated[
        Task | None, typer.Option(case_sensitive=False, description="The task that --masks labels.")
    ] = None,
    reader: Annotated[
        str | None,
        typer.Option(metavar="NAME", description="The reader who made these labels."),
    ] = None,
    empty_is_negative: EmptyIsNegativeOption = False,
    keep_names: Annotated[
        bool,
        typer.Option("--keep-names", description="Store file names that may identify someone."),
    ] = False,
    allow_burned_in: BurnedInOption = False,
    dates: DatesOption = None,
    modalities: ModalityOption = None,
    accession_numbers: AccessionOption = None,
    ca_file: CaFileOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Add files, labelled data sets or studies from a PACS.

    Files may be images, video, DICOM, NIfTI or ZIP archives.
    """
    sources = parse_sources(arguments, dates, modalities, accession_numbers, ca_file)
    with show_progress() as progress:
        result = annotator.Workspace(workspace_directory).add(
            sources,
            patient_pattern=patient_pattern,
            metadata=metadata_path,
            split=split,
            images=image_directory,
            masks=mask_directory,
            task=task,
            reader=reader,
            empty_is_negative=empty_is_negative,
            keep_names=keep_names,
            allow_burned_in=allow_burned_in,
            dry_run=dry_run,
            progress=progress,
        )
    print(result, flush=True)
    print(*result.notes, sep="\n", file=sys.stdout if dry_run else sys.stderr, flush=True)
    exit_on_errors(result.errors)
