"""JSON Lines: an object on each line, parsed by Arrow."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.values import whole
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.screening import RawBlock
from rvfldl_dask.storage._readers.tables import TableFile
from rvfldl_dask.storage._readers.text import Extent, LineBlock, TextFile, parse_runs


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


def _json_blocks(
    text: TextFile, extent: Extent, schema: pa.Schema, columns: Collection[int]
) -> Iterator[RawBlock]:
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
            arrays = [found.get(schema[at].name, pa.nulls(len(lines), schema[at].type)) for at in columns]
            table = pa.table(arrays, list(map(str, columns)))
            yield RawBlock(table, place=block.places(lines), faults=faults)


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
    extents = text.extents(Extent(), options.on_error == "skip")
    parts = [partial(_json_blocks, text, extent, pa.schema(types)) for extent in extents]
    return TableFile(text.file.name, "JSON Lines", list(head), list(head.values()), parts, notes=text.notes)
