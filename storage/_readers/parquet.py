"""Parquet, with each column in the type that its writer meant."""

import base64
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._limits import PART_BYTES, check_columns, table_rows
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.files import File
from rvfldl_dask.storage._readers.screening import RawBlock, numbered
from rvfldl_dask.storage._readers.tables import TableFile
from rvfldl_dask.storage._readers.types import NOTHING_EXPECTED
from rvfldl_dask.storage._readers.vectors import VectorColumn, is_vector
from rvfldl_dask.storage._words import LABEL_WORDS, plain

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

Restore = Callable[[pa.Array], pa.Array]


@contextmanager
def _open(file: File) -> Iterator[tuple["ParquetFile", bool]]:
    """The file, and whether it is a converted copy."""
    from pyarrow.parquet import ParquetFile

    reader = partial(
        ParquetFile,
        buffer_size=2**19 if file.cache else 2**16,  # or Arrow loads each column of a row group whole
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap round after 2262
    )
    with file.open_random() as stream:
        try:
            source = reader(stream)
        except pa.ArrowNotImplementedError as error:
            if "more than 64 bits" not in str(error):
                raise
        else:
            yield source, False
            return
    with TemporaryFile() as copy:
        _copy_without_int128(file, copy)
        yield reader(copy), True


def _copy_without_int128(file: File, copy: IO[bytes]) -> None:
    """Polars writes integers of 128 bits, and Arrow has none. Past 38 digits they are hashes: text."""
    import polars as pl

    with file.open_random(local=True) as stream:
        frame, wide = pl.scan_parquet(stream), pl.col(pl.Int128, pl.UInt128)
        fits = frame.select((wide.cast(pl.Float64).abs() < 1e38).all()).collect().row(0, named=True)
        frame.cast({name: pl.Decimal(38, 0) if fits[name] else pl.String for name in fits}).sink_parquet(copy)


def count_rows(file: File) -> int:
    with _open(file) as (source, _):
        return source.metadata.num_rows


def _period_starts(frequency: str, column: pa.Array) -> pa.Array:
    import pandas as pd

    ordinals = getattr(column, "storage", column).fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _restorer(written: pa.Field, head: pa.Array) -> Restore | None:
    """What gives a column back the type that Parquet lacks. `written` is its field in the writer's table."""
    extension = written.metadata or {}
    if extension.get(b"ARROW:extension:name") == b"pandas.period":
        return partial(_period_starts, json.loads(extension[b"ARROW:extension:metadata"])["freq"])
    if getattr(written.type, "extension_name", None) == "pandas.period":  # once pandas has registered it
        return partial(_period_starts, written.type.freq)
    if "binary" in str(head.type) and not pa.types.is_nested(head.type) and not is_vector(head):
        with suppress(pa.ArrowException):  # Impala and older Hive do not mark text as such
            head.cast(pa.large_string())
            return methodcaller("cast", pa.large_string()) if head.null_count < len(head) else None
    return methodcaller("dictionary_encode") if pa.types.is_dictionary(written.type) else None


def _blocks(
    file: File,
    groups: range | None,
    first: int,
    size: int,
    restore: Mapping[int, Restore],
    columns: Collection[int],
) -> Iterator[RawBlock]:
    with _open(file) as (source, _):
        names = source.schema_arrow.names
        wanted = [names[at] for at in columns]
        for batch in source.iter_batches(size, groups, wanted, use_threads=False):
            arrays = [restore[at](batch[names[at]]) if at in restore else batch[names[at]] for at in columns]
            yield RawBlock(pa.table(arrays, wanted), place=numbered(file.name, first))
            first += batch.num_rows


def open_parquet(file: File, options: ReadOptions) -> TableFile:
    with _open(file) as (source, copied):
        metadata, schema = source.metadata, source.schema_arrow
        check_columns(len(schema), file.name)
        if not metadata.num_rows:
            raise InputError(f"{file.name} is empty: it has no rows")
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.name} has several columns of the same name")
        wide = any(pa.types.is_nested(of) or "binary" in str(of) for of in schema.types)
        size = 256 if wide else min(2000, max(16, table_rows(8 * len(schema))))
        head = next(source.iter_batches(size, use_threads=False)).columns
    encoded = (metadata.metadata or {}).get(b"ARROW:schema")
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))) if encoded else schema
    fields = written if written.names == schema.names else schema
    restore = {at: found for at, field in enumerate(fields) if (found := _restorer(field, head[at]))}
    head = [restore[at](column) if at in restore else column for at, column in enumerate(head)]
    width = len(schema)
    for column in filter(is_vector, head):
        with suppress(InputError):  # the column may yet be left out
            width += VectorColumn.of(0, column, file.name, options, NOTHING_EXPECTED).width
    # Arrow spends time on each column of a batch, so many columns get more rows than a table's share.
    size, parts = max(table_rows(8 * width), min(256, len(schema) // 16)), []
    start = first = stop = 0
    for group in range(metadata.num_row_groups):
        stop += metadata.row_group(group).num_rows
        full = file.seekable and not copied and 8 * width * (stop - first) >= PART_BYTES
        if full or group == metadata.num_row_groups - 1:
            groups = None if copied else range(start, group + 1)
            parts.append(partial(_blocks, file, groups, first, size, restore))
            start, first = group + 1, stop
    stated = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [
        at
        for at, name in enumerate(schema.names)
        if name.startswith("__index_level_") or (name in stated and plain(name) not in LABEL_WORDS)
    ]
    return TableFile(file.name, "Parquet", schema.names, head, parts, index_columns=index)
