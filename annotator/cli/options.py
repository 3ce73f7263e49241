"""Options and arguments that several commands share, and opening the workspace that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import annotator
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.workspace import WorkspaceContext

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        description="The workspace; by default $ANNOTATOR_WORKSPACE, else ./workspace.",
    ),
]
TaskOption = Annotated[Task, typer.Option(case_sensitive=False, description="The annotation task.")]
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|DIR",
        description="By default the workspace's served model; with no workspace, the starter.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", description="Print JSON.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", description="Show the result without changing anything.")
]
BurnedInOption = Annotated[
    bool,
    typer.Option(
        "--allow-burned-in",
        description="Accept files whose header declares burned-in text when none is detected.",
    ),
]
EmptyIsNegativeOption = Annotated[
    bool,
    typer.Option("--empty-is-negative", description="Treat frames without regions as negatives."),
]
PathsArgument = Annotated[list[Path], typer.Argument(description="Files or directories.")]
DatasetArgument = Annotated[
    Path, typer.Argument(description="A labelled data set in a supported format.")
]

# Patients and splits, for `add` and `resplit`.
PatientPatternOption = Annotated[
    str | None,
    typer.Option(
        metavar="REGEX",
        description="Searched in each file's path. The patient is the group named patient, "
        "else the groups, else the match. A group named study is the study.",
    ),
]
MetadataOption = Annotated[
    Path | None,
    typer.Option(
        "--metadata",
        metavar="FILE.csv",
        description="A table with the column file, and any of patient, study, site, view "
        "and split.",
    ),
]
SplitOption = Annotated[
    str | None, typer.Option(metavar="train|val|test", description="The split of these frames.")
]

# Frame selection, for `remove` and `resplit`.
SourcePathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(description="Original files or directories, to select their frames."),
]
ImportOption = Annotated[
    list[int] | None,
    typer.Option("--import", metavar="N", description="An import that `status` lists."),
]
PatientOption = Annotated[
    list[str] | None,
    typer.Option(
        "--patient",
        metavar="ID",
        description="A patient's original id, or their pseudonym in an export.",
    ),
]
FrameOption = Annotated[
    list[str] | None,
    typer.Option("--frame", metavar="NAME", description="A frame's name or original file name."),
]


def open_workspace(directory: Path | None, **setting_overrides: object) -> WorkspaceContext:
    """Open the workspace that `--workspace` names, creating it if necessary."""
    from annotator.workspace import WorkspaceContext, resolve_workspace_directory

    return WorkspaceContext(resolve_workspace_directory(directory), **setting_overrides)


def open_existing_workspace(directory: Path | None) -> WorkspaceContext:
    """Open the workspace that `--workspace` names, or raise `UserError` if there is none."""
    return annotator.Workspace(directory).context
