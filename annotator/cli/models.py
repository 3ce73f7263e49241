"""The `models` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

import annotator
from annotator.cli.console import (
    TIME_FORMAT,
    exit_on_errors,
    print_metrics,
    print_stderr,
    print_table,
    show_progress,
)
from annotator.cli.evaluate import ModelTaskOption, ScoredSplitOption
from annotator.cli.options import (
    EmptyIsNegativeOption,
    JsonOption,
    TaskOption,
    WorkspaceOption,
    open_existing_workspace,
    open_workspace,
)
from annotator.cli.snapshot import SnapshotOption
from learners.errors import UserError
from learners.tasks import Task

app = typer.Typer(
    description="List, compare, promote, roll back, export and add models.", no_args_is_help=True
)


@app.command("list")
def print_models(workspace_directory: WorkspaceOption = None) -> None:
    """Show every model, and which are served."""
    from annotator.store.queries.models import get_served_model, list_models
    from annotator.store.queries.reports import get_promotion_reasons

    with open_existing_workspace(workspace_directory).sessions() as session:
        promotion_reasons = get_promotion_reasons(session)
        rows = [
            (
                model.name,
                "yes" if model is get_served_model(session, model.task) else "",
                model.learner,
                model.parent,
                model.created_at.strftime(TIME_FORMAT),
                promotion_reasons.get(model.name),
            )
            for model in list_models(session)
        ]
    print_table(("Model", "Served", "Learner", "Parent", "Created (UTC)", "Gate decision"), rows)


@app.command("promote")
def promote_model(name: str, workspace_directory: WorkspaceOption = None) -> None:
    """Serve a model, regardless of the promotion gate."""
    from annotator.store.queries.models import deploy_model, get_model

    with open_existing_workspace(workspace_directory).sessions.begin() as session:
        deploy_model(session, get_model(session, name), "promoted by hand")
    print(f"{name} is now served")


@app.command("rollback")
def roll_back_model(
    task: TaskOption = Task.STENOSIS, workspace_directory: WorkspaceOption = None
) -> None:
    """Serve the model that was served before."""
    from annotator.store.queries.models import roll_back_deployment

    with open_existing_workspace(workspace_directory).sessions.begin() as session:
        model = roll_back_deployment(session, task)
    print(f"{model.name} is now served")


@app.command("add")
def import_model(
    model: Annotated[
        str,
        typer.Argument(
            metavar="DIR|starter", description="An exported directory, or the shipped model."
        ),
    ],
    task: ModelTaskOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Copy a model into the workspace. It is not served until you promote it."""
    from annotator.exporting.models import add_model
    from annotator.prediction.model_lookup import find_model_directory

    if model != "starter" and not Path(model).is_dir():
        raise UserError(f"{model}: no such directory; `models export --out DIR` writes one")
    task = annotator.Workspace(workspace_directory).infer_task(task, model)
    model_directory = find_model_directory(model, task, workspace_directory)
    name = add_model(open_workspace(workspace_directory), model_directory, task)
    print(f"Added {name}", flush=True)
    print_stderr(
        f"`annotator models compare {name}` scores it, and `models promote {name}` serves it."
    )


@app.command("export")
def write_model(
    output_path: Annotated[
        Path, typer.Option("--out", metavar="DIR|FILE.onnx", description="The output path.")
    ],
    name: Annotated[str | None, typer.Argument(description="By default, the served model.")] = None,
    task: ModelTaskOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Write a model as a directory or an ONNX file, with its pre- and post-processing settings."""
    from annotator.evaluation.lineage import read_lineage
    from annotator.exporting.models import export_model
    from annotator.prediction.model_lookup import find_model_directory

    workspace = annotator.Workspace(workspace_directory)
    task = workspace.infer_task(task, name)
    model_directory = find_model_directory(name, task, workspace_directory)
    if workspace.exists():
        # Stores the lineage of a model from version 0.3.0, so that the copy has it too.
        read_lineage(workspace.context, model_directory)
    print(f"Wrote {export_model(model_directory, output_path)}")


@app.command("compare")
def compare_models(
    model: Annotated[str, typer.Argument(metavar="NAME|DIR")],
    baseline: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME|DIR]", description="By default the served model, or the one before it."
        ),
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(
            "--on", metavar="DATASET", description="By default, the workspace's validation frames."
        ),
    ] = None,
    task: ModelTaskOption = None,
    snapshot: SnapshotOption = None,
    split: ScoredSplitOption = None,
    empty_is_negative: EmptyIsNegativeOption = False,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Score two models on the same frames, with a paired interval for the difference."""
    with show_progress() as progress:
        result = annotator.Workspace(workspace_directory).compare_models(
            model,
            baseline,
            dataset=dataset,
            task=task,
            snapshot=snapshot,
            split=split,
            empty_is_negative=empty_is_negative,
            progress=progress,
        )
    print_stderr(*result.notes)
    if as_json:
        report = {
            "model": result.metrics,
            "against": result.baseline_metrics,
            "model_name": result.model_name,
            "against_name": result.baseline_name,
            **result.gains,
        }
        print(json.dumps(report), flush=True)
    else:
        rows = [
            (name.replace("_", " "), value, result.baseline_metrics[name])
            for name, value in result.metrics.items()
        ]
        print_table(("", model, baseline or result.baseline_name), rows)
        print()
        print_metrics(result.gains)
    exit_on_errors(result.errors)
