"""Tables that a library reads into columns: Parquet, JSON Lines, ARFF and workbooks."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache, partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns import whole
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers.cells import infer_cells
from rvfldl_dask.storage._readers.delimited import open_delimited
from rvfldl_dask.storage._readers.files import File
from rvfldl_dask.storage._readers.limits import PART_BYTES, check_columns, check_whole, table_rows
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.screening import RawBlock, numbered
from rvfldl_dask.storage._readers.tables import TableFile
from rvfldl_dask.storage._readers.text import Extent, LineBlock, TextFile, parse_runs
from rvfldl_dask.storage._readers.types import NOTHING_EXPECTED
from rvfldl_dask.storage._readers.vectors import VectorColumn, is_vector
from rvfldl_dask.storage._readers.words import LABEL_WORDS, listed, plain

Types = Mapping[int, pa.DataType]


@contextmanager
def open_parquet_file(file: File) -> Iterator[Any]:
    from pyarrow import parquet

    # Without a buffer size Arrow loads each column of a row group whole.
    with file.open_random() as stream:
        size = 2**19 if file.cache else 2**16
        yield parquet.ParquetFile(stream, buffer_size=size, pre_buffer=False, page_checksum_verification=True)


def _parquet_blocks(file: File, groups: range, first: int, size: int, types: Types) -> Iterator[RawBlock]:
    with open_parquet_file(file) as source:
        names = source.schema_arrow.names
        wanted = [names[column] for column in types]
        for batch in source.iter_batches(size, groups, wanted, use_threads=False):
            yield RawBlock(pa.table(batch.select(wanted)), None, numbered(file.name, first))
            first += batch.num_rows


def open_parquet(file: File, options: ReadOptions) -> TableFile:
    with open_parquet_file(file) as source:
        metadata, schema = source.metadata, source.schema_arrow
        check_columns(len(schema), file.name)
        if not metadata.num_rows:
            raise InputError(f"{file.name} is empty: it has no rows")
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.name} has several columns of the same name")
        wide = any(pa.types.is_nested(of) or "binary" in str(of) for of in schema.types)
        size = 256 if wide else min(2000, max(16, table_rows(8 * len(schema))))
        head = next(source.iter_batches(size, use_threads=False)).columns
    width = len(schema)
    for column in filter(is_vector, head):
        with suppress(InputError):  # the column may yet be left out
            width += VectorColumn.of(0, column, file.name, options, NOTHING_EXPECTED).width
    # Arrow spends time on each column of a batch, so many columns get more rows than a table's share.
    size, parts = max(table_rows(8 * width), min(256, len(schema) // 16)), []
    start = first = stop = 0
    for group in range(metadata.num_row_groups):
        stop += metadata.row_group(group).num_rows
        if group == metadata.num_row_groups - 1 or (
            file.seekable and 8 * width * (stop - first) >= PART_BYTES
        ):
            parts.append(partial(_parquet_blocks, file, range(start, group + 1), first, size))
            start, first = group + 1, stop
    stated = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [
        at
        for at, name in enumerate(schema.names)
        if name.startswith("__index_level_") or (name in stated and plain(name) not in LABEL_WORDS)
    ]
    return TableFile(file.name, "Parquet", schema.names, head, parts, n_rows=stop, index_columns=index)


def _json_runs(block: LineBlock, texts: Sequence[str]) -> Iterator[tuple[list[int], pa.Table | ValueError]]:
    """Runs of objects with their lines. A nested object gives columns such as `address.city`."""
    from pyarrow import json

    def parse(data: bytes) -> pa.Table:
        if b"NaN" in data:  # Python writes it, and JSON lacks it
            data = re.sub(rb'("(?:[^"\\\n]|\\.)*+")|NaN', lambda match: match[1] or b"null", data)
        how = json.ParseOptions(pa.schema([(name, pa.string()) for name in texts if "." not in name]))
        table = json.read_json(pa.BufferReader(data), json.ReadOptions(False, 2**30), how)
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        return table

    lines = {at: line for at, line in enumerate(block.data.split(b"\n")) if line.strip()}
    places = iter(lines)
    for run in parse_runs(list(lines.values()), parse):
        yield list(islice(places, 1 if isinstance(run, ValueError) else run.num_rows)), run


def _json_blocks(text: TextFile, extent: Extent, schema: pa.Schema, types: Types) -> Iterator[RawBlock]:
    texts = [field.name for field in schema if field.type == pa.string()]
    for block in text.blocks(extent, quoted=False):
        for lines, run in _json_runs(block, texts):
            found, faults = {}, {}
            if isinstance(run, ValueError):
                faults[0] = f"not JSON like the other lines ({run})"
            else:
                found = {name: run[name] for name in run.column_names if run[name].null_count < len(run)}
            for name in found.keys() - set(schema.names):
                rows = np.flatnonzero(found[name].is_valid()).tolist()
                faults |= dict.fromkeys(rows, f"the key {name!r} is in none of the first lines")
            columns = [found.get(schema[at].name, pa.nulls(len(lines), schema[at].type)) for at in types]
            yield RawBlock(pa.table(columns, list(map(str, types))), None, block.places(lines), faults)


def open_json_lines(text: TextFile, options: ReadOptions) -> TableFile:
    runs = [run for _, run in _json_runs(next(text.blocks(Extent(), quoted=False)), ())]
    tables = [run for run in runs if isinstance(run, pa.Table)]
    if 2 * len(tables) <= len(runs):
        raise InputError(f"{text.file.name} is JSON, but not one object on each line; save it as JSON Lines")
    # A stray value of another type splits a column, so each column's longest run shows its type.
    head = {name: pa.nulls(0) for table in tables for name in table.column_names}
    for table in sorted(tables, key=len):
        head |= {name: whole(table[name])[:2000] for name in table.column_names}
    # Arrow makes times of some strings, but an ID must stay as it is.
    types = {name: pa.string() if pa.types.is_timestamp(c.type) else c.type for name, c in head.items()}
    # JSON has no type for dates, and many programs write decimals as strings.
    for name in [name for name, column in head.items() if column.type == pa.string()]:
        if infer_cells(cells := head[name].fill_null("").to_pylist()).look in ("time", "fraction"):
            head[name] = cells
    extents = text.extents(Extent(), options.on_error == "skip")
    parts = [partial(_json_blocks, text, extent, pa.schema(types)) for extent in extents]
    return TableFile(text.file.name, "JSON Lines", list(head), list(head.values()), parts, notes=text.notes)


@lru_cache(1)
def _load_arff(text: TextFile) -> pa.Table:
    import arff

    check_whole(8 * text.file.size, f"{text.file.name}, an ARFF file,", "save it as CSV")
    content = b"".join(block.data for block in text.blocks(Extent(), quoted=False)).decode("utf-8-sig")
    # The library lacks dates, and would cut the fraction off an "integer".
    attribute = r"""(?im)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)"""
    content = re.sub(attribute + r"date\b.*", r"\1string", re.sub(attribute + "integer", r"\1real", content))
    try:
        found = arff.loads(content)
    except arff.ArffException as error:
        raise InputError(f"{text.file.name} is not valid ARFF: {error}") from None
    types = [pa.float64() if of in ("REAL", "NUMERIC") else pa.string() for _, of in found["attributes"]]
    columns = [pa.array([row[at] for row in found["data"]], of) for at, of in enumerate(types)]
    return pa.table(columns, [name for name, _ in found["attributes"]])


def _arff_blocks(text: TextFile, types: Types) -> Iterator[RawBlock]:
    table = _load_arff(text).select(list(types))
    for start in range(0, len(table), step := table_rows(8 * len(types))):
        yield RawBlock(table[start : start + step], None, numbered(text.file.name, start))


def open_arff(text: TextFile) -> TableFile:
    if not len(table := _load_arff(text)):
        raise InputError(f"{text.file.name} is empty: it has no rows")
    head, parts = [whole(column)[:2000] for column in table.columns], [partial(_arff_blocks, text)]
    found = TableFile(text.file.name, "ARFF", table.column_names, head, parts, notes=text.notes)
    return replace(found, n_rows=len(table), label_column=len(head) - 1)


@lru_cache(1)
def _sheet_as_csv(file: File, wanted: str | None) -> tuple[bytes, list[str]]:
    """A sheet, by default the largest, and the names of all that have cells, its own first."""
    from python_calamine import CalamineError, CalamineWorkbook

    check_whole(20 * file.size, f"{file.name}, a workbook,", "save it as CSV")
    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
    except CalamineError as error:
        raise InputError(f"{file.name} is no workbook that can be read ({error}); save it as CSV") from None
    sizes = {
        sheet.name: sheet.height * sheet.width for sheet in map(book.get_sheet_by_name, book.sheet_names)
    }
    names = sorted(filter(sizes.get, sizes), key=lambda name: (name != wanted, -sizes[name]))
    if not names or wanted not in (None, *names):
        raise InputError(
            f"{file.name} has no cells in {wanted or 'any sheet'}; its sheets are {listed(book.sheet_names)}"
        )
    sheet, text = book.get_sheet_by_name(names[0]), io.StringIO()
    text.write("\n" * (sheet.start or (0, 0))[0])  # so that lines have the numbers of the rows
    for row in sheet.to_python():
        values = (value.total_seconds() if isinstance(value, timedelta) else value for value in row)
        csv.writer(text, lineterminator="\n").writerow(map(label_text, values))
    return text.getvalue().encode(), names


@dataclass(frozen=True, eq=False)
class _Sheet(File):
    """A workbook's sheet as CSV, since people lay out the two alike: titles, a header, totals."""

    book: Any = None

    @contextmanager
    def open(self, buffer: int = 0) -> Iterator[IO[bytes]]:
        yield io.BytesIO(_sheet_as_csv(self.book, self.member)[0])


def open_workbook(file: File, options: ReadOptions) -> TableFile:
    chosen, *others = _sheet_as_csv(file, options.x_key)[1]
    notes = (f"reading the sheet {chosen}, not {listed(others)} (--x-key chooses)",) * bool(others)
    text = TextFile(_Sheet(file.url, file.name, 0, None, True, options.x_key, file), notes=notes)
    table = open_delimited(text, text.head(options.skip_rows or 0), replace(options, delimiter=","), ())
    return replace(table, format="workbook")
