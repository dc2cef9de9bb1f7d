"""CSV and other delimited text. A block of regular rows is parsed into its types, and any other into text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise

import pyarrow as pa
from pyarrow import csv

from rvfldl_dask.storage._columns.decimal_mark import Mark, find_mark
from rvfldl_dask.storage._columns.number import is_number
from rvfldl_dask.storage._columns.values import NULLS
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.layout import Dialect, find_dialect
from rvfldl_dask.storage._readers.screening import RawBlock
from rvfldl_dask.storage._readers.splitting import TextRow, mark_unclosed, split_rows, tidy
from rvfldl_dask.storage._readers.tables import TableFile
from rvfldl_dask.storage._readers.text import BLOCK_BYTES, Extent, LineBlock, TextFile
from rvfldl_dask.storage._readers.types import Expected
from rvfldl_dask.storage._words import is_total


@dataclass(frozen=True)
class _DelimitedPart:
    text: TextFile
    extent: Extent
    dialect: Dialect
    decimal: str
    keeps_gaps: bool  # whether a row of empty cells is a sample, as it is where each row gets a prediction
    last: bool
    known: frozenset[str]  # words such as "sum" that are values in this file

    def __call__(self, types: Mapping[int, pa.DataType]) -> Iterator[RawBlock]:
        # Arrow spends time on each column of a block, so wide rows get long blocks. Narrow ones get short
        # blocks, because each row's label is padded to the longest.
        width = self.dialect.width
        size = min(max(BLOCK_BYTES, width * BLOCK_BYTES >> 10), 4 * BLOCK_BYTES, width * 2**17)
        for block, following in pairwise(chain(self.text.blocks(self.extent, size), [None])):
            assert block is not None
            table = self._typed(block, types)
            if table is None and pa.int32() in types.values():
                # Integers parse faster, so they are kept to until a fraction comes.
                floats = {column: pa.float64() if of == pa.int32() else of for column, of in types.items()}
                if (table := self._typed(block, floats)) is not None:
                    types = floats
            raw = self._untyped(block, types) if table is None else self._regular(block, table)
            yield self._without_totals(block, raw) if self.last and following is None else raw

    def _typed(self, block: LineBlock, types: Mapping[int, pa.DataType]) -> pa.Table | None:
        dialect = self.dialect
        data = tidy(block.data, dialect.delimiter)
        names, kept = list(map(str, range(dialect.width))), {str(at): of for at, of in types.items()}
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=False, block_size=2**30, column_names=names),
                csv.ParseOptions(delimiter=dialect.delimiter),
                csv.ConvertOptions(
                    column_types=kept, include_columns=[*kept], null_values=NULLS, decimal_point=self.decimal
                ),
            )
        except pa.ArrowInvalid:
            return None
        last = data[data.rfind(b"\n", 0, -1) + 1 :]
        swallowed = b'"' in data and (table.num_rows != block.n_lines or last.count(b'"') % 2)
        if swallowed and mark_unclosed(data, dialect.delimiter) != data:
            return None
        if self.keeps_gaps and dialect.width == 1 and table.num_rows != block.n_lines:
            return None
        # A full column of numbers shows that no row is blank, or the header again where files were joined.
        if any(
            pa.types.is_primitive(column.type) and not column.null_count for column in table.itercolumns()
        ):
            return table
        blank = rb'[ \t"%s]+\r?\n' % re.escape(dialect.delimiter.encode())
        header = b"".join(rb"\W*+" + re.escape(name.encode()) for name in (dialect.header or ())[:3])
        return None if re.search(rb"\n(?:%s|%s)" % (blank, header or blank), b"\n" + data) else table

    def _rows(self, data: bytes) -> list[TextRow]:
        """The rows of data: not comments, nor the header again."""
        width, header = self.dialect.width, self.dialect.header
        return [
            row
            for row in split_rows(data, self.dialect.delimiter, self.text.file.name, width * self.keeps_gaps)
            if not (
                row.cells[0][:1] == "#"
                and len(row.cells) != width
                and not any(map(is_number, row.cells[1:3]))
            )
            and (row.cells != header or all(map(is_number, filter(None, row.cells))))
        ]

    def _regular(self, block: LineBlock, table: pa.Table) -> RawBlock:
        if table.num_rows == block.n_lines:
            return RawBlock(table, place=block.place)
        rows = cache(partial(self._rows, block.data))
        return RawBlock(table, place=lambda row, exact: block.place(rows()[row].line, exact))

    def _untyped(self, block: LineBlock, types: Mapping[int, pa.DataType]) -> RawBlock:
        rows, width, faults = self._rows(block.data), self.dialect.width, {}
        blank = {column for column, of in types.items() if of == pa.null()}
        for at, row in enumerate(rows):
            count = len(row.cells)
            if (
                row.fault
                or any(row.cells[width:])
                or not blank.issuperset(range(count, self.dialect.least_width))
            ):
                faults[at] = (
                    row.fault or f"{count} value{'s' * (count != 1)} where the other rows have {width}"
                )
        cells = [
            ("",) * width if at in faults else (*row.written, *[""] * (width - len(row.written)))
            for at, row in enumerate(rows)
        ]
        table = pa.table(
            {str(column): pa.array([row[column] for row in cells], pa.string()) for column in types}
        )
        return RawBlock(table, place=block.places([row.line for row in rows]), faults=faults)

    def _without_totals(self, block: LineBlock, raw: RawBlock) -> RawBlock:
        """A last row that says Total, where no other row of the part does, is no sample."""
        last = self._rows(block.data.rstrip().rpartition(b"\n")[2])
        for word in (cell for row in last for cell in row.cells if is_total(cell) and cell not in self.known):
            if sum(other.data.count(word.encode()) for other in self.text.blocks(self.extent)) == 1:
                fault = f"the last row says {word!r}, like a row of totals"
                return replace(raw, faults=raw.faults | {raw.n_rows - 1: fault})
        return raw


def open_delimited(text: TextFile, lines: list[bytes], options: ReadOptions, expected: Expected) -> TableFile:
    dialect, columns = find_dialect(text.file.name, lines, options, expected.feature_names or ())
    decimal = options.decimal or expected.decimal
    mark = Mark(decimal) if decimal else find_mark(columns, dialect.delimiter)

    def is_whole(line: bytes) -> bool:
        """A line from inside a quoted value has too few delimiters or an odd quote."""
        return line.count(dialect.delimiter.encode()) >= dialect.width - 1 and not line.count(b'"') % 2

    extents = [Extent(sum(map(len, lines[: dialect.first_line])), None, dialect.first_line + 1)]
    if not dialect.multiline:
        extents = text.extents(extents[0], options.on_error == "skip", is_whole)
    values = {cell for column in columns[:200] for cell in column[:-1]}
    known = frozenset(filter(is_total, values.union(expected.classes or ())))
    part = partial(
        _DelimitedPart, dialect=dialect, decimal=mark.decimal or ".", keeps_gaps=expected.labels == "ignored"
    )
    parts = [part(text, extent, last=extent is extents[-1], known=known) for extent in extents]
    notes = (*text.notes, *mark.notes, *dialect.notes)
    return TableFile(
        text.file.name,
        "delimited text",
        dialect.header,
        columns,
        parts,
        mark.decimal,
        notes,
        delimiter=dialect.delimiter,
    )
