"""A hash for each stored row, by which later rows find it: of its key, or without a key of all its values."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from pyarrow import compute as pc

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._chunks import as_bytes, read_chunk, write_chunk
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._hashes import mix, row_hashes
from rvfldl_dask.storage._location import DamagedError, Location, MissingError
from rvfldl_dask.storage._manifest import Batch, common_dtype
from rvfldl_dask.storage._masks import Rows, class_codes
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segments import SEGMENTS, Array, to_arrow
from rvfldl_dask.storage._slices import StoreSlice

Run = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def among(hashes: Array, wanted: Array) -> Array:
    """As `np.isin`, which sorts, and so takes several times as long."""
    return np.from_dlpack(pc.is_in(to_arrow(hashes), to_arrow(wanted)).cast(pa.uint8())).astype(bool)


def repeated(hashes: Array) -> Array:
    """The values that occur more than once."""
    ordered = np.sort(hashes)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def label_values(rows: StoreSlice) -> Array:
    """The labels as a mask holds them: of shape (n, n_targets), and NaN where there is none."""
    codes = np.append(class_codes(rows.classes), np.nan)[:, None]
    return np.concatenate([labels if labels.ndim == 2 else codes[labels] for labels in rows.labels()])


def _packed(X: Array) -> Array:
    """Narrow integers, such as pixels, four bytes to a number, so that fewer are hashed."""
    if X.dtype.kind == "f" or X.itemsize >= 4:
        return X
    return np.pad(X, [(0, 0), (0, -X.shape[1] % 4)]).view("<u4")


def content_hashes(rows: StoreSlice, schema: Schema) -> Array:
    """A hash of each row's features, weight, and IDs other than its key."""
    features = [row_hashes(_packed(X), exact=True) for X, _ in replace(rows, labelled=False).read()]
    hashes = np.concatenate(features)
    if schema.weight_column:  # a weight of 1 adds nothing, as for rows that were stored before it was named
        hashes += mix(rows.weights().view(np.uint64)) - mix(np.ones(1).view(np.uint64))
    for name in set(schema.id_columns) - set(schema.key_columns):
        hashes += rows.id_hashes([name]) * np.uint64(xxhash.xxh3_64_intdigest(name.encode()) | 1)
    return hashes


def _index_file(schema: Schema, rows: StoreSlice) -> Location:
    (part,) = rows.ranges
    subject = digest(schema.key_columns or [part.columns, sorted(schema.id_columns), rows.dtype.str])[:8]
    return rows.place / SEGMENTS / f"{part.segment.path}.{subject}.index"


def _segment_index(schema: Schema, rows: StoreSlice) -> tuple[Array, bool]:
    """The hashes, and whether a file had them."""
    with suppress(MissingError, DamagedError):
        return read_chunk(_index_file(schema, rows)).view("<u8"), True
    if schema.key_columns:
        return rows.id_hashes(schema.key_columns), False
    labels = row_hashes(label_values(rows), exact=True) if rows.labelled else 0
    return np.uint64(3) * content_hashes(rows, schema) + labels, False  # so that the two cannot be swapped


class Index:
    """Reads a store's hashes, a task for each segment.

    A file beside the segment only spares working them out again, so it may be missing or damaged.
    """

    def __init__(self, store: Location, run: Run) -> None:
        self.store, self._run = store, run
        self._unsaved: list[tuple[Location, Array]] = []

    def read(self, schema: Schema, batches: Sequence[Batch]) -> Array:
        """A uint64 for each stored row of the batches, in order."""
        slices = (StoreSlice.of(self.store, schema, Rows(batch)) for batch in batches)
        dtype = common_dtype(batches)
        segments = [replace(rows, ranges=(part,), dtype=dtype) for rows in slices for part in rows.ranges]
        found = list(self._run(partial(_segment_index, schema), segments))
        pairs = zip(segments, found, strict=True)
        self._unsaved = [(_index_file(schema, rows), hashes) for rows, (hashes, saved) in pairs if not saved]
        return np.concatenate([np.empty(0, np.uint64), *(hashes for hashes, _ in found)])

    def save(self) -> None:
        with suppress(StorageError):
            for file, hashes in self._unsaved:
                write_chunk(file, as_bytes(hashes))
