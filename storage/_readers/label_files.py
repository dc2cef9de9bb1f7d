"""Labels in a file of their own, and joining them to the rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers import labels
from rvfldl_dask.storage._readers.arrays import Along, LabelArray, read_arrays
from rvfldl_dask.storage._readers.dialect import find_delimiter
from rvfldl_dask.storage._readers.files import File, blame, shown
from rvfldl_dask.storage._readers.formats import find_arrays, is_parquet
from rvfldl_dask.storage._readers.keys import labels_key
from rvfldl_dask.storage._readers.limits import MAX_CLASSES, check_whole
from rvfldl_dask.storage._readers.numbers import is_number, parse
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.records import records
from rvfldl_dask.storage._readers.screening import Rows, Screen
from rvfldl_dask.storage._readers.stored import WholeArray
from rvfldl_dask.storage._readers.text import Extent, Text
from rvfldl_dask.storage._readers.types import Array, Expected, Reading, Table
from rvfldl_dask.storage._readers.words import LABEL_WORDS, listed, plain


def _held(values: Array) -> WholeArray:
    return WholeArray(values.shape, values.dtype, partial(np.asarray, values))


def _pick(names: list[str], name: str) -> int:
    """The column of labels among several, by the header."""
    named = [at for at, cell in enumerate(names) if plain(cell) in LABEL_WORDS]
    named = named or [at for at, cell in enumerate(names) if cell and not cell.startswith("__index_level_")]
    if len(named) != 1:
        raise InputError(
            f"{name} has the columns {listed(names)}; labels need one column, or one named 'label'"
        )
    return named[0]


def _from_parquet(file: File) -> LabelArray:
    from pyarrow import parquet

    from rvfldl_dask.storage._readers.parquet import column_labels

    with file.open_random() as stream:
        table = parquet.read_table(stream)
    found, faults = column_labels(table.column(_pick(table.column_names, file.name)).combine_chunks())
    for row, reason in faults.items():
        raise InputError(f"{file.name}, row {row} (counted from 0): {reason}")
    return LabelArray(_held(found), file.name)


def _cells(text: Text, delimiter: str) -> Iterator[list[str]]:
    for offset, block in text.blocks(Extent(0), 2**20, quoted=True):
        for record in records(block.splitlines(keepends=True), delimiter):
            if record.fault:
                raise InputError(
                    f"{text.file.name}, line {text.line_at(offset) + record.start}: {record.fault}"
                )
            yield record.cells


def _from_text(text: Text) -> LabelArray:
    name, head = text.file.name, [line for line in text.head() if line.strip()]
    delimiter = find_delimiter(head)
    # Labels may hold spaces, so those separate columns only in a matrix of numbers.
    if delimiter is None or (delimiter == " " and not all(map(is_number, head[-1].decode().split()))):
        delimiter = "\0"
    rows = _cells(text, delimiter)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{name} is empty")
    if len(first) > 1 and len(head) == 1:
        return LabelArray(_held(labels.from_texts([cell for cell in first if cell])), name)
    if len(first) > 1 and all(map(is_number, first)):
        numbers = [[parse(cell, ".") for cell in cells] for cells in (first, *rows)]
        return LabelArray(_held(np.array(numbers, dtype=np.float32)), name)
    column = _pick(first, name) if len(first) > 1 else 0
    codes: dict[str, int] = {}

    def encode(cells: list[str]) -> int:
        if len(cells) != len(first):
            raise InputError(f"{name}: the row {listed(cells)} does not have {len(first)} values")
        if len(codes) > MAX_CLASSES:
            labels.check_classes(codes, name)
        return codes.setdefault(cells[column], len(codes))

    places = np.fromiter(map(encode, rows), dtype=np.int32)
    rest = _held(_compact(list(codes))[places])
    lone = first[column] not in codes
    over_numbers = all(map(is_number, codes)) and not is_number(first[0])
    if len(first) > 1 or (lone and codes and (over_numbers or plain(first[0]) in LABEL_WORDS - {"y"})):
        return LabelArray(rest, name)
    # A first line that never recurs may be a header, and so may pandas' "0". The count of samples decides.
    headed = lone or first[0] == "0"
    whole = _compact([*codes, first[0]])[np.concatenate([[len(codes)], places])]
    return LabelArray(_held(whole), name, rest if headed and len(places) else None)


def _compact(texts: list[str]) -> Array:
    """Rows then share their class's string, rather than each holding a padded copy."""
    found = labels.from_texts(texts)
    return found.astype(object) if found.dtype.kind == "U" else found


def open_labels(url: str, options: ReadOptions) -> LabelArray:
    name = shown(url)
    with blame(name):
        found = find_arrays(url)
        if isinstance(found, File):
            return _from_parquet(found) if is_parquet(found) else _from_text(Text.of(found, options.encoding))
    _, arrays = found
    key = "" if "" in arrays else labels_key(arrays, None, name, options)
    if key is None:
        raise InputError(f"{name} holds no labels; name their array with --y-key")
    return LabelArray(arrays[key], f"{name}, array {key}" if key else name)


def _count(table: Table) -> int:
    return len(table.X) + len(table.skipped)


@dataclass(frozen=True)
class _LabelledPart:
    """A whole unit, since no part knows how many rows come before it."""

    reading: Reading
    labels: Along
    screen: Screen

    def tables(self) -> Iterator[Table]:
        return self.screen.tables(self._rows(), first=True)

    def _rows(self) -> Iterator[Rows]:
        start, tables = 0, self.reading.tables()
        with self.labels.array.open(self.labels.axis) as read:
            for table in tables:
                stop = start + _count(table)
                if stop > len(self.labels):
                    start = stop + sum(map(_count, tables))
                    break
                if stop > start:
                    yield self._join(table, *labels.from_array(read(start, stop)), start)
                start = stop
        if start != len(self.labels):
            raise _wrong_length(self.reading, start, len(self.labels), self.screen.labels_from)

    def _join(self, table: Table, found: Array, faults: dict[int, str], first: int) -> Rows:
        """Put the skipped rows back for a moment, so that they take their labels with them."""
        skipped = {item.position + count: item for count, item in enumerate(table.skipped)}
        gaps = [item.position for item in table.skipped]
        X = np.insert(table.X, gaps, 0, axis=0) if gaps else table.X

        def place(row: int) -> str:
            return skipped[row].where if row in skipped else self.screen.row(first, row)

        return Rows(X, found, place, faults | {row: item.reason for row, item in skipped.items()})


def _wrong_length(reading: Reading, n_samples: int, n_labels: int, title: str | None) -> InputError:
    return InputError(f"{reading.name} has {n_samples:,} samples, but {n_labels:,} labels ({title})")


def _load_table(reading: Reading) -> Any:
    return np.concatenate([table.X for table in reading.tables()])


def by_columns(reading: Reading, y: LabelArray | None, options: ReadOptions, expected: Expected) -> Reading:
    """Read a table whose samples are columns. Each line has a value of every sample, so it is held whole."""
    if options.on_error == "skip":
        raise InputError(f"{reading.name}: where samples are columns, bad lines cannot be skipped")
    n_rows = sum(map(_count, reading.tables()))
    check_whole(
        8 * n_rows * reading.n_features, f"{reading.name}, whose samples are columns,", "transpose it"
    )
    X = WholeArray((n_rows, reading.n_features), np.dtype(np.float64), partial(_load_table, reading))
    plain_options = ReadOptions(samples_in=options.samples_in)
    return read_arrays(reading.name, reading.format, {"": X}, y, plain_options, expected)


def with_labels(reading: Reading, y: LabelArray, options: ReadOptions, expected: Expected) -> Reading:
    ways, count = y.readings(reading.name), reading.n_samples
    across = options.samples_in is None and any(len(way) == reading.n_features for way in ways)
    if count is None and (len(ways) > 1 or across):
        count = sum(map(_count, reading.tables()))
    fits = [way for way in ways if count in (None, len(way))]
    if not fits and across:
        return by_columns(reading, y, options, expected)
    if not fits:
        raise _wrong_length(reading, count or 0, len(ways[0]), y.title)
    screen = Screen(reading.name, options.on_error == "skip", y.title, expected.classes or ())
    return replace(reading, parts=(_LabelledPart(reading, fits[0], screen),), labels_from=y.title)
