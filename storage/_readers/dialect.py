"""Work out from its first lines how delimited text is laid out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.columns import Kind, Sketch
from rvfldl_dask.storage._readers.limits import MAX_TABLE_COLUMNS, check_features
from rvfldl_dask.storage._readers.numbers import BOOLEANS, MISSING, decimal_mark, is_number, parse
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.records import Record, records
from rvfldl_dask.storage._readers.types import Array
from rvfldl_dask.storage._readers.words import LABEL_WORDS, is_counting, plain

_DELIMITERS = "\t;|, "
_SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 20_000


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


def _spread(items: Sequence, most: int) -> Sequence:
    return items[:: -(-len(items) // most) or 1]


def _usual_width(rows: Sequence[Record]) -> int:
    """The commonest width of the rows that hold numbers; the earliest of equals."""
    numeric = [row for row in rows if any(map(is_number, _spread(row.cells, 8)))]
    return Counter(len(row.cells) for row in numeric or rows).most_common(1)[0][0]


def find_delimiter(lines: Sequence[bytes]) -> str | None:
    """The delimiter under which the lines are most like a table of numbers; None if they have one column."""
    lines = [line[: 2**16] for line in _spread(lines, 40)]
    best, best_score = None, 0.0
    for delimiter in _DELIMITERS:
        if not any(delimiter.encode() in line for line in lines):
            continue
        rows = list(records(lines, delimiter))
        if not rows or (width := _usual_width(rows)) < 2:
            continue
        score = 0.0
        for row in rows:
            cells = _spread(row.cells, 50)
            good = sum(not cell or is_number(cell) for cell in cells) / max(len(cells), 1)
            whole = len(row.cells) == width or len(lines[row.start]) == 2**16
            score += (good + 0.01 * (delimiter != " ")) * (1 if whole else 0.5) * (len(row.cells) > 1)
        if score > best_score:
            best, best_score = delimiter, score
    return best


def _numeric_share(row: Record) -> float:
    cells = _spread(row.cells, 200)
    return sum(is_number(cell) or (bool(cell) and cell.lower() in MISSING) for cell in cells) / max(
        len(cells), 1
    )


def _names_labels(cell: str, options: ReadOptions) -> bool:
    return not is_number(cell) and (plain(cell) in LABEL_WORDS or cell == options.label_column)


def _is_numeric_header(first: Record, rest: Sequence[Record], options: ReadOptions, name: str) -> bool:
    """Whether a row of numbers names the columns, as pandas' 0, 1, 2 or a list of wavelengths does."""
    words = [at for at, cell in enumerate(first.cells) if not is_number(cell) and cell.lower() not in MISSING]
    lone = [at for at in words if all(row.cells[at] != first.cells[at] for row in rest)]
    if any(_names_labels(first.cells[at], options) and len(first.cells[at]) > 1 for at in lone):
        return True
    numbers = [cell for cell in first.cells if is_number(cell)]
    if not rest or len(lone) < len(words):
        return False
    if not is_counting(numbers):
        values = [parse(cell, ".") or 0 for cell in numbers]
        rising = len(values) > 7 and all(low < high for low, high in pairwise(values))
        later = [parse(cell, ".") or 0 for cell in rest[0].cells if is_number(cell)]
        return bool(lone) and rising and later != sorted(later)
    later_cells = [cell for cell in rest[0].cells if is_number(cell)]
    if all(cell.isdigit() for cell in later_cells) and not lone and first.cells[0]:
        if all(int(low) + 1 == int(high) for low, high in pairwise(later_cells)):
            return False
        if len(numbers) < 6:
            raise InputError(
                f"{name}: the first row counts 0, 1, 2 and could be a header; give --header or --no-header"
            )
    return True


def _find_start(rows: list[Record], width: int, options: ReadOptions, name: str) -> tuple[int, Record | None]:
    """How many of the rows are titles, and the header that follows them, if there is one."""
    full = [row for row in rows if len(row.cells) == width]
    usual = max(map(_numeric_share, _spread(full, 9)), default=0)
    usual = max(usual, _numeric_share(full[-1]))

    def is_data(row: Record) -> bool:
        if row.fault or (row.cells[0].startswith("#") and len(row.cells) != width):
            return False
        return _numeric_share(row) > usual / 2 and (
            len(row.cells) == width
            or (
                is_number(row.cells[len(row.cells) // 2])
                and sum(map(is_number, row.cells[:3])) > (len(row.cells) > 1)
            )
        )

    def is_header(row: Record) -> bool:
        filled = sum(map(bool, row.cells))
        return _header_cells(row, width) is not None and 2 * filled > sum(map(bool, full[-1].cells)) - (
            not row.cells[0]
        )

    first = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    if options.skip_rows is not None:
        first = min(first, 1)
    above = [at for at in range(first) if is_header(rows[at])]
    if options.header is False:
        return (above[0] if above else 0 if options.skip_rows is not None else first), None
    named = [at for at in above if any(_names_labels(cell, options) for cell in rows[at].cells)]
    if above:
        at = named[-1] if named else above[0]
        return at, rows[at]
    if options.skip_rows is not None:
        first = 0
    if first and 2 * sum(map(bool, rows[first - 1].cells)) > width > 3 and options.skip_rows is None:
        raise InputError(
            f"{name}, line {rows[first - 1].start + 1}: {len(rows[first - 1].cells)} names for rows of {width} "
            "values; if it is not a header, pass over it with --skip-rows"
        )
    if first == len(rows):
        return 0, None
    rest = [row for row in full if row.start > rows[first].start]
    candidate = rows[first]
    if options.header or (
        len(candidate.cells) == width and _is_numeric_header(candidate, rest, options, name)
    ):
        return first, candidate
    return first, None


def _header_cells(row: Record, width: int) -> list[str] | None:
    """A row as names for `width` columns. numpy puts `#` before a header, and R omits the index's name."""
    cells = list(row.cells)
    if cells and cells[0].startswith("# "):
        cells[0] = cells[0][2:].strip()
    elif cells and cells[0] == "#" and len(cells) == width + 1:
        del cells[0]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return cells if len(cells) == width or (len(cells) == width - 1 > 1) else None


def _names(header: Record, rows: Sequence[list[str]], width: int, name: str) -> tuple[str, ...]:
    cells = _header_cells(header, width)
    if cells is not None and len(cells) < width and rows:
        if not any(row[-1] for row in rows):
            cells.append("")
        elif len({row[0] for row in rows}) == len(rows) and not any("." in row[0] for row in rows):
            cells.insert(0, "")
    if cells is None or len(cells) != width:
        raise InputError(
            f"{name}, line {header.start + 1}: {len(header.cells)} names for rows of {width} values; "
            "if it is not a header, pass over it with --skip-rows"
        )
    return tuple(cells)


def _kind(cells: Sequence[str], decimal: str) -> Kind:
    if not any(cells):
        return "empty"
    present = [cell for cell in cells if cell.lower() not in MISSING]
    values = [parse(cell, decimal) for cell in present]
    words = sum(value is None and not is_number(cell) for cell, value in zip(present, values, strict=True))
    # A stray word among numbers is a bad row, which is reported with its line.
    if words and (words == len(present) or words > max(2, len(present) / 4)):
        return "text"
    if present and all(cell.lower() in BOOLEANS for cell in present):
        return "bool"
    return "whole" if all(value is None or value.is_integer() for value in values) else "fraction"


def _sketch(name: str, names: Sequence[str] | None, rows: list[list[str]], decimal: str) -> Sketch:
    width = len(rows[0])
    few = _spread(rows, max(8, _SAMPLE_CELLS // width))
    kinds = [_kind(cells, decimal) for cells in zip(*few, strict=True)]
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


def sniff(name: str, lines: list[bytes], options: ReadOptions) -> tuple[Dialect, Sketch]:
    skipped = options.skip_rows or 0
    lines = [b"\n"] * min(skipped, len(lines)) + lines[skipped:]
    delimiter = options.delimiter or find_delimiter([line for line in lines if line.strip()]) or ","
    if delimiter != " ":
        check_features(
            max((line.count(delimiter.encode()) for line in lines[:50]), default=0) or 1,
            name,
            MAX_TABLE_COLUMNS,
        )
    rows = list(islice(records(lines, delimiter), _SAMPLE_ROWS))
    if not any(row.cells for row in rows):
        raise InputError(f"{name}, line {rows[0].start + 1}: {rows[0].fault}" if rows else f"{name} is empty")
    width = _usual_width([row for row in rows if row.cells])
    check_features(width - 1 or 1, name, MAX_TABLE_COLUMNS)
    n_titles, header = _find_start(rows, width, options, name)
    body = rows[n_titles + (header is not None) :]
    cells = [row.cells for row in body if len(row.cells) == width]
    if not cells:
        raise InputError(
            f"{name} has a header but no rows"
            if not body
            else f"{name}, line {body[0].start + 1}: {len(body[0].cells)} values where the header has {width}"
        )
    names = None if header is None else _names(header, cells, width, name)
    few = _spread(cells, max(8, _SAMPLE_CELLS // width))
    decimal = options.decimal or decimal_mark(zip(*few, strict=True), delimiter, name)

    notes = [
        f"line {row.start + 1} is a title: {delimiter.join(row.cells)[:60]!r}" for row in rows[:n_titles]
    ][:5]
    if header is not None and options.header is None and _numeric_share(header) > 0.5:
        notes.append(
            f"line {header.start + 1} is taken as a header, though it holds numbers (see --no-header)"
        )
    if decimal == "," and options.decimal is None:
        notes.append("the decimal mark is a comma")
    multiline = any(row.stop - row.start > 1 for row in body)
    dialect = Dialect(delimiter, decimal, width, names, body[0].start, multiline, tuple(notes))
    return dialect, _sketch(name, names, cells, decimal)
