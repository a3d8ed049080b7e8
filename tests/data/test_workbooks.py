import openpyxl
import pytest

from dubito.data.tables.sheets import read_table


def sheet_of(*rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


@pytest.fixture
def read(tmp_path):
    def read(sheet):
        sheet.parent.save(tmp_path / "t.xlsx")
        return [row.cells for row in read_table(tmp_path / "t.xlsx").sheets[0]]

    return read


def test_a_merged_cell_holds_for_each_of_its_rows(read):
    sheet = sheet_of(["Title"], ["a", "p"], ["b"], [], ["c"], ["d"])
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("B2:B5")
    assert read(sheet) == [["Title", ""], ["a", "p"], ["b", "p"], ["c", "p"], ["d", ""]]


def test_numbers_are_shown_through_their_formats(read):
    shown = {
        '"P"000': "P042",
        "\\P\\-0": "P-42",
        "000-00": "000-42",
        "0\\-0": "4-2",
        '"ID "General': "ID 42",
        '[Blue]#"+"_);(0)': "42+",
        "@": "42",
        "#,##0.00": "42",
    }
    sheet = sheet_of([42] * len(shown))
    for cell, number_format in zip(sheet[1], shown, strict=True):
        cell.number_format = number_format
    assert read(sheet) == [list(shown.values())]


def test_a_failed_formula_is_blank(read, tmp_path):
    cells = ["#N/A", "#REF!", "#DIV/0!", "#NV", "#¡VALOR!", "#7", "N/A"]
    expected = [[""] * 5 + cells[5:]]
    assert read(sheet_of(cells)) == expected
    (tmp_path / "t.csv").write_text(",".join(cells), encoding="utf-8")
    assert [row.cells for row in read_table(tmp_path / "t.csv").sheets[0]] == expected


def test_stray_cells_add_no_empty_columns(read):
    sheet = sheet_of(["image", "label"], ["a", "b"])
    sheet["XFD1"].number_format = "0"
    sheet["ZZ2"] = "note"
    assert read(sheet) == [["image", "label", ""], ["a", "b", "note"]]
