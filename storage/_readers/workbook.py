"""Excel's and LibreOffice's workbooks, read by calamine. People lay out a sheet as they do a CSV file."""

import csv
import io
import re
import zipfile
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import accumulate
from typing import IO
from xml.etree import ElementTree

import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.values import MISSING, PADDING, cells_of
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._limits import (
    MAX_SHEET_CELLS,
    MAX_WORKBOOK_BYTES,
    check_file_size,
    check_whole,
)
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.files import File
from rvfldl_dask.storage._readers.layout import find_dialect
from rvfldl_dask.storage._readers.screening import RawBlock
from rvfldl_dask.storage._readers.tables import TableFile, held_blocks
from rvfldl_dask.storage._words import is_total, listed

Cell = str | float | date | time | timedelta

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!\s*</)')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_HEAD_ROWS = 2000
_NEAR_DAYS = 20 * 365  # how far from a column's dates a bare number may lie to be one of them


@dataclass(frozen=True)
class _Sheet:
    """`rows` are under their numbers as Excel shows them."""

    name: str
    rows: dict[int, list[Cell]]
    width: int
    header: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    def table(self, where: str, options: ReadOptions, keeps_gaps: bool = False) -> "_Sheet":
        """Without titles, headers and remarks. With `keeps_gaps`, a blank row inside it is a row of gaps."""
        lines = []
        for number in range(min(max(self.rows), (options.skip_rows or 0) + _HEAD_ROWS)):
            csv.writer(text := io.StringIO(), lineterminator="\n").writerow(
                map(_text, self.rows.get(number + 1, ()))
            )
            lines.append(text.getvalue().encode())
        dialect = find_dialect(where, lines, replace(options, delimiter=","))[0]
        above = bisect_left(list(accumulate(line.count(b"\n") for line in lines)), dialect.first_line + 1)
        names, notes, header, width = dialect.header, dialect.notes, None, self.width
        if names:
            above = max(number for number in self.rows if number <= above)
            header = self.rows[above]
        rows = {number: row for number, row in self.rows.items() if number > above and row != header}
        # Nameless cells that an empty column sets apart from the table are remarks or side sums.
        nameless = (at for at in range(1, width) if names and not any(names[at:]))
        if margin := next((at for at in nameless if all(row[at] == "" for row in rows.values())), None):
            rows = {number: row[:margin] for number, row in rows.items() if not _is_blank(row[:margin])}
            notes += (
                f"the cells to the right of column {margin} are set apart from the table, and not read",
            )
            width = margin
        if not rows:
            raise InputError(f"{where} has a header but no rows")
        if keeps_gaps:
            numbers = (at for at in range(above + 1, max(rows) + 1) if self.rows.get(at, []) != header)
            rows = {number: rows.get(number, [""] * width) for number in numbers}
        return _Sheet(self.name, rows, width, names and names[:width], notes)

    def continues(self, other: "_Sheet") -> bool:
        """Whether this could be more rows of the other's table."""
        if self.header is None or other.header is None:
            return self.width == other.width
        names = set(other.header) - {""}
        return 2 * len(names & set(self.header)) > len(names)

    def totals(self) -> str | None:
        """The fault of the last row, if it says Total and no other does."""
        for cell in self.rows[max(self.rows)]:
            if is_total(str(cell)) and sum(cell in row for row in self.rows.values()) == 1:
                return f"the last row says {cell!r}, like a row of totals"
        return None


def _text(cell: Cell, decimal: str = ".") -> str:
    return label_text(cell).replace(".", decimal) if isinstance(cell, float) else str(cell)


def _is_blank(row: list[Cell]) -> bool:
    return row.count("") == len(row) or not any(str(cell).strip(PADDING) for cell in row)


def _check_span(where: str, height: int, width: int, n_filled: int) -> None:
    """A sheet may be mostly empty only while it is small.

    calamine would end the process if a far cell made it ask for too much memory. The size that a sheet states
    for itself is no guide, as it counts cells that have only a format.
    """
    if height * width > min(MAX_SHEET_CELLS, 2**22 + 20 * n_filled):
        raise InputError(
            f"{where} has values as far as row {height:,} and column {width:,}, past the limit for a sheet; "
            "delete any stray cell far from the table, or save the table as CSV"
        )


def _sheet_part(archive: zipfile.ZipFile, book: str, link: Collection[str]) -> IO[bytes]:
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{book}.rels"))
    member = next(item.attrib["Target"] for item in links if item.get("Id") in link)
    return archive.open("xl/" + member.removeprefix("/").removeprefix("xl/"))


def _xlsx_span(archive: zipfile.ZipFile, name: str) -> tuple[int, int, int]:
    """The last row and column with a value, and the number of values."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    link = next(sheet.attrib.values() for sheet in sheets if sheet.get("name") == name)
    height, n_filled, letters, rest = 0, 0, {b"A"}, b""
    with _sheet_part(archive, "workbook.xml", link) as stream:
        while chunk := stream.read(2**22):
            rows, _, rest = (rest + chunk).rpartition(b"row>")
            cells = _FILLED_CELL.findall(rows)
            letters.update(column for column, _ in cells)
            height, n_filled = max(height, int(cells[-1][1]) if cells else 0), n_filled + len(cells)
    width = max(sum((letter - 64) * 26**at for at, letter in enumerate(text[::-1])) for text in letters)
    return height, width, n_filled


def _records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Of an .xlsb part. Each starts with its type and its size, which have 7 bits to a byte."""

    def number() -> int:
        (byte,) = buffered.read(1)
        return byte if byte < 128 else byte - 128 + (number() << 7)

    with io.BufferedReader(stream) as buffered:  # type: ignore[type-var]
        while buffered.peek(1):
            yield number(), buffered.read(number())


def _xlsb_span(archive: zipfile.ZipFile, name: str) -> tuple[int, int, int]:
    """As `_xlsx_span`. Records of type 156 name the sheets, 0 starts a row, and 2 to 11 hold values."""
    sheets = (data[12:] for kind, data in _records(archive.open("xl/workbook.bin")) if kind == 156)
    ending = (len(name.encode("utf-16-le")) // 2).to_bytes(4, "little") + name.encode("utf-16-le")
    link = [data.removesuffix(ending).decode("utf-16-le") for data in sheets if data.endswith(ending)]
    row = height = width = n_filled = 0
    for kind, data in _records(_sheet_part(archive, "workbook.bin", link)):
        place = int.from_bytes(data[:4], "little") + 1
        if kind == 0:
            row = place
        elif 2 <= kind <= 11:
            height, width, n_filled = max(height, row), max(width, place), n_filled + 1
    return height, width, n_filled


def _check_ods(archive: zipfile.ZipFile, name: str) -> None:
    """calamine loads all of its sheets at once. A row or cell may stand for many that are alike."""
    row = height = width = n_filled = 0
    for _, item in ElementTree.iterparse(archive.open("content.xml")):
        if item.tag == f"{_ODS_TABLE}table-row":
            row, column = row + (n_rows := int(item.get(f"{_ODS_TABLE}number-rows-repeated", 1))), 0
            for cell in item:
                column += (n_columns := int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1)))
                if any(key.endswith(("value-type", "formula")) for key in cell.attrib):
                    height, width, n_filled = row, max(width, column), n_filled + n_rows * n_columns
            item.clear()
        elif item.tag == f"{_ODS_TABLE}table":
            _check_span(f"{name}, sheet {item.get(f'{_ODS_TABLE}name')!r},", height, width, n_filled)
            row = height = width = n_filled = 0


def _read_sheets(file: File, wanted: str | None) -> tuple[list[_Sheet], datetime]:
    """The sheet of that name, or else the visible ones that match it; and the day of the serial number 0."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    check_file_size(file.size, MAX_WORKBOOK_BYTES, file.name, "a workbook")
    content = file.head(MAX_WORKBOOK_BYTES + 1)
    check_file_size(len(content), MAX_WORKBOOK_BYTES, file.name, "a workbook")
    epoch, members = datetime(1899, 12, 30), []
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        size = sum(item.file_size for item in archive.infolist())
        check_whole(size, f"{file.name}, unpacked,", "save it as CSV")
        members = archive.namelist()
    if "content.xml" in members:
        _check_ods(archive, file.name)
    if "xl/workbook.xml" in members and re.search(rb'date1904="(1|true)"', archive.read("xl/workbook.xml")):
        epoch = datetime(1904, 1, 1)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    except CalamineError as error:
        raise InputError(f"{file.name} is no workbook that can be read ({error}); save it as CSV") from None
    sheets = []
    for item in book.sheets_metadata:
        matches = item.visible == SheetVisibleEnum.Visible and fnmatchcase(item.name, wanted or "*")
        if item.typ != SheetTypeEnum.WorkSheet or not (matches or item.name == wanted):
            continue
        where = f"{file.name}, sheet {item.name!r},"
        for member, span in (("xl/workbook.xml", _xlsx_span), ("xl/workbook.bin", _xlsb_span)):
            if member in members:
                _check_span(where, *span(archive, item.name))
        cells = book.get_sheet_by_name(item.name)
        _check_span(where, cells.height, cells.width, MAX_SHEET_CELLS)
        numbered = enumerate(cells.to_python(), 1 + (cells.start or (0, 0))[0])
        rows = {number: row for number, row in numbered if not _is_blank(row)}
        sheets += [_Sheet(item.name, rows, cells.width)] if rows else []
    if not sheets:
        raise InputError(
            f"{file.name} has no cells in {wanted or 'any visible sheet'}; "
            f"its sheets are {listed(book.sheet_names)} (--x-key chooses)"
        )
    return sheets, epoch


def _chosen(name: str, sheets: list[_Sheet], options: ReadOptions, keeps_gaps: bool) -> list[_Sheet]:
    """All that --x-key matches. Without it the largest, unless others could hold more of its table."""
    if len(sheets) == 1:
        return [sheets[0].table(name, options, keeps_gaps)]
    if options.x_key is not None:
        return [sheet.table(f"{name}, sheet {sheet.name!r}", options, keeps_gaps) for sheet in sheets]
    largest = max(sheets, key=lambda sheet: sum(len(row) - row.count("") for row in sheet.rows.values()))
    table, alike = largest.table(name, options, keeps_gaps), []
    for sheet in sheets:
        with suppress(InputError):  # it holds no table
            alike += [sheet.name] if sheet.table(name, options).continues(table) else []
    if alike[1:]:
        raise InputError(
            f"{name}: the sheets {listed(alike)} have like columns; choose one with --x-key {alike[0]!r}, "
            "or join those that match a pattern, as with --x-key '*'"
        )
    others = [sheet.name for sheet in sheets if sheet is not largest]
    note = f"reading the sheet {table.name}, not {listed(others)} (--x-key chooses)"
    return [replace(table, notes=(note, *table.notes))]


def _joined(name: str, sheets: Sequence[_Sheet]) -> Iterator[list[Cell]]:
    """The rows of all the sheets, with the columns in the order of the first."""
    first = sheets[0]
    for sheet in sheets:
        if sheet.width == first.width and sheet.header in (None, first.header):
            yield from sheet.rows.values()
        elif sheet.header and first.header and sorted(sheet.header) == sorted(set(first.header)):
            order = [sheet.header.index(title) for title in first.header]
            yield from ([row[at] for at in order] for row in sheet.rows.values())
        else:
            raise InputError(
                f"{name}: the sheets {first.name!r} and {sheet.name!r} differ in their columns (see --x-key)"
            )


def _with_dates(cells: Sequence[Cell], epoch: datetime) -> Sequence[Cell]:
    """A date that has lost its format is a number of days. In 1900 it is the format that is the mistake."""
    days = [cell.toordinal() - epoch.toordinal() for cell in cells if isinstance(cell, date)]
    if not days or max(days) < _NEAR_DAYS:
        return cells
    low = max(min(days) - _NEAR_DAYS, _NEAR_DAYS)  # 0, -1 or a bare year is no day
    high = min(max(days) + _NEAR_DAYS, date.max.toordinal() - epoch.toordinal())
    return [
        epoch + timedelta(seconds=round(86400 * cell))
        if isinstance(cell, int | float) and low < cell < high
        else cell
        for cell in cells
    ]


def _has_fractions(cells: Sequence[Cell]) -> bool:
    return any(isinstance(cell, float) and cell % 1 for cell in cells)


def _column(cells: Sequence[Cell], decimal: str) -> pa.Array:
    """Real fractions stay numbers, which no decimal mark bears on. All else is text, as it is in CSV."""
    if _has_fractions(cells):
        others = {cell for cell in cells if type(cell) not in (int, float)}
        if all(_text(cell).strip(PADDING).lower() in MISSING for cell in others):
            return pa.array([None if cell in others else cell for cell in cells], pa.float64())
    return pa.array([_text(cell, decimal) for cell in cells], pa.string())


@lru_cache(1)
def load_workbook(file: File, options: ReadOptions, keeps_gaps: bool) -> tuple[TableFile, RawBlock]:
    """With `keeps_gaps`, a blank row inside the table is a row of gaps."""
    found, epoch = _read_sheets(file, options.x_key)
    sheets, places, faults = _chosen(file.name, found, options, keeps_gaps), list[str](), {}
    for sheet in sheets:
        where = f"{file.name}, sheet {sheet.name!r}" if sheets[1:] else file.name
        places += [f"{where}, line {number}" for number in sheet.rows]
        if fault := sheet.totals():
            faults[len(places) - 1] = fault
    columns, head, decimal = [], [], None
    for cells in zip(*_joined(file.name, sheets), strict=True):
        columns.append(column := _column(_with_dates(cells, epoch), options.decimal or "."))
        head.append(cells_of(column[:_HEAD_ROWS]) if column.type == pa.string() else column[:_HEAD_ROWS])
        if column.type == pa.string() and _has_fractions(cells):  # their mark is the one just written
            decimal = options.decimal or "."
    notes = sheets[0].notes
    if sheets[1:]:
        notes = (f"joining the sheets {listed([sheet.name for sheet in sheets])}", *notes)
    parts = [partial(held_blocks, partial(load_workbook, file, options, keeps_gaps))]
    table = TableFile(file.name, "workbook", sheets[0].header, head, parts, decimal, notes, delimiter=",")
    rows = pa.table(columns, [""] * len(columns))
    return table, RawBlock(rows, place=lambda row, _: places[row], faults=faults)
