"""Cut tables into chunks, and write them as segments."""

import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from rvfldl_dask.storage._chunks import (
    METADATA,
    array_metadata,
    as_bytes,
    checksum,
    default_chunk_rows,
    shard_index,
    trailer,
)
from rvfldl_dask.storage._columns.values import whole
from rvfldl_dask.storage._location import Location, redact
from rvfldl_dask.storage._readers.types import SkipLog, Table
from rvfldl_dask.storage._segments import ARRAYS, SEGMENTS, SKIPPED, Array, Segment, field_file, to_arrow
from rvfldl_dask.storage._tally import Tallier, Tally

_MOST_CHUNKS = 1024  # keeps a segment's list of checksums small
_MOST_BYTES = 2**29  # of a segment, which waits in a temporary file if it is to be uploaded
_MOST_SPARSE_VALUES = 2**22  # in a chunk, give or take a block


def _form(rows: Table) -> tuple[object, ...]:
    """What the rows of one chunk have in common, besides what all rows have."""
    return rows.is_sparse, rows.names is None, None if rows.ids is None else rows.ids.schema


def _stacked(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(parts[0], pa.Table):
        return pa.concat_tables(parts)
    from scipy.sparse import vstack

    return vstack(parts)


class _OpenSegment:
    """A segment that is being written. Its first chunk sets its form."""

    def __init__(self, store: Location, path: str, first: Table, files: ExitStack) -> None:
        self._store, self._path, self._files = store, path, files
        self._form, self._dtype = _form(first), first.features.dtype
        self._chunk_rows, self._n_features = first.features.shape
        self._n_samples = 0
        self._writers: dict[str, Callable[[Any], object]] = {}
        self._offsets: dict[str, list[int]] = {}
        self._checksums: dict[str, list[int]] = {}
        self._schemas: dict[str, str] = {}
        self._arrays: dict[str, tuple[tuple[int, ...], Any]] = {}  # a row's shape, and the dtype

    def takes(self, chunk: Table) -> bool:
        """zarr pads a short last chunk. If that would waste much, the chunk is a segment of its own."""
        n_chunks, short = divmod(self._n_samples, self._chunk_rows)
        n_bytes = sum(offsets[-1] for offsets in self._offsets.values())
        fits = 0 <= self._chunk_rows - chunk.n_rows <= self._n_samples / 8
        alike = (_form(chunk), chunk.features.dtype) == (self._form, self._dtype)
        return alike and fits and not short and n_chunks < _MOST_CHUNKS and n_bytes < _MOST_BYTES

    def add(self, chunk: Table, vocabulary: pa.Table | None) -> None:
        self._n_samples += chunk.n_rows
        if chunk.is_sparse:
            self._add_batch("sparse", _sparse_table(chunk.features))
        elif self._n_features:
            self._add_array("X", chunk.features)
        if chunk.labels is not None:
            self._add_array("y" if chunk.labels.ndim == 1 else "targets", chunk.labels)
        if chunk.weights is not None:
            self._add_array("weights", chunk.weights)
        if chunk.names is not None:
            self._arrays["names"] = (), str
            self._add("names", _encode_names([*chunk.names, *[""] * (self._chunk_rows - chunk.n_rows)]))
        if chunk.ids is not None:
            self._add_batch("ids", chunk.ids)
        if vocabulary is not None:
            self._add_batch("categories", vocabulary)

    def close(self, classes: list[str]) -> Segment:
        group = self._store / SEGMENTS / self._path
        for field, (row, dtype) in self._arrays.items():
            self._writers[field](shard_index(self._offsets[field]))
            shape = self._n_samples, *row
            metadata = array_metadata(shape, self._chunk_rows, dtype, dimensions=ARRAYS[field], sharded=True)
            (group / field / METADATA).put(metadata)
        self._files.close()
        attributes = {
            "dtype": self._dtype.str,
            "n_features": self._n_features,
            "classes": classes,
            "offsets": self._offsets,
            "checksums": self._checksums,
            "schemas": self._schemas,
        }
        data = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
        (group / METADATA).put(data)
        group.sync()
        for field in self._schemas:
            field_file(self._store, self._path, field).sync()
        return Segment(self._path, self._n_samples, self._chunk_rows, xxhash.xxh3_64_hexdigest(data))

    def _add_array(self, field: str, values: Array) -> None:
        self._arrays[field] = values.shape[1:], values.dtype
        if padding := self._chunk_rows - len(values):
            values = np.concatenate([values, np.zeros((padding, *values.shape[1:]), values.dtype)])
        self._add(field, as_bytes(values))

    def _add_batch(self, field: str, table: pa.Table) -> None:
        if field not in self._schemas:
            self._schemas[field] = table.schema.serialize().to_pybytes().hex()
        batch = pa.RecordBatch.from_arrays(list(map(whole, table.columns)), schema=table.schema)
        self._add(field, np.frombuffer(batch.serialize(), np.uint8))

    def _add(self, field: str, data: Array) -> None:
        if field not in self._writers:
            self._writers[field] = self._files.enter_context(
                field_file(self._store, self._path, field).putting()
            )
            self._writers[field](head := bytes.fromhex(self._schemas.get(field, "")))
            self._offsets[field], self._checksums[field] = [len(head)], []
        crc = checksum(data)
        self._writers[field](data.data)
        self._writers[field](tail := trailer(crc) if field in ARRAYS else b"")
        self._offsets[field].append(self._offsets[field][-1] + len(data) + len(tail))
        self._checksums[field].append(crc)


class _SegmentWriter:
    """Gathers stored rows into chunks, and starts a new segment for each that the last does not take."""

    def __init__(self, store: Location, prefix: str, chunk_rows: int | None, files: ExitStack) -> None:
        self._store, self._prefix, self._chunk_rows, self._files = store, prefix, chunk_rows, files
        self._tallier = Tallier()
        self._waiting: list[Table] = []
        self._n_waiting = self._n_sparse_values = 0
        self._segment: _OpenSegment | None = None

    def add(self, table: Table) -> None:
        rows = self._tallier.add(table)
        if self._waiting and _form(self._waiting[0]) != _form(rows):
            self._write_chunk()
        row_values = 2 * rows.features.nnz // rows.n_rows if rows.is_sparse else rows.features.shape[1]
        size = self._chunk_rows or default_chunk_rows(row_values * rows.features.dtype.itemsize)
        self._chunk_rows, start = size, 0
        while start < rows.n_rows:
            piece = rows[start : start + size - self._n_waiting]
            start, self._n_waiting = start + piece.n_rows, self._n_waiting + piece.n_rows
            if self._n_waiting < size:  # its source may fill the same buffer again
                piece = replace(piece, features=piece.features.copy())
            self._waiting.append(piece)
            self._n_sparse_values += piece.features.nnz if piece.is_sparse else 0
            if self._n_waiting == size or self._n_sparse_values > _MOST_SPARSE_VALUES:
                self._write_chunk()

    def finish(self) -> Tally:
        if self._waiting:
            self._write_chunk()
        self._close_segment()
        return self._tallier.finish()

    def _write_chunk(self) -> None:
        chunk, parts = self._waiting[0], [piece.by_row for piece in self._waiting]
        if parts[1:]:
            chunk = Table(**{name: _stacked([part[name] for part in parts]) for name in parts[0]})
        self._waiting, self._n_waiting, self._n_sparse_values = [], 0, 0
        if self._segment is None or not self._segment.takes(chunk):
            self._close_segment()
            path = f"{self._prefix}-{len(self._tallier.tally.segments)}"
            self._segment = _OpenSegment(self._store, path, chunk, self._files)
        self._segment.add(chunk, self._tallier.take_vocabulary())

    def _close_segment(self) -> None:
        if self._segment is not None:
            self._tallier.tally.segments.append(self._segment.close(list(self._tallier.classes)))


def _sparse_table(X: Any) -> pa.Table:
    edges = to_arrow(X.indptr.astype(np.int32))
    values = X.data.view(np.uint8) if X.dtype == bool else X.data
    lists = [pa.ListArray.from_arrays(edges, to_arrow(part)) for part in (X.indices.astype(np.int32), values)]
    return pa.Table.from_arrays(lists, ["columns", "values"])


def _encode_names(names: Iterable[str]) -> Array:
    from numcodecs import VLenUTF8

    # A file's name need not be valid Unicode.
    texts = [str(name).encode(errors="backslashreplace").decode() for name in names]
    return np.frombuffer(VLenUTF8().encode(np.array(texts, dtype=object)), np.uint8)


def write_segments(
    store: Location, folder: str, tables: Iterable[Table], chunk_rows: int | None, task: int = 0
) -> Tally:
    """Write tables as the segments `folder`/`task`-0, -1 and so on, and list the rows that they skipped."""
    with ExitStack() as files:
        writer, skips = _SegmentWriter(store, f"{folder}/{task}", chunk_rows, files), SkipLog()
        for number, table in enumerate(tables):
            skips += SkipLog.of(table)
            if table.skipped:
                lines = "".join(f"{redact(str(row))}\n" for row in table.skipped)
                listing = store / SEGMENTS / folder / SKIPPED / f"{task:06d}-{number:06d}.txt"
                listing.put(lines.encode(errors="backslashreplace"))
            if table.n_rows:
                writer.add(table)
        return replace(writer.finish(), skips=skips)
