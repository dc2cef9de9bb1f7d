"""Parquet files: a column for each feature, or one column of lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers import labels
from rvfldl_dask.storage._readers.arrow import matrix
from rvfldl_dask.storage._readers.columns import Columns, Kind, Sketch, choose_columns
from rvfldl_dask.storage._readers.files import File
from rvfldl_dask.storage._readers.limits import MAX_TABLE_COLUMNS, PART_BYTES, check_features, table_rows
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.screening import Rows, Screen
from rvfldl_dask.storage._readers.types import Array, Expected, Reading, Table
from rvfldl_dask.storage._readers.words import LABEL_WORDS, plain


@contextmanager
def _open(file: File) -> Iterator[parquet.ParquetFile]:
    # Without a buffer size Arrow loads each column of a row group whole.
    with file.open_random() as stream:
        yield parquet.ParquetFile(
            stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) or _is_list(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _vector(column: pa.Array) -> Array:
    return matrix(pa.record_batch([column], names=["values"]))[:, 0]


def _from_lists(column: pa.Array, width: int) -> tuple[Array, dict[int, str]]:
    lengths = _vector(compute.list_value_length(column).fill_null(0))
    good = lengths == width
    values = _vector(column.filter(pa.array(good)).flatten()) if good.any() else np.empty(0, np.uint8)
    X = np.zeros((len(column), width), values.dtype)
    X[good] = values.reshape(-1, width)
    return X, {
        row: f"{lengths[row]} values where the first row has {width}"
        for row in np.flatnonzero(~good).tolist()
    }


def column_labels(column: pa.Array) -> tuple[Array, dict[int, str]]:
    if _is_list(column.type):
        rows, faults = _from_lists(
            column, max(1, compute.mode(compute.list_value_length(column))[0]["mode"].as_py())
        )
        found, wrong = labels.from_array(rows)
        return found, wrong | faults
    encoded = compute.dictionary_encode(
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    )
    distinct = encoded.dictionary.to_pylist() or [0]
    kept = all(isinstance(label, int | float) for label in distinct)
    found, _ = labels.from_array(np.array(distinct, dtype=None if kept else object))
    nulls = np.flatnonzero(_vector(column.is_null())).tolist()
    return found[_vector(encoded.indices.fill_null(0))], dict.fromkeys(nulls, labels.MISSING_LABEL)


@dataclass(frozen=True)
class _ParquetPart:
    file: File
    groups: tuple[int, ...]
    first_row: int
    names: tuple[str, ...]
    columns: Columns
    width: int
    screen: Screen

    def tables(self) -> Iterator[Table]:
        return self.screen.tables(self._rows(), first=self.first_row == 0)

    def _rows(self) -> Iterator[Rows]:
        features, label = (
            [self.names[at] for at in some] for some in (self.columns.features, self.columns.labels)
        )
        # Arrow spends time on each column of a batch, so many columns get more rows than a table's share.
        first, size = self.first_row, max(table_rows(8 * self.width), min(256, len(features) // 16))
        with _open(self.file) as source:
            for batch in source.iter_batches(size, self.groups, features + label, use_threads=False):
                values, found = batch.select(features), None
                wrong: dict[int, str] = {}
                if _is_list(values.schema.types[0]):
                    X, faults = _from_lists(values.column(0), self.width)
                else:
                    X, faults = matrix(values), {}
                if len(label) == 1:
                    found, wrong = column_labels(batch.column(label[0]))
                elif label:
                    found, wrong = self.columns.decode(matrix(batch.select(label)))
                yield Rows(X, found, partial(self.screen.row, first), wrong | faults)
                first += len(X)


def _sketch(name: str, head: pa.RecordBatch) -> Sketch:
    def values(column: int) -> Array:
        if _is_numeric(head.schema.types[column]) and not _is_list(head.schema.types[column]):
            return _vector(head.column(column)).astype(np.float64)
        return np.array([str(value)[:100] for value in head.column(column).to_pylist()])

    def kind(column: int, of: pa.DataType) -> Kind:
        if not _is_numeric(of):
            return "text"
        if pa.types.is_boolean(of):
            return "bool"
        inner = 1 < column < head.num_columns - 1
        if _is_list(of) or (inner and not pa.types.is_integer(of)):
            return "fraction"
        return "whole" if inner or not np.nan_to_num(values(column) % 1).any() else "fraction"

    names = head.schema.names
    index = [at for at, name in enumerate(names) if name.startswith("__index_level_")]
    stated = (head.schema.pandas_metadata or {}).get("index_columns", [])
    index += [
        at
        for at, name in enumerate(names)
        if name in stated and at not in index and plain(name) not in LABEL_WORDS
    ]
    return Sketch(name, names, [kind(*item) for item in enumerate(head.schema.types)], values, index)


def read_parquet(file: File, options: ReadOptions, expected: Expected) -> Reading:
    with _open(file) as source:
        metadata, schema = source.metadata, source.schema_arrow
        check_features(len(schema) - 1 or 1, file.name, MAX_TABLE_COLUMNS)
        if not metadata.num_rows:
            raise InputError(f"{file.name} is empty: it has no rows")
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.name} has several columns of the same name")
        size = 16 if any(map(_is_list, schema.types)) else min(2000, max(16, table_rows(8 * len(schema))))
        head = next(source.iter_batches(size, use_threads=False)).replace_schema_metadata(schema.metadata)
    sketch = _sketch(file.name, head)
    lists = [at for at, kind in enumerate(schema.types) if _is_list(kind)]
    columns = choose_columns(
        sketch, options, replace(expected, feature_names=None, n_features=None) if lists else expected
    )
    width, names = len(columns.features), columns.feature_names
    if set(lists) & set(columns.features):
        if width > 1:
            raise InputError(
                f"{file.name}: column {schema.names[lists[0]]!r} holds lists, so it must be the only "
                "feature; leave out the others with --ignore-column"
            )
        width, names = len(head.column(columns.features[0])[0].as_py() or ()), None
        check_features(width, file.name)
    screen = Screen(file.name, options.on_error == "skip", columns.labels_from, expected.classes or (), names)

    parts: list[_ParquetPart] = []
    groups: list[int] = []
    first = stop = 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        stop += metadata.row_group(group).num_rows
        if group == metadata.num_row_groups - 1 or (
            file.seekable and 8 * width * (stop - first) >= PART_BYTES
        ):
            parts.append(
                _ParquetPart(file, tuple(groups), first, tuple(schema.names), columns, width, screen)
            )
            groups, first = [], stop
    return Reading(
        file.name, "Parquet", width, tuple(parts), columns.labels_from, names, None, stop, columns.notes
    )
