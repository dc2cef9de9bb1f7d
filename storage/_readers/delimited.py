"""CSV and other delimited text. Arrow parses clean blocks; the rest is read line by line, to name faults."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from pyarrow import csv

from rvfldl_dask.storage._readers import labels
from rvfldl_dask.storage._readers.arrow import matrix
from rvfldl_dask.storage._readers.columns import Columns, choose_columns
from rvfldl_dask.storage._readers.dialect import Dialect, sniff
from rvfldl_dask.storage._readers.numbers import MISSING, is_number, parse
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.records import Record, records, strip
from rvfldl_dask.storage._readers.screening import Rows, Screen, narrowest
from rvfldl_dask.storage._readers.text import Extent, LineNumbers, Text
from rvfldl_dask.storage._readers.types import Array, Expected, Reading, Table

_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_BLOCK_BYTES = 2**21
_FEWEST_BYTES = 2**16  # below this, halving a block to get round a fault costs more than it saves


@dataclass
class _Parsed:
    """Rows of numbers (the features, then any one-hot columns), and the labels if they are one column."""

    numbers: Array
    labels: Array | None
    faults: dict[int, str] = field(default_factory=dict)


class _Parser:
    """Parses the blocks of one part. Integers parse faster, so it keeps to them until a fraction comes."""

    def __init__(self, part: "_TextPart") -> None:
        self._dialect, self._columns, self._blank = part.dialect, part.columns, set(part.columns.blank)
        self._titles, self._bools, self._whole = part.screen.columns or (), part.bools, part.whole
        self._counted = part.numeric_labels
        one_column = len(part.columns.labels) == 1
        self._label = part.columns.labels[0] if one_column else None
        self._numeric = part.columns.features + ([] if one_column else part.columns.labels)
        self._names = [str(column) for column in range(part.dialect.width)]
        self._parse_options = csv.ParseOptions(delimiter=part.dialect.delimiter)
        self._convert = cache(self._convert_options)
        self._read_options = csv.ReadOptions(use_threads=False, block_size=2**30, column_names=self._names)

    def _convert_options(self, whole: bool) -> csv.ConvertOptions:
        number = pa.int32() if whole else pa.float64()
        types = {str(column): pa.bool_() if column in self._bools else number for column in self._numeric}
        if self._label is not None:
            types[str(self._label)] = pa.dictionary(pa.int32(), pa.string())
        types |= {str(column): pa.binary(0) for column in self._blank}
        return csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[],
            decimal_point=self._dialect.decimal,
        )

    def pieces(self, block: bytes, before: int = 0) -> Iterator[tuple[int, bytes, _Parsed]]:
        """Parse a block, in pieces if it has faults. Each comes with the number of lines before it."""
        parsed = self._quickly(block)
        middle = block.find(b"\n", len(block) // 2) + 1
        if parsed is None and _FEWEST_BYTES < middle < len(block) and not block.count(b'"', 0, middle) % 2:
            yield from self.pieces(block[:middle], before)
            yield from self.pieces(block[middle:], before + block.count(b"\n", 0, middle))
        else:
            yield before, block, parsed or self._carefully(block)

    def _quickly(self, block: bytes) -> _Parsed | None:
        quoted = b'"' in block
        if quoted and block.count(b'"') % 2:
            return None
        if self._dialect.delimiter == " " and not quoted:
            block = _single_spaced(block)
        table = self._read(block, self._whole)
        if table is None and self._whole and (table := self._read(block, whole=False)) is not None:
            self._whole = False
        if table is None or not table.num_rows:
            return None
        # Arrow lets an unclosed quote swallow the lines that follow.
        if quoted and table.num_rows != block.count(b"\n") + (not block.endswith(b"\n")):
            return None
        (batch,) = table.combine_chunks().to_batches()
        numbers = matrix(batch.select(range(len(self._numeric))))
        if self._label is None:
            return _Parsed(numbers, None)
        column = batch.column(len(self._numeric))
        texts = column.dictionary.to_pylist()
        # After a space, Arrow takes a quote for part of the value.
        if quoted and any(text[:1].isspace() and '"' in text for text in texts):
            return None
        return self._labelled(numbers, texts, np.from_dlpack(column.indices), {})

    def _read(self, block: bytes, whole: bool) -> pa.Table | None:
        try:
            return csv.read_csv(
                pa.BufferReader(block), self._read_options, self._parse_options, self._convert(whole)
            )
        except pa.ArrowInvalid:
            return None

    def _labelled(self, numbers: Array, texts: list[str], places: Array, faults: dict[int, str]) -> _Parsed:
        """Add the labels: each row's is `texts[place]`."""
        texts = [strip(text) for text in texts]
        if self._dialect.decimal == ",":
            texts = [text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text for text in texts]
        # NA may be a class anywhere, but among numbers NaN is how numpy and pandas say that there is none.
        absent = [
            at for at, text in enumerate(texts) if not text or (self._counted and text.lower() == "nan")
        ]
        for at in absent:
            texts[at] = "0"  # a number, so that the others stay numbers
        unlabelled = np.flatnonzero(np.isin(places, absent)).tolist() if absent else []
        faults = dict.fromkeys(unlabelled, labels.MISSING_LABEL) | faults
        return _Parsed(numbers, labels.from_texts(texts)[places], faults)

    def rows_of(self, block: bytes) -> Iterator[Record]:
        """The records that count as rows: not comments, nor the header again where files were joined."""
        width, header = self._dialect.width, self._dialect.header
        for record in records(block.splitlines(keepends=True), self._dialect.delimiter):
            cells = record.cells
            if cells and cells[0][:1] == "#" and len(cells) != width and not any(map(is_number, cells[1:3])):
                continue
            if tuple(cells) != header or all(map(is_number, filter(None, cells))):
                yield record

    def _carefully(self, block: bytes) -> _Parsed:
        rows: list[Array] = []
        texts, faults = [], {}
        for record in self.rows_of(block):
            values = self._values(record)
            if isinstance(values, str):
                faults[len(rows)] = values
            rows.append(np.zeros(len(self._numeric)) if isinstance(values, str) else np.array(values))
            texts.append("0" if isinstance(values, str) or self._label is None else record.cells[self._label])
        numbers = np.array(rows).reshape(len(rows), len(self._numeric))
        if self._label is None:
            return _Parsed(numbers, None, faults)
        return self._labelled(numbers, texts, np.arange(len(texts)), faults)

    def _values(self, record: Record) -> list[float] | str:
        """A record's numbers, or what is wrong with it."""
        cells, dialect = record.cells, self._dialect
        if record.fault:
            return record.fault
        short = dialect.width - len(cells)
        if any(cells[dialect.width :]) or any(
            dialect.width - 1 - back not in self._blank for back in range(short)
        ):
            return f"{len(cells)} value{'s' * (len(cells) != 1)} where the other rows have {dialect.width}"
        for column in self._blank:
            if column < len(cells) and cells[column]:
                return f"{cells[column][:40]!r} stands in column {column}, which is empty in the first rows"
        values = []
        for place, column in enumerate(self._numeric):
            value = parse(cells[column], dialect.decimal)
            if value is None:
                title = self._titles[place] if place < len(self._titles) else column
                if not any(map(is_number, cells)):
                    return "the row holds no numbers"
                if cells[column].lower() in MISSING:
                    return f"a missing value in column {title!r}"
                hint = " (see --decimal)" if is_number(cells[column]) else ""
                return f"{cells[column][:40]!r} in column {title!r} is not a number{hint}"
            values.append(value)
        return values


def _single_spaced(block: bytes) -> bytes:
    block = block.replace(b"\t", b" ").replace(b"\r", b"")
    while b"  " in block:
        block = block.replace(b"  ", b" ")
    return block.replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")


@dataclass(frozen=True)
class _TextPart:
    text: Text
    extent: Extent
    dialect: Dialect
    columns: Columns
    screen: Screen
    whole: bool
    bools: frozenset[int]
    numeric_labels: bool
    first: bool = True
    last: bool = True

    def tables(self) -> Iterator[Table]:
        return self.screen.tables(self._without_totals() if self.last else self._rows(), self.first)

    def _without_totals(self) -> Iterator[Rows]:
        """A last row whose label is Total, and the only one so labelled, sums the others and is no sample."""
        known, held = set(self.screen.known), None
        for rows in self._rows():
            if held is not None:
                if held.labels is not None and held.labels.dtype.kind == "U":
                    known |= set(filter(labels.is_total, set(held.labels.tolist())))
                yield held
            held = rows
        if held is None:
            return
        label = "" if held.labels is None or not len(held.X) else str(held.labels[-1])
        if labels.is_total(label) and label not in known and np.count_nonzero(held.labels == label) == 1:
            held.faults[len(held.X) - 1] = f"the last row is labelled {label!r}, like a row of totals"
        yield held

    def _rows(self) -> Iterator[Rows]:
        parser, dtype = _Parser(self), np.dtype(np.uint8)
        numbers = LineNumbers(self.text, self.extent, eager=self.screen.skip)
        width = len(self.columns.features)
        for offset, block in self.text.blocks(self.extent, _block_bytes(self.dialect.width), quoted=True):
            first_line = numbers.at(offset, block)
            for before, piece, parsed in parser.pieces(block):
                found, faults = parsed.labels, parsed.faults
                if len(self.columns.labels) > 1:
                    found, wrong = self.columns.decode(parsed.numbers[:, width:])
                    faults = wrong | faults
                X = narrowest(parsed.numbers[:, :width], dtype)
                dtype = X.dtype
                starts = cache(partial(_starts, parser, piece))
                yield Rows(X, found, partial(self._place, first_line, before, starts), faults)

    def _place(
        self, first_line: Callable[[], int], before: int, starts: Callable[[], list[int]], row: int
    ) -> str:
        return f"{self.screen.name}, line {first_line() + before + starts()[row]}"


def _block_bytes(width: int) -> int:
    """Arrow spends time on each column of a block, so wide rows get long blocks. Narrow ones get short
    blocks, because each row's label is padded to the longest."""
    return min(max(_BLOCK_BYTES, width * 2**11), 4 * _BLOCK_BYTES, width * 2**17)


def _starts(parser: _Parser, block: bytes) -> list[int]:
    return [record.start for record in parser.rows_of(block)]


def read_delimited(text: Text, lines: list[bytes], options: ReadOptions, expected: Expected) -> Reading:
    name, skip = text.file.name, options.on_error == "skip"
    dialect, sketch = sniff(name, lines, options)
    columns = choose_columns(sketch, options, expected)
    numeric = columns.features + (columns.labels if len(columns.labels) > 1 else [])
    whole = all(sketch.kinds[column] != "fraction" for column in numeric)
    bools = frozenset(column for column in numeric if sketch.kinds[column] == "bool")
    titles = [sketch.title(column) for column in columns.features]
    screen = Screen(name, skip, columns.labels_from, expected.classes or (), titles)

    start = sum(map(len, lines[: dialect.first_line]))
    extents = [Extent(start, None, dialect.first_line + 1)]
    if not dialect.multiline:
        extents = text.extents(start, dialect.first_line + 1, count_lines=skip)
    counted = all(sketch.kinds[column] != "text" for column in columns.labels)
    part = _TextPart(text, extents[0], dialect, columns, screen, whole, bools, counted)
    parts = tuple(replace(part, extent=at, first=at is extents[0], last=at is extents[-1]) for at in extents)
    notes = (*filter(None, [text.note]), *dialect.notes, *columns.notes)
    return Reading(
        name, "delimited text", len(titles), parts, columns.labels_from, columns.feature_names, notes=notes
    )
