"""Read a segment: an immutable zarr group of rows in equal chunks, with Arrow streams beside it.

Each *field* of a segment is one file with a piece for each chunk of rows. The group's attributes say where
the pieces lie, so a run of chunks is one request.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._chunks import (
    METADATA,
    as_bytes,
    checked,
    checksum,
    chunk_file,
    default_chunk_rows,
    read_chunk,
    shard_index,
)
from rvfldl_dask.storage._documents import Document, damaged
from rvfldl_dask.storage._location import Location, MissingError
from rvfldl_dask.storage._migration import has_chunk_files

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]
SEGMENTS, SKIPPED = "segments", "skipped"
# The fields that are zarr arrays, with their dimensions. The others are Arrow streams.
ARRAYS: dict[str, tuple[str, ...]] = {"X": ("sample", "feature"), "targets": ("sample", "target")}
ARRAYS |= dict.fromkeys(("y", "names", "weights"), ("sample",))
CLASS_INDEX = np.dtype("<i4")  # -1 is reserved for a row without a label
_REMOTE_READ_BYTES, _LOCAL_READ_BYTES = 2**25 + 2**10, 2**20


class Segment(NamedTuple):
    """A manifest's entry for a segment. `checksum` covers its `zarr.json`, and so each of its chunks."""

    path: str
    n_samples: int
    chunk_rows: int
    checksum: str


def field_file(store: Location, path: str, field: str) -> Location:
    """A stream lies outside the group, since zarr warns of files that it does not know."""
    if field in ARRAYS:
        return chunk_file(store / SEGMENTS / path / field, 0, len(ARRAYS[field]))
    return store / SEGMENTS / f"{path}.{field}.arrows"


def to_arrow(values: Array) -> "pa.Array":
    """A vector of numbers. Unlike `pa.array`, this does not import pandas."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(as_bytes(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_arrow(column: "pa.Array", dtype: Any) -> Array:
    """A column's fixed-width values, whatever lies under its nulls."""
    return np.frombuffer(column.buffers()[1] or b"", dtype, column.offset + len(column))[column.offset :]


def _read_attributes(store: Location, segment: Segment) -> Document:
    file = store / SEGMENTS / segment.path / METADATA
    data = file.read()
    if xxhash.xxh3_64_hexdigest(data) != segment.checksum:
        raise damaged(file)
    return json.loads(data)["attributes"]


# A training reads each segment in many tasks and several passes.
_remote_attributes = lru_cache(maxsize=256)(_read_attributes)


class SegmentReader:
    """Gives the rows `start` to `stop` of each field, a chunk at a time."""

    def __init__(self, store: Location, segment: Segment, start: int, stop: int) -> None:
        self._store, self._segment = store, segment
        self._attributes = (_remote_attributes if store.is_remote else _read_attributes)(store, segment)
        self.classes: list[str] = self._attributes["classes"]
        size = segment.chunk_rows
        self._chunks = range(start // size, -(-stop // size))
        self._cuts = [slice(max(start - at * size, 0), stop - at * size) for at in self._chunks]

    def __contains__(self, field: str) -> bool:
        return field in self._attributes["checksums"]

    def rows(self) -> Iterator[Array]:
        """Dense rows. A sparse chunk comes in several blocks if it is wide."""
        dtype = np.dtype(self._attributes["dtype"])
        if "X" in self:
            yield from self._array("X", dtype)
            return
        if "sparse" not in self:  # it has only keys and labels
            yield from (np.empty((self._segment.chunk_rows, 0), dtype)[cut] for cut in self._cuts)
            return
        from scipy.sparse import csr_array

        width = self._attributes["n_features"]
        step = default_chunk_rows(width * 8)
        for batch, cut in zip(self.batches("sparse"), self._cuts, strict=True):
            columns, values = batch.columns
            parts = from_arrow(values.values, dtype), from_arrow(columns.values, "<i4")
            X = csr_array((*parts, from_arrow(columns.offsets, "<i4")), (len(batch), width))[cut]
            yield from (X[row : row + step].toarray() for row in range(0, X.shape[0], step))

    def labels(self) -> Iterator[Array]:
        """Indices into `classes`, or numeric targets of shape (n, n_targets)."""
        if "targets" in self:
            return self._array("targets", np.dtype("<f8"))
        return (indices[:, 0] for indices in self._array("y", CLASS_INDEX))

    def weights(self) -> Iterator[Array]:
        return (weights[:, 0] for weights in self._array("weights", np.dtype("<f8")))

    def names(self) -> Iterator[list[str]]:
        from numcodecs import VLenUTF8

        for data, cut in zip(self._pieces("names", self._chunks), self._cuts, strict=True):
            yield VLenUTF8().decode(data)[cut].tolist()

    def ids(self) -> Iterator["pa.RecordBatch"]:
        return (batch[cut] for batch, cut in zip(self.batches("ids"), self._cuts, strict=True))

    def batches(self, field: str) -> Iterator["pa.RecordBatch"]:
        """A stream's record batch for each chunk, whole."""
        import pyarrow as pa

        schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(self._attributes["schemas"][field])))
        for data in self._pieces(field, self._chunks):
            yield pa.ipc.read_record_batch(pa.py_buffer(data), schema)

    def verify(self) -> None:
        """Read every field, and the shards' indices, which only other programs use."""
        _read_attributes(self._store, self._segment)
        for field in self._attributes["checksums"]:
            for _ in self._pieces(field, self._chunks):
                pass
            if field in ARRAYS and (offsets := self._attributes.get("offsets", {}).get(field)):
                file, index = field_file(self._store, self._segment.path, field), shard_index(offsets)
                if file.read(offsets[-1], offsets[-1] + len(index) + 1) != index:
                    raise damaged(f"the index of {file}")

    def _array(self, field: str, dtype: np.dtype[Any]) -> Iterator[Array]:
        for data, cut in zip(self._pieces(field, self._chunks), self._cuts, strict=True):
            values = data.view(dtype).reshape(self._segment.chunk_rows, -1)[cut]
            yield values if values.flags.aligned else values.copy()

    def _pieces(self, field: str, chunks: range) -> Iterator[NDArray[np.uint8]]:
        checksums, path = self._attributes["checksums"][field], self._segment.path
        if has_chunk_files(self._attributes):
            array, ndim = self._store / SEGMENTS / path / field, len(ARRAYS[field])
            yield from (read_chunk(chunk_file(array, at, ndim), checksums[at]) for at in chunks)
            return
        file, offsets = field_file(self._store, path, field), self._attributes["offsets"][field]
        most, last = _REMOTE_READ_BYTES if file.is_remote else _LOCAL_READ_BYTES, chunks.start
        shown = str(file)
        while (first := last) < chunks.stop:
            last = min(max(bisect_right(offsets, offsets[first] + most) - 1, first + 1), chunks.stop)
            try:
                run = np.frombuffer(file.read(offsets[first], offsets[last]), np.uint8)
            except MissingError:
                raise StorageError(f"the chunk file {shown} is missing") from None
            for at in range(first, last):
                data = run[offsets[at] - offsets[first] : offsets[at + 1] - offsets[first]]
                if field in ARRAYS:
                    data = checked(data, f"chunk {at} of {shown}", checksums[at])
                elif checksum(data) != checksums[at]:
                    raise damaged(f"chunk {at} of {shown}")
                yield data


def category_names(store: Location, segments: Iterable[Segment], keys: Array) -> dict[float, str]:
    """The text of each of these keys that the segments' vocabularies have."""
    return find_texts((SegmentReader(store, segment, 0, segment.n_samples) for segment in segments), keys)


def find_texts(readers: Iterable[SegmentReader], keys: Array) -> dict[float, str]:
    """The same from the vocabularies of some chunks, of which no more are read than it takes."""
    wanted, names = np.unique(keys[~np.isnan(keys)]), dict[float, str]()
    for reader in readers if len(wanted) else ():
        for batch in filter(len, reader.batches("categories") if "categories" in reader else ()):
            found = from_arrow(batch["key"], np.float64)
            rows = np.flatnonzero(np.isin(found, wanted))
            texts = batch["text"].take(to_arrow(rows)).to_pylist()
            names.update(zip(found[rows].tolist(), texts, strict=True))
            if not len(wanted := np.setdiff1d(wanted, found[rows])):
                return names
    return names
