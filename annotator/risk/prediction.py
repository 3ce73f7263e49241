"""Risk predictions for a table: probabilities, explanations and warnings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from annotator.risk.cohort import ProfileLoader, build_patient_features
from annotator.risk.model_file import StoredRiskModel
from annotator.risk.tabular.cells import format_cell
from annotator.risk.tabular.encoding import list_feature_columns
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable
from annotator.risk.tabular.writer import OutputRows, OutputValue
from learners.errors import UserError
from learners.plurals import format_count
from learners.risk.cohort import PatientFeatures
from learners.shapes import BoolArray, Float64Array

EXPLANATION_COUNT = 3
PROFILES_FEATURE_NAME = "vessel profiles"


def build_model_input(
    stored: StoredRiskModel,
    table: ClinicalTable,
    ids: ClinicalColumn | None,
    load_profiles: ProfileLoader | None,
) -> PatientFeatures:
    """Encode the model's columns of `table`, matched by name. Others are not parsed."""
    if missing_names := [name for name in stored.columns if table.find_column(name) is None]:
        raise UserError(
            f"{table.name} lacks columns that the model needs: {', '.join(missing_names)}"
        )
    model_table = replace(table, columns=[table.get_column(name) for name in stored.columns])
    return build_patient_features(model_table, stored.encodings, ids, load_profiles)


def predict_risks(stored: StoredRiskModel, patients: PatientFeatures) -> Float64Array:
    """Return each row's probability, or NaN if it lacks all values or the required vessels."""
    is_known = patients.has_vessels if stored.uses_profiles else _has_any_value(stored, patients)
    return np.where(is_known, stored.model.predict_probability(patients), np.nan)


def _has_any_value(stored: StoredRiskModel, patients: PatientFeatures) -> BoolArray:
    missing_flag_indices = np.cumsum(
        [0, *(encoding.feature_count for encoding in stored.encodings)]
    )[:-1]
    return np.asarray((patients.table[:, missing_flag_indices] == 0).any(axis=1))


def generate_warnings(
    stored: StoredRiskModel, table: ClinicalTable, patients: PatientFeatures
) -> Iterator[str]:
    """Yield a message for the rows without a prediction and the values read as missing."""
    if unscored_count := np.isnan(predict_risks(stored, patients)).sum():
        required = "vessels in the workspace" if stored.uses_profiles else "values"
        subject = format_count(int(unscored_count), "row has", "rows have")
        yield f"{subject} no {required}, and so no probability"
    used_encodings = [each for each in stored.encodings if each.column in stored.columns]
    for encoding in used_encodings:
        column = table.get_column(encoding.column)
        if rows := encoding.find_unknown_rows(column):
            cells = column.describe_cell(rows[0])
            if len(rows) > 1:
                cells += f" (and {len(rows) - 1} more)"
            if encoding.is_numeric:
                yield f"{cells} is far outside the training range; read as missing"
            else:
                yield f"{cells} was rare or absent in training; read as missing"


def build_prediction_rows(
    stored: StoredRiskModel,
    table: ClinicalTable,
    ids: ClinicalColumn | None,
    patients: PatientFeatures,
) -> OutputRows:
    """Return a header, then each row's probability and its most influential columns.

    A column's weight is in log odds, and a positive weight raises the risk.
    """
    log_odds = stored.model.predict_log_odds(patients)
    weights = {name: log_odds - ablated for name, ablated in _predict_ablations(stored, patients)}
    values = {name: table.get_column(name).cells for name in stored.columns}
    ranks = range(1, min(EXPLANATION_COUNT, len(weights)) + 1)
    header = ["row", *([ids.name] if ids else []), "probability"]
    header += [f"{part}_{rank}" for rank in ranks for part in ("feature", "value", "weight")]
    rows: list[Sequence[OutputValue]] = [header]
    for index, risk in enumerate(predict_risks(stored, patients).tolist()):
        row: list[OutputValue] = [
            table.row_numbers[index],
            *([format_cell(ids.cells[index])] if ids else []),
        ]
        if np.isnan(risk):
            rows.append(row + [None] * (len(header) - len(row)))
            continue
        row.append(round(risk, 4))
        ranked_names = sorted(weights, key=lambda name: -abs(weights[name][index]))
        for name in ranked_names[:EXPLANATION_COUNT]:
            value = format_cell(values[name][index]) if name in values else None
            row += [name, value, round(float(weights[name][index]), 2)]
        rows.append(row)
    return rows


def _predict_ablations(
    stored: StoredRiskModel, patients: PatientFeatures
) -> Iterator[tuple[str, Float64Array]]:
    """Yield the log odds with each column set to its mean, and with constant profiles."""
    names = np.array(list_feature_columns(stored.encodings))
    for name in stored.columns:
        table = np.where(names == name, np.nan, patients.table)
        yield name, stored.model.predict_log_odds(replace(patients, table=table))
    if stored.uses_profiles:
        yield (
            PROFILES_FEATURE_NAME,
            stored.model.predict_log_odds(replace(patients, vessels=patients.vessels * 0)),
        )
