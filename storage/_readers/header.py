"""Tell the titles and the header of delimited text from its data."""

from collections.abc import Sequence
from itertools import pairwise

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.numbers import MISSING, is_number, parse
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.records import Record, spread
from rvfldl_dask.storage._readers.words import LABEL_WORDS, is_counting, plain


def numeric_share(row: Record) -> float:
    cells = spread(row.cells, 200)
    numeric = sum(is_number(cell) or (bool(cell) and cell.lower() in MISSING) for cell in cells)
    return numeric / max(len(cells), 1)


def _filled(row: Record) -> int:
    return sum(map(bool, row.cells))


def _is_data(row: Record, width: int, usual_share: float) -> bool:
    """A row that is broken or ragged counts too, so that it is reported and not taken for a title."""
    if row.fault:
        return True
    if numeric_share(row) <= usual_share / 2:
        return False
    return len(row.cells) == width or (row.cells[0][:1] != "#" and sum(map(is_number, row.cells[:4])) > 1)


def _names_labels(cell: str, options: ReadOptions) -> bool:
    return not is_number(cell) and (plain(cell) in LABEL_WORDS or cell == options.label_column)


def _values(row: Record) -> list[float]:
    return [parse(cell, ".") or parse(cell, ",") or 0 for cell in row.cells if is_number(cell)]


def _is_numeric_header(first: Record, rest: Sequence[Record], options: ReadOptions, name: str) -> bool:
    """Whether a row of numbers names the columns, as pandas' 0, 1, 2 or a list of wavelengths does."""
    words = [at for at, cell in enumerate(first.cells) if not is_number(cell) and cell.lower() not in MISSING]
    if not rest or any(row.cells[at] == first.cells[at] for at in words for row in rest):
        return False
    for at in words:
        # Among labels such as "n", a "y" is just another one.
        if _names_labels(first.cells[at], options) and (first.cells[at][1:] or is_number(rest[0].cells[at])):
            return True
    values, later = _values(first), _values(rest[0])
    if not is_counting([cell for cell in first.cells if is_number(cell)]):
        rising = len(values) > 7 and all(low < high for low, high in pairwise(values))
        return bool(words) and rising and later != sorted(later)
    if not first.cells[0] or any("." in cell for cell in rest[0].cells if is_number(cell)):
        return True
    if all(low + 1 == high for low, high in pairwise(later)):
        return False
    if len(values) < 6:
        raise InputError(f"{name}: the first row counts from 0, like a header; give --header or --no-header")
    return True


def _as_names(row: Record, width: int) -> list[str]:
    """A row's cells, without the `#` that numpy puts before a header and without trailing delimiters."""
    cells = list(row.cells)
    if cells[:1] == ["#"] and len(cells) == width + 1:
        del cells[0]
    elif cells:
        cells[0] = cells[0].removeprefix("# ").strip()
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return cells


def _is_distinct(row: Record, full: Sequence[Record]) -> bool:
    others = (other for other in full if other is not row)
    repeated = any(row.cells[end] == other.cells[end] for other in others for end in (0, -1))
    return all(row.cells[1:]) and len(set(row.cells)) == len(row.cells) and not repeated


def _misses_width(row: Record, width: int, options: ReadOptions) -> bool:
    """Whether a row above the data is more like a header of the wrong width than like a title."""
    if any(map(is_number, row.cells)):
        return False
    return 2 * _filled(row) > width > 3 or (_filled(row) > 1 and _names_labels(row.cells[-1], options))


def _are_row_names(cells: list[str]) -> bool:
    counted = all(map(str.isdecimal, cells)) and all(int(a) + 1 == int(b) for a, b in pairwise(cells))
    return len(set(cells)) == len(cells) > 2 and (counted or not any(map(is_number, cells)))


def _misfit(row: Record, width: int, name: str) -> InputError:
    return InputError(
        f"{name}, line {row.start + 1}: {len(row.cells)} names for rows of {width} values; "
        "if it is not a header, pass over it with --skip-rows"
    )


def find_start(rows: list[Record], width: int, options: ReadOptions, name: str) -> tuple[int, bool]:
    """How many of the rows are titles, and whether a header follows them."""
    full = [row for row in rows if len(row.cells) == width]
    usual = max(map(numeric_share, [*spread(full, 9), full[-1]]))
    first = next((at for at, row in enumerate(rows) if _is_data(row, width, usual)), len(rows))
    headers = [
        at
        for at, row in enumerate(rows[:first])
        if len(_as_names(row, width)) in (width, max(width - 1, 2)) and 2 * _filled(row) > _filled(full[-1])
    ]
    # pandas heads an index and one column with an empty cell and a name.
    headers = headers or [at for at in range(first) if width == 2 and rows[at].cells[0] == ""]
    if options.skip_rows is not None:
        first, headers = 0, [at for at in headers if at == 0]
    if headers:
        named = [at for at in headers if any(_names_labels(cell, options) for cell in rows[at].cells)]
        # A title may have as many commas as the header. Units or a bad row below it have gaps or repeats.
        distinct = [at for at in headers if _is_distinct(rows[at], full)]
        chosen = (named or distinct or headers[:1])[-1]
        return (headers[0], False) if options.header is False else (chosen, True)
    if first and options.header is not False and _misses_width(rows[first - 1], width, options):
        raise _misfit(rows[first - 1], width, name)
    while first and len(rows[first - 1].cells) == width and any(map(is_number, rows[first - 1].cells)):
        first -= 1  # a row with many values missing
    if first == len(rows):
        first = 0
    if options.header is not None or len(rows[first].cells) != width:
        return first, bool(options.header)
    return first, _is_numeric_header(
        rows[first], [row for row in full if row.start > rows[first].start], options, name
    )


def column_names(header: Record, rows: Sequence[list[str]], width: int, name: str) -> tuple[str, ...]:
    """A name for each column. One may be lacking: after a trailing delimiter, or for R's row names."""
    cells = _as_names(header, width)
    if len(cells) == width - 1:
        if not any(row[-1] for row in rows):
            cells.append("")
        elif _are_row_names([row[0] for row in rows]):
            cells.insert(0, "")
    if len(cells) != width:
        raise _misfit(header, width, name)
    return tuple(cells)
