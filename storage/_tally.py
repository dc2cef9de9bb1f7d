"""What a batch's rows hold, counted in bounded memory while they are written."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._chunks import as_bytes
from rvfldl_dask.storage._columns.values import is_text, whole
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._labels import MOST_CLASSES, label_kind, label_text
from rvfldl_dask.storage._readers.types import SkipLog, Table
from rvfldl_dask.storage._segments import CLASS_INDEX, Array, Segment, from_arrow, to_arrow

_SKETCH_KEYS = 1024  # estimates a number of distinct values to about 3%
# Past this many in one column all are forgotten, so a row's texts are never far before it in the vocabulary.
_REMEMBERED_KEYS = 2**17
_VOCABULARY = pa.schema([("key", pa.float64()), ("text", pa.string())])
_NO_TEXTS = pa.RecordBatch.from_arrays([pa.nulls(0, of) for of in _VOCABULARY.types], schema=_VOCABULARY)


@dataclass
class Tally:
    """Rows that are in segments, which no manifest lists yet.

    `gaps` and `sketches` are by column. A sketch is a category's smallest keys: they are uniform hashes, so
    their spacing tells how many there are in all.
    """

    segments: list[Segment] = field(default_factory=list)
    n_samples: int = 0
    n_features: int = 0
    label_shape: tuple[int, ...] | None = None  # of one row's labels: () for a class
    dtype: str = "|b1"  # any other dtype absorbs it
    class_counts: Counter[str] = field(default_factory=Counter)
    label_kinds: set[str] = field(default_factory=set)
    named: bool = False
    sparse: bool = False
    gaps: Counter[int] = field(default_factory=Counter)
    sketches: dict[int, Array] = field(default_factory=dict)
    digests: list[str] = field(default_factory=list)
    skips: SkipLog = field(default_factory=SkipLog)

    def __add__(self, other: "Tally") -> "Tally":
        if not (self.n_samples and other.n_samples):
            return replace(self if self.n_samples else other, skips=self.skips + other.skips)
        self.require_alike(other.n_features, other.label_shape)
        merged = {at: _smallest(keys, other.sketches.get(at, keys)) for at, keys in self.sketches.items()}
        return Tally(
            self.segments + other.segments,
            self.n_samples + other.n_samples,
            self.n_features,
            self.label_shape,
            np.promote_types(self.dtype, other.dtype).str,
            self.class_counts + other.class_counts,
            self.label_kinds | other.label_kinds,
            self.named or other.named,
            self.sparse or other.sparse,
            self.gaps + other.gaps,
            other.sketches | merged,
            self.digests + other.digests,
            self.skips + other.skips,
        )

    def require_alike(self, n_features: int, label_shape: tuple[int, ...] | None) -> None:
        if n_features != self.n_features:
            raise InputError(f"rows of {n_features} features follow rows of {self.n_features}")
        if (label_shape is None) != (self.label_shape is None):
            raise InputError("some rows have labels and others have none")
        if label_shape != self.label_shape:
            raise InputError("some rows have more targets than others")

    def n_distinct(self, column: int) -> int:
        """A category's number of values: exact while they are few, and otherwise to two digits."""
        keys = self.sketches[column]
        if len(keys) < _SKETCH_KEYS:
            return len(keys)
        return min(int(float(f"{(_SKETCH_KEYS - 1) * 2**52 / keys[-1]:.2g}")), self.n_samples)


def _smallest(*keys: Array) -> Array:
    return np.unique(np.concatenate(keys))[:_SKETCH_KEYS]


def _plain(ids: pa.Table) -> pa.Table:
    """A record batch cannot stand alone if it refers to a dictionary, nor be cut short if it has views."""

    def plain(kind: pa.DataType) -> pa.DataType:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    return pa.Table.from_arrays([column.cast(plain(column.type)) for column in ids.columns], ids.column_names)


class Tallier:
    """Counts and hashes blocks of rows. Nothing that it finds depends on the blocks' sizes."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.classes: dict[str, int] = {}
        self._hashes: dict[str, xxhash.xxh3_128] = {}
        self._known_keys: dict[int, Array] = {}
        self._vocabulary: list[pa.RecordBatch] | None = None

    def add(self, table: Table) -> Table:
        """Return the rows as they are stored: in the widest dtype so far, with the classes as indices."""
        tally, labels, is_typed = self.tally, table.labels, isinstance(table.features, pa.Table)
        X: Any = table.X if is_typed else table.features  # dense or sparse
        shape = None if labels is None else labels.shape[1:]
        if tally.n_samples:
            tally.require_alike(X.shape[1], shape)
        tally.n_features, tally.label_shape, tally.sparse = X.shape[1], shape, table.is_sparse
        tally.dtype = np.promote_types(tally.dtype, X.dtype).newbyteorder("<").str
        tally.named |= table.names is not None
        if is_typed:
            self._vocabulary = [*(self._vocabulary or ()), *self._new_categories(table.features, X)]
        if tally.sparse:
            X = X.astype(tally.dtype, copy=False)
            self._hash("columns", X.indices.astype(np.int32))
            self._hash("lengths", np.diff(X.indptr).astype(np.int32))
        else:
            X = np.ascontiguousarray(X, tally.dtype)
        self._hash("X", values := X.data if tally.sparse else X)
        if values.size and values.dtype.kind == "f" and np.isnan(values.min()):
            columns = (
                X.indices[np.isnan(values)] if tally.sparse else np.flatnonzero(np.isnan(X)) % X.shape[1]
            )
            tally.gaps.update({at: n for at, n in enumerate(np.bincount(columns).tolist()) if n})
        if labels is not None:
            labels = self._class_indices(labels) if labels.ndim == 1 else labels.astype("<f8")
            self._hash("y", labels)
        if table.weights is not None:
            self._hash("weights", table.weights)
        ids = _plain(table.ids) if table.ids is not None and table.ids.num_columns else None
        for at, column in enumerate(() if ids is None else ids.columns):
            self._hash_ids(at, whole(column))
        tally.n_samples += table.n_rows
        return Table(X, labels, table.names, (), ids, table.weights)

    def take_vocabulary(self) -> pa.Table | None:
        """The keys and texts that are new since the last call; None if all columns are numbers."""
        if self._vocabulary is None:
            return None
        found, self._vocabulary = self._vocabulary, []
        return pa.Table.from_batches(found or [_NO_TEXTS])

    def _new_categories(self, table: pa.Table, X: Array) -> Iterator[pa.RecordBatch]:
        """The keys and texts that earlier blocks lacked. `X` is the table's matrix, and so has the keys."""
        if any(len(known) > _REMEMBERED_KEYS for known in self._known_keys.values()):
            self._known_keys.clear()
        for at, column in enumerate(map(whole, table.columns)):
            if not pa.types.is_dictionary(column.type):
                continue
            keys, indices = np.full(len(column.dictionary) + 1, np.nan), column.indices
            places = from_arrow(indices, np.int32)
            keys[np.where(np.isnan(X[:, at]), -1, places) if indices.null_count else places] = X[:, at]
            known = self._known_keys.get(at, np.array([np.inf]))
            used = np.flatnonzero(~np.isnan(keys))
            used = used[np.argsort(keys[used])]
            if len(new := used[known[np.searchsorted(known, keys[used])] != keys[used]]):
                fresh = keys[new]
                self._known_keys[at] = np.insert(known, np.searchsorted(known, fresh), fresh)
                earlier = self.tally.sketches.get(at, fresh[:0])
                self.tally.sketches[at] = _smallest(earlier, fresh[:_SKETCH_KEYS])
                columns = [to_arrow(fresh), column.dictionary.take(to_arrow(new))]
                yield pa.RecordBatch.from_arrays(columns, schema=_VOCABULARY)

    def finish(self) -> Tally:
        hashes = [state.hexdigest() for state in self._hashes.values()]
        self.tally.digests = [digest([hashes, list(self.classes), self.tally.n_samples])]
        return self.tally

    def _hash(self, name: str, values: Array) -> None:
        self._hashes.setdefault(name, xxhash.xxh3_128()).update(as_bytes(values).data)

    def _hash_ids(self, at: int, column: pa.Array) -> None:
        if pa.types.is_integer(column.type) or is_text(column.type):
            texts = column.cast(pa.large_string())
        else:
            texts = pa.array(map(str, column.to_pylist()), pa.large_string())
        _, offsets, data = texts.buffers()
        edges = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
        self._hash(f"id lengths {at}", np.diff(edges))
        self._hash(f"ids {at}", np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]])

    def _class_indices(self, labels: Array) -> Array:
        """Number the labels in order of first appearance. A masked one gets -1."""
        if isinstance(labels, np.ma.MaskedArray):
            indices, known = np.full(len(labels), -1, CLASS_INDEX), ~np.ma.getmaskarray(labels)
            if known.any():
                indices[known] = self._class_indices(labels.data[known])
            return indices
        if labels.dtype.kind in "OT" or not labels.itemsize:
            seen: dict[Any, int] = {}
            inverse = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.intp)
            found = list(seen)
        else:  # Arrow hashes them, where numpy would sort
            buffers = [None, pa.py_buffer(np.ascontiguousarray(labels).view(np.uint8))]
            encoded = pa.Array.from_buffers(
                pa.binary(labels.itemsize), len(labels), buffers
            ).dictionary_encode()
            found = list(from_arrow(encoded.dictionary, labels.dtype))
            inverse = from_arrow(encoded.indices, np.int32)
        indices, counts = np.empty(len(found), CLASS_INDEX), np.bincount(inverse)
        for at, label in enumerate(found):
            if label is None or repr(label) == "<NA>" or label != label or label in (np.inf, -np.inf):
                row = self.tally.n_samples + int(np.argmax(inverse == at))
                raise InputError(f"the label in row {row} (counted from 0) is {label}")
            text = label_text(label)
            indices[at] = self.classes.setdefault(text, len(self.classes))
            self.tally.class_counts[text] += int(counts[at])
            self.tally.label_kinds.add(label_kind(label))
        if len(self.classes) > MOST_CLASSES:
            raise InputError(f"the labels have more than {MOST_CLASSES:,} different values, the limit")
        return indices[inverse]
