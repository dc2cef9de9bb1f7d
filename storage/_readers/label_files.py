"""Labels in a file of their own, and joining them to the rows of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.number import is_number, parse
from rvfldl_dask.storage._limits import check_whole
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.arrays import Along, LabelArray, read_arrays
from rvfldl_dask.storage._readers.conversion import LabelColumn
from rvfldl_dask.storage._readers.files import shown
from rvfldl_dask.storage._readers.formats import inspected
from rvfldl_dask.storage._readers.keys import labels_key
from rvfldl_dask.storage._readers.labels import from_texts
from rvfldl_dask.storage._readers.layout import find_delimiter
from rvfldl_dask.storage._readers.screening import RawBlock, Reading
from rvfldl_dask.storage._readers.splitting import split_rows
from rvfldl_dask.storage._readers.stored import Container, held_array, whole_array
from rvfldl_dask.storage._readers.tables import TableFile
from rvfldl_dask.storage._readers.text import Extent, TextFile
from rvfldl_dask.storage._readers.types import Array, Expected
from rvfldl_dask.storage._words import LABEL_WORDS, listed, plain


def _pick(names: Sequence[str], name: str) -> int:
    """The column of labels among several, by the header."""
    named = [at for at, cell in enumerate(names) if plain(cell) in LABEL_WORDS]
    named = named or [at for at, cell in enumerate(names) if cell and not cell.startswith("__index_level_")]
    if len(named) != 1:
        raise InputError(
            f"{name} has the columns {listed(names)}; labels need one column, or one named 'label'"
        )
    return named[0]


def _from_table(table: TableFile) -> LabelArray:
    column = pa.concat_arrays([array for (array,) in table.scan([_pick(table.names or [""], table.name)])])
    found, faults = LabelColumn(0).convert(column)
    for row, reason in faults.items():
        raise InputError(f"{table.name}, row {row} (counted from 0): {reason}")
    return LabelArray(held_array(found), table.name)


def _cells(text: TextFile, delimiter: str) -> Iterator[tuple[str, ...]]:
    width = 0
    for block in text.blocks(Extent(), 2**18):
        for row in split_rows(block.data, delimiter, text.file.name):
            if row.fault or len(row.cells) != (width := width or len(row.cells)):
                raise InputError(
                    f"{block.place(row.line, True)}: {row.fault or f'the row does not have {width} values'}"
                )
            yield row.cells


def _from_text(text: TextFile) -> LabelArray:
    name, head = text.file.name, [line for line in text.head() if line.strip()]
    delimiter = find_delimiter(head)
    # Labels may hold spaces, so those separate columns only in a matrix of numbers.
    if delimiter is None or (delimiter == " " and not all(map(is_number, head[-1].decode().split()))):
        delimiter = "\x1f"
    rows = _cells(text, delimiter)
    if (first := next(rows, None)) is None:
        raise InputError(f"{name} is empty")
    if len(first) > 1 and len(head) == 1:
        return LabelArray(held_array(from_texts([cell for cell in first if cell])), name)
    if len(first) > 1 and all(map(is_number, first)):
        return LabelArray(held_array(np.array([list(map(parse, cells)) for cells in (first, *rows)])), name)
    column, codes = _pick(first, name) if len(first) > 1 else 0, dict[str, int]()
    places = np.fromiter((codes.setdefault(cells[column], len(codes)) for cells in rows), dtype=np.int32)
    rest, lone = held_array(_compact(list(codes))[places]), first[column] not in codes
    over_numbers = all(map(is_number, codes)) and not is_number(first[0])
    if len(first) > 1 or (lone and codes and (over_numbers or plain(first[0]) in LABEL_WORDS - {"y"})):
        return LabelArray(rest, name)
    # A first line that never recurs may be a header, and so may pandas' "0". The count of samples decides.
    whole = _compact([*codes, first[0]])[np.concatenate([[len(codes)], places])]
    return LabelArray(held_array(whole), name, rest if (lone or first[0] == "0") and len(places) else None)


def _compact(texts: list[str]) -> Array:
    """Rows then share their class's string, rather than each holding a padded copy."""
    found = from_texts(texts)
    return found.astype(object) if found.dtype.kind == "U" else found


def open_labels(url: str, options: ReadOptions) -> LabelArray:
    name = shown(url)
    with inspected(url, replace(options, x_key=None)) as found:
        if not isinstance(found, Container):
            return _from_text(found) if isinstance(found, TextFile) else _from_table(found)
    key = "" if "" in found.arrays else labels_key(found.arrays, None, name, options)
    if key is None:
        raise InputError(f"{name} holds no labels; name their array with --y-key")
    return LabelArray(found.arrays[key], f"{name}, array {key}" if key else name)


def _blocks(reading: Reading) -> Iterator[RawBlock]:
    return chain.from_iterable(part.blocks() for part in reading.parts)


def _wrong_length(reading: Reading, n_samples: int, labels: Along, title: str) -> InputError:
    return InputError(f"{reading.name} has {n_samples:,} samples, but {len(labels):,} labels ({title})")


def _labelled(reading: Reading, labels: Along, title: str) -> Iterator[RawBlock]:
    """The whole unit, since no part knows how many rows come before it."""
    start = 0
    with labels.open() as read:
        for block in _blocks(reading):
            stop = start + block.n_rows
            if start < stop <= len(labels):
                yield replace(block, labels=read(start, stop))
            start = stop
    if start != len(labels):
        raise _wrong_length(reading, start, labels, title)


def by_columns(reading: Reading, y: LabelArray | None, options: ReadOptions, expected: Expected) -> Reading:
    """Read a table whose samples are columns. Each line has a value of every sample, so it is held whole."""
    if options.on_error == "skip" or reading.column_kinds:
        raise InputError(
            f"{reading.name}: where samples are columns, all must be numbers and no line can be skipped"
        )
    n_rows = sum(table.n_rows for table in reading.tables())
    check_whole(
        8 * n_rows * reading.n_features, f"{reading.name}, whose samples are columns,", "transpose it"
    )
    X = whole_array((n_rows, reading.n_features), np.dtype(np.float64), partial(_load_table, reading))
    plain_options = ReadOptions(samples_in=options.samples_in, task=options.task, on_error=options.on_error)
    return read_arrays(reading.name, Container(reading.format, {"": X}), y, plain_options, expected)


def _load_table(reading: Reading) -> Array:
    return np.concatenate([table.X for table in reading.tables()])


def with_labels(reading: Reading, y: LabelArray, options: ReadOptions, expected: Expected) -> Reading:
    ways, count = y.readings(reading.name), None
    across = options.samples_in is None and any(len(way) == reading.n_features for way in ways)
    if len(ways) > 1 or across:
        count = sum(block.n_rows for block in _blocks(reading))
    if not (fits := [way for way in ways if count in (None, len(way))]):
        if across:
            return by_columns(reading, y, options, expected)
        raise _wrong_length(reading, count or 0, ways[0], y.title)
    part = replace(reading.parts[0], blocks=partial(_labelled, reading, fits[0], y.title))
    return replace(reading, parts=(part,)).labelled(fits[0].plan(y.title, options, expected))
