"""Work out from its first lines how delimited text is laid out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.columns import Kind, Sketch
from rvfldl_dask.storage._readers.header import column_names, find_start, numeric_share
from rvfldl_dask.storage._readers.limits import MAX_TABLE_COLUMNS, check_features
from rvfldl_dask.storage._readers.numbers import (
    BOOLEANS,
    MISSING,
    decimal_mark,
    is_meant_as_number,
    is_number,
    parse,
)
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.records import Record, records, spread
from rvfldl_dask.storage._readers.types import Array

_DELIMITERS = "\t;|, "
_SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 50_000
_JUDGED_CELLS = 5000


@dataclass(frozen=True)
class Dialect:
    """`first_line` counts the lines before the data. `multiline` says that quoted values span lines."""

    delimiter: str
    decimal: str
    width: int
    header: tuple[str, ...] | None
    first_line: int
    multiline: bool
    notes: tuple[str, ...]


def _usual_width(rows: Sequence[Record]) -> int:
    """The commonest width of the rows that hold numbers. The header breaks a tie."""
    numeric = Counter(len(row.cells) for row in rows if any(map(is_number, spread(row.cells, 8))))
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (numeric[width], widths[width]))


def find_delimiter(lines: Sequence[bytes]) -> str | None:
    """The delimiter under which the lines are most like a table of numbers; None if they have one column."""
    lines = [line[: 2**16] for line in spread(lines, 40)]
    best, best_score = None, 0.0
    for delimiter in _DELIMITERS:
        if not any(delimiter.encode() in line for line in lines):
            continue
        rows = list(records(lines, delimiter))
        if not rows or (width := _usual_width(rows)) < 2:
            continue
        score = 0.0
        for row in rows:
            cells = spread(row.cells, 50)
            good = sum(not cell or is_number(cell) for cell in cells) / max(len(cells), 1)
            whole = len(row.cells) == width or len(lines[row.start]) == 2**16
            score += (good + 0.01 * (delimiter != " ")) * (1 if whole else 0.5) * (len(row.cells) > 1)
        if score > best_score:
            best, best_score = delimiter, score
    return best


def _kind(cells: Sequence[str], decimal: str) -> Kind:
    if not any(cells):
        return "empty"
    present = [cell for cell in cells if cell.lower() not in MISSING]
    values = {cell: parse(cell, decimal) for cell in set(present)}
    words = {cell for cell, value in values.items() if value is None and not is_meant_as_number(cell)}
    n_words = sum(cell in words for cell in present)
    # A stray word among numbers is a bad row, which is reported with its line.
    if n_words and (n_words == len(present) or n_words > max(2, len(present) / 4)):
        return "text"
    if present and all(cell.lower() in BOOLEANS for cell in values):
        return "bool"
    whole = all(cell in words or (value is not None and value.is_integer()) for cell, value in values.items())
    return "whole" if whole else "fraction"


def _few(rows: list[list[str]]) -> Sequence[list[str]]:
    return spread(rows, max(8, _JUDGED_CELLS // len(rows[0])))


def _sketch(name: str, names: Sequence[str] | None, rows: list[list[str]], decimal: str) -> Sketch:
    width = len(rows[0])
    kinds = [_kind(cells, decimal) for cells in zip(*_few(rows), strict=True)]
    # The ends are where labels stand, and an empty column is dropped, so those get every row.
    for column in {
        0,
        min(1, width - 1),
        width - 1,
        *(at for at, kind in enumerate(kinds) if kind == "empty"),
    }:
        kinds[column] = _kind([row[column] for row in rows], decimal)

    @cache
    def values(column: int) -> Array:
        if kinds[column] == "text":
            return np.array([row[column][:100] for row in rows])
        parsed = (parse(row[column], decimal) for row in rows)
        return np.array([math.nan if value is None else value for value in parsed])

    return Sketch(name, names, kinds, values)


def _sample(name: str, lines: list[bytes], delimiter: str) -> list[Record]:
    rows: list[Record] = []
    n_cells = 0
    for row in islice(records(lines, delimiter), _SAMPLE_ROWS):
        check_features(len(row.cells) - 1 if row.cells[1:] else 1, name, MAX_TABLE_COLUMNS)
        rows.append(row)
        n_cells += len(row.cells)
        if n_cells > _SAMPLE_CELLS and len(rows) > 16:
            break
    if not any(row.cells for row in rows):
        raise InputError(f"{name}, line {rows[0].start + 1}: {rows[0].fault}" if rows else f"{name} is empty")
    return rows


def sniff(name: str, lines: list[bytes], options: ReadOptions) -> tuple[Dialect, Sketch]:
    skipped = min(options.skip_rows or 0, len(lines))
    lines = [b"\n"] * skipped + lines[skipped:]
    delimiter = options.delimiter or find_delimiter([line for line in lines if line.strip()]) or ","
    rows = _sample(name, lines, delimiter)
    width = _usual_width([row for row in rows if row.cells])
    n_titles, headed = find_start(rows, width, options, name)
    body = rows[n_titles + headed :]
    cells = [row.cells for row in body if len(row.cells) == width]
    if not body:
        raise InputError(f"{name} has a header but no rows")
    if not cells:
        cause = body[0].fault or f"{len(body[0].cells)} values where the header has {width}"
        raise InputError(f"{name}, line {body[0].start + 1}: {cause}")
    names = column_names(rows[n_titles], cells, width, name) if headed else None
    decimal = options.decimal or decimal_mark(zip(*_few(cells), strict=True), delimiter, name)

    notes = [
        f"line {row.start + 1} is a title: {' '.join(row.cells).strip()[:60]!r}" for row in rows[:n_titles]
    ]
    if len(notes) > 3:
        notes = [f"the first {rows[n_titles].start} lines are titles"]
    if headed and options.header is None and numeric_share(rows[n_titles]) > 0.5:
        notes.append(f"line {rows[n_titles].start + 1} holds numbers, but is the header (see --no-header)")
    if decimal == "," and options.decimal is None:
        notes.append("the decimal mark is a comma")
    multiline = any(row.stop - row.start > 1 for row in body)
    dialect = Dialect(delimiter, decimal, width, names, body[0].start, multiline, tuple(notes))
    return dialect, _sketch(name, names, cells, decimal)
