"""Building a cohort from a clinical table: the target, usable columns and patient groups."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from annotator.risk.tabular.encoding import (
    ColumnEncoding,
    choose_encoding,
    encode_table,
    list_feature_columns,
)
from annotator.risk.tabular.identifiers import (
    build_duplicate_keys,
    build_patient_keys,
    choose_patient_column,
    group_linked_rows,
    is_date,
    is_id,
)
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable
from annotator.risk.tabular.target import RiskTarget, parse_target
from learners.errors import UserError
from learners.risk.cohort import (
    IntpArray,
    PatientFeatures,
    RiskCohort,
    VesselProfile,
    check_cohort_size,
)
from learners.risk.leaks import LeakRule, find_leaks

ProfileLoader = Callable[[ClinicalColumn], Sequence[Sequence[VesselProfile]]]
"""Returns each row's vessel profiles, given the column of patient ids."""


@dataclass(frozen=True)
class CohortOptions:
    """The user's choice of columns. `columns=None` means all; `keep` overrides exclusions."""

    target: str
    disease_values: Sequence[str] = ()
    id_column: str | None = None
    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class RiskDataset:
    """A cohort, and how it was derived from the table.

    Attributes:
        excluded_columns: The reason for each column that is not used.
        suspected_leaks: Columns that are used, but come close to leaking the target.
        out_of_range_counts: By column, how many missing-value codes were read as missing.
    """

    target: RiskTarget
    cohort: RiskCohort
    encodings: Sequence[ColumnEncoding]
    id_column: str | None
    excluded_columns: Mapping[str, str]
    suspected_leaks: Sequence[LeakRule]
    out_of_range_counts: Mapping[str, int]


def build_risk_dataset(
    table: ClinicalTable, options: CohortOptions, load_profiles: ProfileLoader | None = None
) -> RiskDataset:
    """Encode `table` for training, excluding ids, dates, free text, constants and leaks."""
    target = parse_target(table.get_column(options.target), options.disease_values)
    non_target_columns = [column for column in table.columns if column.name != target.name]
    ids = find_id_column(
        ClinicalTable(table.name, table.row_numbers, non_target_columns), options.id_column
    )
    keep = {column.name for column in table.get_columns(options.keep)}
    encodings, excluded_columns = _choose_encodings(
        _select_requested_columns(table, options, target), ids, keep
    )
    vessels = build_patient_features(table, (), ids, load_profiles)
    # Having frames in the workspace may itself leak the target, so rows without are dropped.
    rows = np.flatnonzero(
        target.is_known & vessels.has_vessels if load_profiles else target.is_known
    )
    diseased = target.diseased[rows]
    groups = _assign_patient_groups(table, encodings, ids, target)[rows]
    check_cohort_size(diseased, groups)

    rules = find_leaks(
        encode_table(table, encodings)[rows], list_feature_columns(encodings), diseased
    )
    for rule in (rule for rule in rules if rule.is_leak):
        excluded_columns |= {
            name: _describe_leak(rule, target) for name in rule.columns if name not in keep
        }
    encodings = [encoding for encoding in encodings if encoding.column not in excluded_columns]
    if not (encodings or load_profiles):
        reasons = "; ".join(f"{name}: {reason}" for name, reason in excluded_columns.items())
        raise UserError(f"no column is left to predict from ({reasons or 'there are none'})")
    patients = replace(vessels, table=encode_table(table, encodings))
    return RiskDataset(
        target,
        RiskCohort(patients[rows], diseased, groups),
        encodings,
        ids.name if ids else None,
        excluded_columns,
        suspected_leaks=[rule for rule in rules if not rule.is_leak],
        out_of_range_counts=_count_out_of_range(table, encodings),
    )


def find_id_column(table: ClinicalTable, name: str | None) -> ClinicalColumn | None:
    """Return the column `name` or, without a name, the likeliest column of patient ids."""
    return (
        table.get_column(name)
        if name
        else choose_patient_column(list(filter(is_id, table.columns)))
    )


def build_patient_features(
    table: ClinicalTable,
    encodings: Sequence[ColumnEncoding],
    ids: ClinicalColumn | None,
    load_profiles: ProfileLoader | None,
) -> PatientFeatures:
    """Encode `table`, and add each row's vessel profiles if `load_profiles` is given."""
    if load_profiles is None:
        return PatientFeatures.from_profiles(encode_table(table, encodings))
    if ids is None:
        raise UserError("profiles need --id COLUMN, to find each row's patient in the workspace")
    return PatientFeatures.from_profiles(encode_table(table, encodings), load_profiles(ids))


def _select_requested_columns(
    table: ClinicalTable, question: CohortOptions, target: RiskTarget
) -> list[ClinicalColumn]:
    dropped_names = {target.name, *(column.name for column in table.get_columns(question.drop))}
    candidates = table.columns if question.columns is None else table.get_columns(question.columns)
    requested_names = {column.name for column in candidates} - dropped_names
    return [column for column in table.columns if column.name in requested_names]


def _choose_encodings(
    columns: Sequence[ClinicalColumn], ids: ClinicalColumn | None, keep: set[str]
) -> tuple[list[ColumnEncoding], dict[str, str]]:
    encodings, excluded_columns = [], {}
    for column in columns:
        if column.name not in keep and is_date(column):
            excluded_columns[column.name] = "dates"
        elif column.name not in keep and (column is ids or is_id(column)):
            excluded_columns[column.name] = "an id"
        elif len(set(column.levels)) == 1:
            excluded_columns[column.name] = "the same in every row"
        elif encoding := choose_encoding(column):
            encodings.append(encoding)
        else:
            excluded_columns[column.name] = "free text"
    return encodings, excluded_columns


def _assign_patient_groups(
    table: ClinicalTable,
    encodings: Sequence[ColumnEncoding],
    ids: ClinicalColumn | None,
    target: RiskTarget,
) -> IntpArray:
    """Group rows with one id, or equal in the used columns or in all non-id columns."""
    used_columns = [table.get_column(encoding.column) for encoding in encodings]
    non_id_columns = [
        column
        for column in table.columns
        if not (column is ids or column.name == target.name or is_id(column))
    ]
    keys: list[Sequence[Hashable]] = [
        build_duplicate_keys(columns, len(table.row_numbers))
        for columns in (used_columns, non_id_columns)
    ]
    return group_linked_rows([*keys, build_patient_keys(ids)] if ids else keys)


def _count_out_of_range(
    table: ClinicalTable, encodings: Sequence[ColumnEncoding]
) -> dict[str, int]:
    return {
        encoding.column: len(rows)
        for encoding in encodings
        if encoding.is_numeric
        and (rows := encoding.find_unknown_rows(table.get_column(encoding.column)))
    }


def _describe_leak(rule: LeakRule, target: RiskTarget) -> str:
    subject = " + ".join(rule.columns) + " together give" if len(rule.columns) > 1 else "it gives"
    return f"{subject} {target.name} away ({rule.accuracy:.1%} right)"
