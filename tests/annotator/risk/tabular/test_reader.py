import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotator.risk.tabular import reader
from annotator.risk.tabular.cells import parse_number
from annotator.risk.tabular.reader import read_table
from learners.errors import UserError

CLEAN_CSV = "Age,BMI,Smoker\n61,27.5,yes\n,1031.25,no\n"
EXPECTED = {"Age": [61, None], "BMI": [27.5, 1031.25], "Smoker": [1, 0]}


def write_and_read(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / name)


def get_values(table):
    return {column.name: column.values for column in table.columns}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        "sep=;\nAge;BMI;Smoker\n61;27,5;Y\n?;1.031,25;N\n",
        "Age\tBMI\tSmoker\n61\t27,5\tTRUE\nn/a\t1 031,25\tFALSE\n",
        'Age, BMI, Smoker\n61, 27.5, Yes \nNA, "1,031.25", NO\n',
        "Clinic, 2024\n\n,,\nAge,BMI,Smoker,\n61,27.5,1,\n,,\n-,1031.25,no,\n\nSource: ward 3\n",
        "Age,BMI,Smoker\n61 years,27.5,yes\nAge,BMI,Smoker\n,1031.25,no\nTotal,1058.75,1\n",
        "Age,BMI,Smoker\n(years),kg/m2,\n61,27.5,yes\n,1031.25,no\n",
        "Age,BMI,Smoker\n61,27.5,+\n#N/A,1031.25,-\n",
    ],
)
def test_read_table_is_independent_of_the_csv_dialect(tmp_path, content):
    assert get_values(write_and_read(tmp_path, content)) == EXPECTED


def test_read_table_infers_the_thousands_separator_from_other_columns(tmp_path):
    assert get_values(write_and_read(tmp_path, "WBC;K\n5.700;4,2\n"))["WBC"] == [5700]
    assert get_values(write_and_read(tmp_path, "WBC;K\n5.700;4.2\n"))["WBC"] == [5.7]


def test_read_table_does_not_mistake_data_for_a_unit_row(tmp_path):
    for first in ("61 y,70 kg", "?,n/a", "yes,no"):
        assert write_and_read(tmp_path, f"A,B\n{first}\n1,0\n").row_numbers == [2, 3]


def test_column_with_mixed_units_is_not_numeric(tmp_path):
    assert np.isnan(
        write_and_read(tmp_path, "W,A\n72 kg,1\n160 lb,2\n").get_column("W").numbers
    ).all()


@given(st.floats(-1e9, 1e9))
def test_parse_number_accepts_both_decimal_marks(number):
    written = f"{number:,.3f}"
    assert parse_number(written, ".") == float(f"{number:.3f}")
    assert parse_number(written.translate(str.maketrans(",.", ".,")), ",") == float(f"{number:.3f}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("Age,BMI\n", "no rows"),
        ("63,1,145\n67,1,160\n", "row 1: expected the column names"),
        ("Age,age\n1,2\n", "two columns named 'age'"),
        ("A,B,C,D\n1,2,3,4\n1,2,5,3,4\n", "row 3: 5 cells under a header of 4"),
        ("WBC;Age\n5,700;61\n", "row 2, column 'WBC': '5,700' could be 5700 or 5.7"),
        ('A,B\n1,"x\n2,y\n3,z\n', "row 2: a quotation mark is not closed"),
        ("Größe,B\n1,2\n".encode("cp1252"), "save it as CSV UTF-8"),
        (CLEAN_CSV.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_read_table_error_names_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        get_values(write_and_read(tmp_path, content))


def test_read_table_enforces_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 10)
    with pytest.raises(UserError, match="over the limit of 10 rows"):
        write_and_read(tmp_path, "A,B\n" + "1,2\n" * 100)


def test_read_table_selects_the_data_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Data")
    for row in (
        ["Title"],
        [],
        [None, *EXPECTED],
        [None, 61, 27.5, True],
        [None, "?", 1031.25, "N"],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert (get_values(table), table.row_numbers) == (EXPECTED, [4, 5])

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="choose one with --sheet"):
        read_table(tmp_path / "t.xlsx")
    assert get_values(read_table(tmp_path / "t.xlsx", "data")) == EXPECTED
    with pytest.raises(UserError, match="damaged"):
        write_and_read(tmp_path, (tmp_path / "t.xlsx").read_bytes()[:900], "cut.xlsx")


def test_get_column_suggests_similar_names(tmp_path):
    table = write_and_read(tmp_path, CLEAN_CSV)
    assert table.get_column("smoker").name == "Smoker"
    with pytest.raises(UserError, match="the nearest are 'Smoker'"):
        table.get_column("smokes")
