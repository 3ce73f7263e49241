"""The `risk` commands: a patient's probability of disease, from a clinical table."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import annotator
from annotator.cli.console import print_stderr, show_progress
from annotator.cli.options import (
    JsonOption,
    WorkspaceOption,
    open_existing_workspace,
    open_workspace,
)
from learners.inference.device import set_device
from learners.plurals import format_count

if TYPE_CHECKING:
    from annotator.risk.cohort import ProfileLoader
    from annotator.risk.model_file import StoredRiskModel
    from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable
    from learners.protocol import ProgressCallback
    from learners.risk.cohort import PatientFeatures

MODEL_DIRECTORY_NAME = "risk"
MODEL_DIRECTORY_HELP = "The model's directory. Default: risk/ in the workspace."

app = typer.Typer(
    description="Predict disease per patient from a clinical table.", no_args_is_help=True
)

TableArgument = Annotated[
    Path, typer.Argument(description="A CSV or Excel file, with one patient per row.")
]
SheetOption = Annotated[
    str | None, typer.Option(description="The sheet, if a workbook has several.")
]
IdOption = Annotated[
    str | None, typer.Option("--id", description="The column of patient ids. Default: detected.")
]
RiskModelOption = Annotated[Path | None, typer.Option("--model", description=MODEL_DIRECTORY_HELP)]
Names = list[str] | None


@app.command("train")
def train_risk(
    table: TableArgument,
    target: Annotated[str, typer.Option(description="The column that holds the diagnosis.")],
    disease: Annotated[
        Names, typer.Option(description="The --target values that mean disease: A,B.")
    ] = None,
    id_column_name: IdOption = None,
    columns: Annotated[Names, typer.Option(description="Use only these columns: A,B.")] = None,
    drop: Annotated[Names, typer.Option(description="Exclude these columns.")] = None,
    keep: Annotated[
        Names, typer.Option(description="Use these columns even if detected as ids or leaks.")
    ] = None,
    uses_profiles: Annotated[
        bool,
        typer.Option("--profiles", description="Also use diameter profiles from the workspace."),
    ] = False,
    repeat_count: Annotated[
        int | None,
        typer.Option(
            "--repeats", ge=1, le=100, description="Cross-validation repeats. Default: up to 5."
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(ge=0, le=2**24, description="The random seed of the folds and the weights."),
    ] = 0,
    sheet: SheetOption = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", description=MODEL_DIRECTORY_HELP)
    ] = None,
    as_json: JsonOption = False,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Cross-validate five models, keep the best or a blend, and calibrate it."""
    # Hundreds of tiny networks are fitted: a GPU's start-up would take longer than each of them.
    set_device("cpu")
    from annotator.risk.cohort import CohortOptions, build_risk_dataset
    from annotator.risk.tabular.reader import read_table

    options = CohortOptions(target, disease or (), id_column_name, columns, drop or (), keep or ())
    with show_progress() as progress:
        load_profiles = (
            _create_profile_loader(workspace_directory, progress) if uses_profiles else None
        )
        dataset = build_risk_dataset(read_table(table, sheet), options, load_profiles)
        # Imported late, so that an invalid table is rejected before torch loads.
        from annotator.risk.training import train_risk_model

        if output_directory is None:
            output_directory = open_workspace(workspace_directory).directory / MODEL_DIRECTORY_NAME
        report = train_risk_model(dataset, output_directory, repeat_count, seed, progress)
    typer.echo(report.model_dump_json(indent=2) if as_json else report.format_text())
    print_stderr(f"The model, report and plots are in {output_directory}")


@app.command("predict")
def predict_risk(
    table: TableArgument,
    output_path: Annotated[
        Path, typer.Option("--out", description="The file to write: .csv, .xlsx or .json.")
    ],
    id_column_name: IdOption = None,
    sheet: SheetOption = None,
    model_directory: RiskModelOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Write each patient's probability, and the most influential features."""
    from annotator.risk.cohort import find_id_column
    from annotator.risk.prediction import build_prediction_rows
    from annotator.risk.tabular.reader import read_table
    from annotator.risk.tabular.writer import check_output_path, write_rows

    check_output_path(output_path, table)
    model = _load_model(model_directory, workspace_directory)
    clinical_table = read_table(table, sheet)
    # Too few rows may not show that a column holds ids, so the training table's is tried first.
    if not id_column_name and model.id_column and clinical_table.find_column(model.id_column):
        id_column_name = model.id_column
    id_column = find_id_column(clinical_table, id_column_name or None)
    features = _build_features(model, clinical_table, id_column, workspace_directory)
    write_rows(build_prediction_rows(model, clinical_table, id_column, features), output_path)
    typer.echo(f"Wrote {format_count(len(clinical_table.row_numbers), 'row')} to {output_path}")


@app.command("prioritise")
def prioritise_patients(
    table: TableArgument,
    id_column_name: Annotated[str, typer.Option("--id", description="The column of patient ids.")],
    # A released flag, which is accepted and ignored.
    columns: Annotated[Names, typer.Option(hidden=True)] = None,
    sheet: SheetOption = None,
    model_directory: RiskModelOption = None,
    workspace_directory: WorkspaceOption = None,
) -> None:
    """Move the frames of patients with a high predicted risk up the queue."""
    from annotator.risk.patients import match_patients, store_risks
    from annotator.risk.prediction import predict_risks
    from annotator.risk.tabular.reader import read_table

    model = _load_model(model_directory, workspace_directory)
    clinical_table = read_table(table, sheet)
    id_column = clinical_table.get_column(id_column_name)
    workspace = open_existing_workspace(workspace_directory)
    patient_ids = match_patients(workspace, id_column)
    features = _build_features(model, clinical_table, id_column, workspace_directory)
    count = store_risks(workspace, patient_ids, predict_risks(model, features))
    unmatched = format_count(patient_ids.count(None), "row matches", "rows match")
    typer.echo(f"Set the risk of {format_count(count, 'patient')}; {unmatched} no patient.")


def _load_model(model_directory: Path | None, workspace_directory: Path | None) -> StoredRiskModel:
    from annotator.risk.model_file import load_risk_model

    if model_directory is None:
        model_directory = annotator.Workspace(workspace_directory).directory / MODEL_DIRECTORY_NAME
    return load_risk_model(model_directory)


def _build_features(
    model: StoredRiskModel,
    table: ClinicalTable,
    id_column: ClinicalColumn | None,
    workspace_directory: Path | None,
) -> PatientFeatures:
    """Return the model's input for `table`, and print the warnings about it."""
    from annotator.risk.prediction import build_model_input, generate_warnings

    with show_progress() as progress:
        load_profiles = (
            _create_profile_loader(workspace_directory, progress) if model.uses_profiles else None
        )
        features = build_model_input(model, table, id_column, load_profiles)
    print_stderr(*generate_warnings(model, table, features))
    return features


def _create_profile_loader(
    workspace_directory: Path | None, progress: ProgressCallback
) -> ProfileLoader:
    from annotator.risk.patients import load_workspace_profiles

    return partial(load_workspace_profiles, open_existing_workspace(workspace_directory), progress)
