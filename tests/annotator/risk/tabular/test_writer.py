import csv

import openpyxl

from annotator.risk.tabular.writer import write_rows

ROWS = [["=id", "value", "weight"], ["=1+1", "-2.5", -0.4], ["@x", "007", 1.0]]


def test_write_rows_escapes_formulas_in_csv(tmp_path):
    write_rows(ROWS, tmp_path / "out.csv")
    assert list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())) == [
        ["'=id", "value", "weight"],
        ["'=1+1", "-2.5", "-0.4"],
        ["'@x", "007", "1.0"],
    ]


def test_write_rows_keeps_text_cells_in_a_workbook(tmp_path):
    write_rows(ROWS, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(map(list, sheet.values)) == ROWS
    assert [cell.data_type for cell in sheet[2]] == ["s", "s", "n"]
