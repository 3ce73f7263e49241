"""The `evaluate` command, and the options that `models` shares with it."""

import json
from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import exit_on_errors, print_metrics, print_stderr, show_progress
from annotator.cli.options import (
    EmptyIsNegativeOption,
    JsonOption,
    MetadataOption,
    ModelOption,
    PatientPatternOption,
    WorkspaceOption,
)
from annotator.cli.snapshot import SnapshotOption
from learners.tasks import Task

ModelTaskOption = Annotated[
    Task | None,
    typer.Option(case_sensitive=False, description="By default the model's, or else stenosis."),
]
ScoredSplitOption = Annotated[
    str | None,
    typer.Option(
        metavar="val|test", description="The workspace's frames to score; val by default."
    ),
]


def evaluate_model(
    dataset: Annotated[
        Path | None,
        typer.Argument(
            description="A labelled data set in a supported format; by default the workspace."
        ),
    ] = None,
    task: ModelTaskOption = None,
    model: ModelOption = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", description="Score COCO predictions instead of a model."),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(description="The threshold of --predictions; none by default.")
    ] = None,
    snapshot: SnapshotOption = None,
    split: ScoredSplitOption = None,
    report_directory: Annotated[
        Path | None,
        typer.Option("--report", metavar="DIR", description="Write an HTML page and CSV files."),
    ] = None,
    worst_directory: Annotated[
        Path | None,
        typer.Option("--worst", metavar="DIR", description="Write overlays of the worst frames."),
    ] = None,
    empty_is_negative: EmptyIsNegativeOption = False,
    metadata_path: MetadataOption = None,
    patient_pattern: PatientPatternOption = None,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Score a model or a prediction file on labelled frames."""
    with show_progress() as progress:
        result = annotator.Workspace(workspace_directory).evaluate(
            dataset,
            model=model,
            task=task,
            snapshot=snapshot,
            split=split,
            predictions=predictions,
            min_score=min_score,
            empty_is_negative=empty_is_negative,
            metadata=metadata_path,
            patient_pattern=patient_pattern,
            report_directory=report_directory,
            worst_directory=worst_directory,
            progress=progress,
        )
    print_stderr(*result.notes)
    metrics = {"model": result.model_name, **result.metrics}
    if as_json:
        counts = {"excluded_frames": result.excluded_count, "trained_frames": result.trained_count}
        print(json.dumps(metrics | counts), flush=True)
    else:
        print_metrics(metrics)
    if report_directory:
        print_stderr(f"The report is {report_directory / 'report.html'}")
    exit_on_errors(result.errors)
