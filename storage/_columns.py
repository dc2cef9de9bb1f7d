"""A table's typed columns, and the matrix of float64 that models see of them.

A number is its value, a time is its seconds since 1970, and a category is its key: a hash of its text. Keys
need no shared vocabulary, so every copy of a table gives the same matrix. A missing value is NaN.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray
from pyarrow import compute as pc

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._labels import label_text

ColumnKind = Literal["number", "category", "time"]
Array = NDArray[Any]

TIME = pa.timestamp("us")
CATEGORY = pa.dictionary(pa.int32(), pa.string())
_CLOCK = r"[T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)$"
_ISO_TIME = rf"^\s*(\d{{4}}-\d\d-\d\d({_CLOCK}({_ZONE})?)?)?\s*$"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def category_keys(texts: Iterable[str]) -> Array:
    """Each text's key: 52 bits of its hash, which float64 holds exactly. Empty text is missing."""
    keys = (xxhash.xxh3_64_intdigest(text.encode()) >> 12 if text else np.nan for text in texts)
    return np.fromiter(keys, np.float64)


def is_text(of: pa.DataType) -> bool:
    return pa.types.is_string(of) or pa.types.is_large_string(of) or pa.types.is_string_view(of)


def is_numeric(of: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(of) for test in tests)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column in one piece, without a copy where it has only one."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def kind_of_column(column: pa.Array | pa.ChunkedArray) -> ColumnKind | None:
    """None for a type that is no feature. Text is a time if all of it is ISO 8601, as it would be in CSV."""
    of = column.type
    if pa.types.is_dictionary(of):
        return "category" if kind_of_column(whole(column).dictionary) else None
    if is_text(of):
        texts = column.cast(pa.large_string())
        dated = (pc.all(pc.match_substring_regex(part, _ISO_TIME)).as_py() for part in (texts[:100], texts))
        timed = False not in dated and pc.any(pc.match_substring(texts, "-")).as_py()
        return "time" if timed else "category"
    if pa.types.is_timestamp(of) or pa.types.is_date(of):
        return "time"
    numeric = is_numeric(of) or pa.types.is_null(of) or pa.types.is_duration(of) or pa.types.is_time(of)
    return "number" if numeric else None


def kinds_of(table: pa.Table) -> tuple[ColumnKind, ...]:
    """Each column's kind. Booleans, durations and times of day are numbers, the last two in seconds."""
    kinds = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (kind := kind_of_column(column)) is None:
            raise InputError(f"column {name!r} holds {column.type}, which is not a number, text or a time")
        kinds.append(kind)
    return tuple(kinds)


def cast_or_null(column: pa.Array, cast: Callable[[pa.Array], pa.Array], to: pa.DataType) -> pa.Array:
    """Cast, with a null for each value that fails. Arrow's errors name no row, so they are found by halving."""
    try:
        return cast(column)
    except pa.ArrowInvalid:
        if len(column) == 1:
            return pa.nulls(1, to)
    half = len(column) // 2
    return pa.concat_arrays([cast_or_null(part, cast, to) for part in (column[:half], column[half:])])


def only_matching(texts: pa.Array, pattern: str) -> pa.Array:
    """The texts, with a null for each that does not match."""
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, pa.nulls(len(texts), texts.type))


def iso_times(texts: pa.Array) -> pa.Array:
    """Times in ISO 8601, zoned ones in UTC; a null for any other text."""
    texts = pc.replace_substring_regex(only_matching(texts, _ISO_TIME), r"(\.\d{6})\d+", r"\1")
    zoned = only_matching(texts, _CLOCK + _ZONE)
    naive = pc.if_else(zoned.is_valid(), pa.nulls(len(texts), texts.type), only_matching(texts, "-"))
    return pc.coalesce(
        cast_or_null(naive, lambda part: part.cast(TIME), TIME),
        cast_or_null(zoned, lambda part: part.cast(pa.timestamp("us", "UTC")).cast(TIME), TIME),
    )


def _categories(column: pa.Array) -> pa.Array:
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    found = encoded.dictionary
    if not is_text(found.type):
        texts = ["" if item is None or item != item else label_text(item) for item in found.to_pylist()]
        found = pa.array(texts, pa.string())
    # Padding, separate accents and the ".0" that pandas gives to whole numbers are a writer's habits.
    names = pc.utf8_trim_whitespace(found.cast(pa.string()))
    if not pc.all(pc.string_is_ascii(names)).as_py():
        names = pc.utf8_normalize(names, "NFC")
    if pc.any(pc.ends_with(names, "0")).as_py():
        names = pc.replace_substring_regex(names, r"^(-?\d+)\.0+$", r"\1")
    indices = encoded.indices.cast(pa.int32())
    if names.null_count or not names.equals(found) or pc.min(pc.binary_length(names)).as_py() == 0:
        merged = only_matching(names, "(?s).").dictionary_encode()
        indices, names = merged.indices.take(indices), merged.dictionary
    return pa.DictionaryArray.from_arrays(indices, names, safe=False)


def _numbers(column: pa.Array) -> pa.Array:
    of = column.type
    if pa.types.is_integer(of) or pa.types.is_float32(of) or pa.types.is_float64(of):
        return column
    if pa.types.is_duration(of) or pa.types.is_time(of):
        ticks = column.view(pa.int32() if of.bit_width == 32 else pa.int64())
        return pc.divide(ticks.cast(pa.float64(), safe=False), float(_PER_SECOND[of.unit]))
    if pa.types.is_decimal(of):
        column = column.cast(pa.string())  # the direct cast can miss the nearest float
    return column.cast({pa.bool_(): pa.uint8(), pa.float16(): pa.float32()}.get(of, pa.float64()))


def _parsed(texts: pa.Array, kind: ColumnKind) -> pa.Array:
    if kind == "time":
        return iso_times(texts)
    for word, digit in (("false", "0"), ("true", "1")):
        texts = pc.replace_substring_regex(texts, f"(?i)^{word}$", digit)
    numerals = only_matching(texts, r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)$")
    return numerals.cast(pa.float64())


def conform_column(column: pa.Array | pa.ChunkedArray, kind: ColumnKind) -> tuple[pa.Array, list[int]]:
    """The column in its kind's own type, and the rows whose values are not of that kind, which become null.

    A number is an integer, float32 or float64; a category is `CATEGORY`, with distinct texts, none of them
    empty; a time is `TIME`.
    """
    column = whole(column)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_dictionary(column.type) and kind != "category":
        return conform_column(column.dictionary_decode(), kind)
    if kind == "number" and is_numeric(column.type):
        return _numbers(column), []
    if kind == "category" and column.null_count < len(column) and kind_of_column(column[:0]):
        return _categories(column), []
    if is_text(column.type) and kind != "category":
        column = only_matching(pc.utf8_trim_whitespace(column), "(?s).")
        found = _parsed(column, kind)
    elif kind != "category" and kind == kind_of_column(column):
        return column.cast(TIME, safe=False) if kind == "time" else _numbers(column), []
    else:
        found = pa.nulls(len(column), {"number": pa.float64(), "category": CATEGORY, "time": TIME}[kind])
    lost = pc.and_not(found.is_null(), column.is_null(nan_is_null=True))
    return found, pc.indices_nonzero(lost).to_pylist()


def conform(table: pa.Table, kinds: Sequence[ColumnKind]) -> pa.Table:
    """The table with each column in its kind's own type, as `conform_column` describes."""
    columns = []
    for name, column, kind in zip(table.column_names, table.columns, kinds, strict=True):
        found, bad = conform_column(column, kind)
        if bad:
            value = str(column[bad[0]].as_py())[:40]
            raise InputError(f"column {name!r}, row {bad[0]} (counted from 0): {value!r} is not a {kind}")
        columns.append(found)
    return pa.Table.from_arrays(columns, table.column_names)


def as_numpy(column: pa.Array) -> Array:
    """A column of integers or floats, with NaN for a null. Unlike `to_numpy`, it does not import pandas."""
    return pa.record_batch([column], [""]).to_tensor(null_to_nan=column.null_count > 0).to_numpy()[:, 0]


def _floats(column: pa.Array) -> Array:
    if column.type == TIME:
        return as_numpy(column.view(pa.int64())) / 1e6
    if column.type != CATEGORY:
        return as_numpy(column)
    keys = category_keys([*column.dictionary.to_pylist(), ""])
    return keys[np.nan_to_num(as_numpy(column.indices), nan=-1).astype(np.intp)]


def conformed_matrix(table: pa.Table) -> Array:
    """The matrix of a table that `conform` gave."""
    X = np.empty((table.num_rows, table.num_columns))
    for at, column in enumerate(table.columns if table.num_rows else ()):
        X[:, at] = _floats(whole(column))
    X[np.isnan(X)] = np.nan  # one bit pattern, since rows are hashed
    return X


def to_matrix(table: pa.Table, kinds: Sequence[ColumnKind]) -> Array:
    """The table as float64 of shape (n, d). A value that is not of its column's kind is an `InputError`."""
    return conformed_matrix(conform(table, kinds))


def category_names(table: pa.Table, kinds: Sequence[ColumnKind]) -> dict[float, str]:
    """The text of each key that the table's categories have."""
    columns = (column for column, kind in zip(table.columns, kinds, strict=True) if kind == "category")
    texts = [text for at in columns for text in conform_column(at, "category")[0].dictionary.to_pylist()]
    return dict(zip(category_keys(texts).tolist(), texts, strict=True))
