"""Workbooks as people keep them."""

import gzip
import struct
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import pytest
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, to_excel
from readers.reading import expected_from, read, refused, write

from rvfldl_dask.storage._columns.category import category_keys
from rvfldl_dask.storage._readers import workbook

X = np.round(np.random.default_rng(0).normal(size=(12, 2)) + 4, 3)
y = ["ant", "bee", "fly"] * 4
HEADER = ["a", "b", "label"]
ROWS = [[*row, label] for row, label in zip(X.tolist(), y, strict=True)]

pytestmark = pytest.mark.usefixtures("small_pieces")


@pytest.fixture
def save(tmp_path):
    def save(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def test_titles_blank_rows_and_other_sheets_are_passed_over(save, tmp_path):
    rows = [["Insects,\nweighed"], [], HEADER, *ROWS[:6], [" "], HEADER, *ROWS[6:]]
    result = read(save(About=[["Weighed in May"]], May=rows, Codes=[["code", "word"], [1, "ant"]]))
    result.check(X, y)
    assert "sheet May, not About, Codes (--x-key" in result.notes
    refused(tmp_path / "a.xlsx", "no cells in July", x_key="July")
    refused(save(May=[*rows, [1, "torn", "ant"]]), "line 18: 'torn' in column 'b'")
    refused(save(May=[*rows, [1, 2, "Total"]]), "line 18: the last row says 'Total'")
    write(tmp_path / "a.csv", "a,b,label\n1,2,ant\n")
    read(tmp_path).check([[1, 2]], ["ant"])


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(save, state):
    path = save(
        lambda book: setattr(book["Old"], "sheet_state", state), Old=[HEADER, *ROWS * 2], New=[HEADER, *ROWS]
    )
    read(path).check(X, y)
    read(path, x_key="*").check(X, y)
    read(path, x_key="Old").check(np.tile(X, (2, 1)), y * 2)


def test_a_table_that_runs_over_several_sheets(save):
    turned = [row[::-1] for row in [HEADER, *ROWS[3:8]]]
    path = save(Part1=[HEADER, *ROWS[:3]], Part2=turned, Part3=ROWS[8:], About=[["by", "on"], ["me", 1]])
    refused(path, r"sheets Part1, Part2, Part3 have like columns.*--x-key '\*'")
    read(path, x_key="Part*").check(X, y)
    read(path, x_key="Part1").check(X[:3], y[:3])
    refused(path, "'Part1' and 'About' differ in their columns", x_key="*")
    path = save(A=[HEADER, *ROWS], B=[HEADER, *ROWS, [1, "torn", "ant"]])
    refused(path, "sheet 'B', line 14: 'torn'", x_key="*")


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_dates_that_lost_their_format(save, epoch):
    times = [datetime(2020, 1, 1) + timedelta(hours=30 * step) for step in range(12)]
    cells = [to_excel(time, epoch) if step % 3 else time for step, time in enumerate(times)]
    rows = [["sold", "label"], *zip(cells, y, strict=True)]
    result = read(save(lambda book: setattr(book, "epoch", epoch), Sales=rows))
    result.check([[(time - datetime(1970, 1, 1)).total_seconds()] for time in times], y)


def test_one_date_does_not_make_dates_of_small_numbers(save):
    for stray in (date(2024, 5, 1), date(1900, 3, 5)):
        refused(
            save(Sales=[HEADER, *ROWS, [1, stray, "ant"]]),
            f"line 14: '{stray}' in column 'b' is not a number",
        )


def test_no_decimal_mark_bears_on_real_numbers(save, tmp_path):
    bays = ["1,2", "3", "2,4,5"] * 4
    path = save(Stock=[[*HEADER, "bays"], *([*row, some] for row, some in zip(ROWS, bays, strict=True))])
    read(path).check(np.column_stack([X, category_keys(bays)]), y)
    german = read(write(tmp_path / "first.csv", "a;b;label\n1.730,5;2,25;ant\n3,5;1.000,75;bee\n"))
    path = save(Stock=[HEADER, *ROWS, ["n/a", 2, "ant"]])
    for options in ({"expected": expected_from(german)}, {"decimal": ","}):
        read(path, **options).check([*X, [np.nan, 2]], [*y, "ant"])


def test_cells_set_apart_from_the_table_are_no_column(save):
    rows = [HEADER, [*ROWS[0], None, "checked"], *ROWS[1:], *[[]] * 40, [None] * 6 + [3.5]]
    result = read(save(Data=rows))
    result.check(X, y)
    assert result.reading.feature_names == ("a", "b")
    assert not result.skipped
    assert "to the right of column 3" in result.notes


def test_a_blank_row_gets_a_prediction(save):
    path = save(Data=[["Insects"], [], HEADER, [], *ROWS[:5], [], HEADER, *ROWS[5:], [], [None] * 5 + ["x"]])
    (trained := read(path)).check(X, y)
    read(path, expected_from(trained, labels="ignored")).check(np.insert(X, [0, 5], np.nan, axis=0), None)


def test_a_far_cell_is_refused_before_it_is_loaded(save):
    for cell, place in [
        ("Z1048576", "row 1,048,576 and column 26"),
        ("XFD900000", "row 900,000 and column 16,384"),
    ]:
        path = save(
            lambda book, cell=cell: book["Notes"].__setitem__(cell, "x"), Data=[HEADER, *ROWS], Notes=[["x"]]
        )
        refused(path, f"sheet 'Notes', has values as far as {place}")
        read(path, x_key="Data").check(X, y)
    read(
        save(lambda book: setattr(book["Data"]["XFD900000"], "font", Font(bold=True)), Data=[HEADER, *ROWS])
    ).check(X, y)


def save_xlsb(path, **sheets):
    """Sheets of {(row, column): number}, with only the records that a reader needs. None is a blank cell."""

    def record(kind, data=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(data)]) + data

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    with zipfile.ZipFile(path, "w") as archive:
        book, links = record(131) + record(143), ""
        for number, (name, cells) in enumerate(sheets.items()):
            book += record(156, struct.pack("<II", 0, number + 1) + text(f"rId{number}") + text(name))
            links += f'<Relationship Id="rId{number}" Target="worksheets/sheet{number}.bin"/>'
            part = record(129) + record(148, bytes(16)) + record(145)
            for (row, column), value in cells.items():
                part += record(0, struct.pack("<I", row) + bytes(13))
                place = struct.pack("<II", column, 0)
                part += record(1, place) if value is None else record(5, place + struct.pack("<d", value))
            archive.writestr(f"xl/worksheets/sheet{number}.bin", part + record(146) + record(130))
        archive.writestr("xl/workbook.bin", book + record(144) + record(132))
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr("[Content_Types].xml", "<Types/>")
    return path


def test_a_far_cell_in_a_binary_workbook(tmp_path):
    table, far = dict(np.ndenumerate(X)), (899_999, 16_383)
    path = save_xlsb(tmp_path / "a.xlsb", Data=table | {far: None}, OldData={(0, 0): 1, far: 2})
    refused(path, "sheet 'OldData', has values as far as row 900,000 and column 16,384")
    read(path, x_key="Data").check(X, None)


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_far_cell_in_an_open_document(tmp_path, is_filled):
    def row(values, before=""):
        cells = (f'<table:table-cell office:value-type="float" office:value="{value}"/>' for value in values)
        return f"<table:table-row>{before}{''.join(cells)}</table:table-row>"

    gap = '<table:table-row table:number-rows-repeated="89987"><table:table-cell/></table:table-row>'
    far = row([7] * is_filled, '<table:table-cell table:number-columns-repeated="999"/>')
    space = "urn:oasis:names:tc:opendocument:xmlns"
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:spreadsheet xmlns:office="{space}:office:1.0" xmlns:table="{space}:table:1.0">'
            f'<table:table table:name="Data">{"".join(map(row, X))}{gap}{far}</table:table>'
            "</office:spreadsheet>",
        )
    if is_filled:
        refused(path, "sheet 'Data', has values as far as row 90,000 and column 1,000")
    else:
        read(path).check(X, None)


def test_a_workbook_past_the_limit_is_refused(save, tmp_path, monkeypatch):
    content = save(Data=[HEADER, *ROWS]).read_bytes()
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", len(content))
    read(tmp_path / "a.xlsx").check(X, y)
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", len(content) - 1)
    for packed in (content, gzip.compress(content)):
        refused(write(tmp_path / "a.xlsx", packed), "larger than the limit of .* for a workbook")
