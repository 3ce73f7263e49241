import numpy as np
import pytest

from annotator.risk.cohort import CohortOptions, build_risk_dataset
from annotator.risk.tabular.reader import ClinicalColumn, ClinicalTable, read_table
from annotator.risk.tabular.target import parse_target
from learners.errors import UserError

ROWS = 120


def build_column(name, values):
    return ClinicalColumn(
        name, [str(value) for value in values], range(2, len(values) + 2), frozenset(".")
    )


def build_table(**extra_columns):
    rng = np.random.default_rng(0)
    columns = {
        "age": rng.integers(30, 80, ROWS),
        "chol": rng.integers(150, 400, ROWS),
        "platelets": rng.integers(120, 450, ROWS) * 1000,
        "cp": rng.integers(1, 5, ROWS),
        "sick": np.arange(ROWS) // 3 % 2,
    } | extra_columns
    return ClinicalTable(
        "t.csv", range(2, ROWS + 2), [build_column(*pair) for pair in columns.items()]
    )


@pytest.mark.parametrize(
    ("name", "values", "disease"),
    [
        ("Cath", ["Cad", "Normal", "CAD."], ["Cad"]),
        ("num", [0, 1, 2, 3, 4, "?"], ["1", "2", "3", "4"]),
        ("abnormal", ["N", "Yes", "y"], ["Yes"]),
        ("y", ["0.00", "1.00"], ["1.00"]),
        ("y", [-1, 1], ["1"]),
        ("class", ["absent", "present"], ["present"]),
    ],
)
def test_parse_target_infers_conventional_disease_values(name, values, disease):
    assert parse_target(build_column(name, values)).disease_values == disease


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("class", [1, 2]),
        ("group", ["A", "B"]),
        ("healthy", ["yes", "no"]),
        ("no_cad", [0, 1]),
        ("Cath", ["Normal", "Cad", "Pending"]),
        ("num", [0, 1, 9]),
    ],
)
def test_parse_target_rejects_ambiguous_values(name, values):
    with pytest.raises(UserError, match="--disease"):
        parse_target(build_column(name, values))


def test_parse_target_uses_the_given_disease_values():
    bands = build_column("degree", ["<20%", "20-50%", "> 70%", ">70%", ""])
    target = parse_target(bands, [">70%,20-50%"])
    assert target.diseased.tolist() == [False, True, True, True, False]
    assert target.is_known.tolist() == [True] * 4 + [False]
    with pytest.raises(UserError, match="has no value '70'"):
        parse_target(bands, ["70"])


def test_parse_target_rejects_a_single_class():
    with pytest.raises(UserError, match="only one class, 'Cad'"):
        parse_target(build_column("Cath", ["Cad", "CAD", "?"]))


@pytest.mark.parametrize(
    ("name", "format_id"),
    [
        ("PatientID", lambda n: 7 * n),
        ("subject_no", lambda n: 7 * n),
        ("k", lambda n: n + 1),
        ("k", lambda n: f"HX-{7 * n}"),
        ("k", lambda n: 4_100_000 + 731 * n),
        ("who", lambda n: f"{'abcdefgh'[n % 8]}son {'abcde'[n // 8]}"),
    ],
)
def test_id_column_is_excluded_and_groups_patients(name, format_id):
    patient = np.arange(ROWS) // 3
    dataset = build_risk_dataset(
        build_table(**{name: list(map(format_id, patient))}), CohortOptions("sick")
    )
    assert dataset.excluded_columns == {name: "an id"}
    assert dataset.cohort.groups.tolist() == patient.tolist()


def test_patient_id_is_preferred_to_row_and_site_ids():
    rows = np.arange(ROWS)
    dataset = build_risk_dataset(
        build_table(id=rows, site_id=rows % 3, mrn=rows // 3), CohortOptions("sick")
    )
    assert (dataset.id_column, set(dataset.excluded_columns)) == ("mrn", {"id", "site_id", "mrn"})


def test_duplicate_rows_share_a_group_despite_ids_or_column_selection():
    copied = {column.name: list(column.cells[:60]) * 2 for column in build_table().columns}
    for columns in (None, ["cp"]):
        table = build_table(**copied, id=range(ROWS))
        groups = build_risk_dataset(table, CohortOptions("sick", columns=columns)).cohort.groups
        assert groups.tolist() == list(range(60)) * 2


def test_leaking_missingness_is_excluded_unless_kept():
    stent = [f"{row % 7}.5" if row // 3 % 2 else "" for row in range(ROWS)]
    assert list(
        build_risk_dataset(build_table(stent=stent), CohortOptions("sick")).excluded_columns
    ) == ["stent"]
    assert not build_risk_dataset(
        build_table(stent=stent), CohortOptions("sick", keep=["Stent"])
    ).excluded_columns


def test_serial_dates_are_neither_features_nor_ids():
    days = 45_000 + 7 * (np.arange(ROWS) // 4)
    table = build_table(CathDate=days, up_to_date=np.arange(ROWS) % 2)
    dataset = build_risk_dataset(table, CohortOptions("sick"))
    assert (dataset.excluded_columns, dataset.id_column) == ({"CathDate": "dates"}, None)


def test_profiles_suffice_and_rows_without_vessels_are_skipped():
    profiles = [[np.full(50, 9.0)]] * 100 + [[]] * (ROWS - 100)
    options = CohortOptions("sick", columns=[""])
    dataset = build_risk_dataset(build_table(id=range(ROWS)), options, lambda ids: profiles)
    assert dataset.cohort.patients.table.shape == (100, 0)
    assert dataset.cohort.patients.has_vessels.all()


def test_text_in_a_numeric_column_is_rejected_with_its_row():
    with pytest.raises(UserError, match="row 121, column 'age': 'old' is not a number"):
        build_risk_dataset(build_table(age=[*range(30, 47)] * 7 + ["old"]), CohortOptions("sick"))


@pytest.mark.parametrize("code", [999, 9999, 888, -9, -1, -99.9])
def test_missing_value_codes_in_training_are_encoded_as_blanks(code):
    ages = list(build_table().get_column("age").cells[10:])
    coded = build_risk_dataset(build_table(age=[code] * 10 + ages), CohortOptions("sick"))
    blank = build_risk_dataset(build_table(age=[""] * 10 + ages), CohortOptions("sick"))
    np.testing.assert_array_equal(coded.cohort.patients.table, blank.cohort.patients.table)
    assert (coded.out_of_range_counts, blank.out_of_range_counts) == ({"age": 10}, {})


@pytest.mark.parametrize(
    "values", [[-1, 0, 1], [1, 2, 9], [*range(30, 80, 5), 99], [*range(-3, 8)], [*range(8), 5000]]
)
def test_categories_and_plausible_measurements_are_not_missing_value_codes(values):
    table = build_table(marker=np.resize(values, ROWS))
    assert build_risk_dataset(table, CohortOptions("sick")).out_of_range_counts == {}


def test_cadica_vessel_count_is_a_suspected_leak(shared_data):
    options = CohortOptions("Maximum degree of the coronary artery involvement", [">70%"])
    dataset = build_risk_dataset(read_table(shared_data / "cadica" / "metadata.xlsx"), options)
    assert [rule.columns for rule in dataset.suspected_leaks] == [("Number of vessels affected",)]


@pytest.mark.parametrize(
    ("file", "leaks"),
    [("z_alizadeh_sani.xlsx", []), ("z_alizadeh_sani_extension.xlsx", ["LAD", "LCX", "RCA"])],
)
def test_z_alizadeh_sani_leaks_are_exactly_the_vessel_columns(shared_data, file, leaks):
    dataset = build_risk_dataset(read_table(shared_data / "clinical" / file), CohortOptions("Cath"))
    assert list(dataset.excluded_columns) == ["Exertional CP", *leaks]
    assert not dataset.suspected_leaks
    assert not dataset.out_of_range_counts
    assert (len(dataset.cohort), dataset.cohort.diseased.sum()) == (303, 216)
