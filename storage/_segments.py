"""A segment: an immutable zarr group of equal chunks of rows, with their labels and names if any."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._chunks import (
    METADATA,
    array_metadata,
    as_bytes,
    chunk_file,
    default_chunk_rows,
    read_chunk,
    write_chunk,
)
from rvfldl_dask.storage._documents import damaged, digest
from rvfldl_dask.storage._files import Location
from rvfldl_dask.storage._labels import MOST_CLASSES, label_kind, label_text

Array = NDArray[Any]
SEGMENTS = "segments"
_MOST_CHUNKS = 1024  # keeps a segment's list of checksums small
_LABEL = np.dtype("<u4")


class Segment(NamedTuple):
    """A manifest's entry for a segment. `checksum` covers its `zarr.json`, and so each of its chunks."""

    path: str
    n_samples: int
    chunk_rows: int
    checksum: str


class SegmentReader:
    def __init__(self, store: Location, segment: Segment) -> None:
        self._group = store / SEGMENTS / segment.path
        data = (self._group / METADATA).read()
        if xxhash.xxh3_64_hexdigest(data) != segment.checksum:
            raise damaged(self._group / METADATA)
        attributes = json.loads(data)["attributes"]
        self.classes: list[str] = attributes["classes"]
        self._checksums: dict[str, list[int]] = attributes["checksums"]
        self._dtype, self._chunk_rows = np.dtype(attributes["dtype"]), segment.chunk_rows

    def rows(self, chunk: int) -> Array:
        return self._read("X", chunk, 2).view(self._dtype).reshape(self._chunk_rows, -1)

    def labels(self, chunk: int) -> Array:
        """Indices into `classes`."""
        return self._read("y", chunk, 1).view(_LABEL)

    def names(self, chunk: int) -> list[str]:
        if "names" not in self._checksums:
            return [""] * self._chunk_rows
        from numcodecs import VLenUTF8

        return VLenUTF8().decode(self._read("names", chunk, 1)).tolist()

    def _read(self, array: str, chunk: int, ndim: int) -> Array:
        return read_chunk(chunk_file(self._group / array, chunk, ndim), self._checksums[array][chunk])


@dataclass
class Written:
    """Rows that are in segments, which no manifest lists yet."""

    segments: list[Segment] = field(default_factory=list)
    n_features: int = 0
    dtype: str = "|b1"  # any other dtype absorbs it
    class_counts: Counter[str] = field(default_factory=Counter)
    label_kinds: set[str] = field(default_factory=set)
    named: bool = False
    digests: list[str] = field(default_factory=list)

    @property
    def n_samples(self) -> int:
        return sum(segment.n_samples for segment in self.segments)

    def __add__(self, other: "Written") -> "Written":
        if not (self.segments and other.segments):
            return self if self.segments else other
        _require_alike(self, other.n_features, bool(other.label_kinds))
        return Written(
            self.segments + other.segments,
            self.n_features,
            np.promote_types(self.dtype, other.dtype).str,
            self.class_counts + other.class_counts,
            self.label_kinds | other.label_kinds,
            self.named or other.named,
            self.digests + other.digests,
        )


def _require_alike(earlier: Written, n_features: int, labelled: bool) -> None:
    if n_features != earlier.n_features:
        raise InputError(f"rows of {n_features} features follow rows of {earlier.n_features}")
    if labelled != bool(earlier.label_kinds):
        raise InputError("some rows have labels and others have none")


class _Writer:
    """Cuts rows into chunks. A chunk of another length or dtype starts a new segment, so none is padded."""

    def __init__(self, store: Location, prefix: str, chunk_rows: int | None) -> None:
        self._folder, self._prefix, self._chunk_rows = store / SEGMENTS, prefix, chunk_rows
        self._result = Written()
        self._classes: dict[str, int] = {}
        self._hashes = {array: xxhash.xxh3_128() for array in ("X", "y")}
        self._waiting: list[tuple[Array, Array | None, Sequence[str] | None]] = []
        self._n_seen = self._n_waiting = 0
        self._checksums: dict[str, list[int]] = {}  # of the open segment
        self._layout: tuple[int, str, bool] = (0, "", False)

    def add(self, X: Array, labels: Any, names: Sequence[str] | None) -> None:
        result = self._result
        if self._n_seen:
            _require_alike(result, X.shape[1], labels is not None)
        result.n_features = X.shape[1]
        result.dtype = np.promote_types(result.dtype, X.dtype).newbyteorder("<").str
        codes = None if labels is None else self._encode(labels)
        self._n_seen += len(X)
        size = self._chunk_rows = self._chunk_rows or default_chunk_rows(X.shape[1] * X.itemsize)
        start = 0
        while start < len(X):
            rows = slice(start, start + size - self._n_waiting)
            start, piece = rows.stop, X[rows]
            self._n_waiting += len(piece)
            # A piece that has to wait is copied, since its source may fill the same buffer again.
            piece = piece if self._n_waiting == size else piece.copy(order="K")
            self._waiting.append((piece, *(None if a is None else a[rows] for a in (codes, names))))  # type: ignore[arg-type]
            if self._n_waiting == size:
                self._write_chunk()

    def finish(self) -> Written:
        if self._waiting:
            self._write_chunk()
        self._close_segment()
        hashes = [state.hexdigest() for state in self._hashes.values()]
        self._result.digests = [digest([hashes, list(self._classes), self._n_seen])]
        return self._result

    def _encode(self, labels: Array) -> Array:
        """Number the labels in order of first appearance, which does not depend on the blocks' sizes."""
        if labels.dtype == object:
            seen: dict[Any, int] = {}
            inverse = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.intp)
            found, order = list(seen), range(len(seen))
        else:
            values, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
            found, order = list(values), np.argsort(first).tolist()
        codes, counts = np.empty(len(found), _LABEL), np.bincount(inverse)
        for index in order:
            label = found[index]
            if label is None or repr(label) == "<NA>" or label != label or label in (np.inf, -np.inf):
                row = self._n_seen + int(np.argmax(inverse == index))
                raise InputError(f"the label in row {row} (counted from 0) is {label}")
            text = label_text(label)
            codes[index] = self._classes.setdefault(text, len(self._classes))
            self._result.class_counts[text] += int(counts[index])
            self._result.label_kinds.add(label_kind(label))
        if len(self._classes) > MOST_CLASSES:
            raise InputError(f"the labels have more than {MOST_CLASSES:,} different values, the limit")
        return codes[inverse]

    def _write_chunk(self) -> None:
        rows, labels, names = zip(*self._waiting, strict=True)
        named = any(part is not None for part in names)
        layout = (self._n_waiting, self._result.dtype, named)
        if layout != self._layout or len(self._checksums.get("X", ())) == _MOST_CHUNKS:
            self._close_segment()
        self._layout, self._waiting, self._n_waiting = layout, [], 0
        X = rows[0] if len(rows) == 1 else np.concatenate(rows)
        self._put("X", as_bytes(X.astype(self._result.dtype, order="C", copy=False)))
        if labels[0] is not None:
            self._put("y", as_bytes(np.concatenate(labels)))
        if named:
            self._result.named = True
            filled = ([""] * len(X) if part is None else part for X, part in zip(rows, names, strict=True))
            self._put("names", _encode_names(name for part in filled for name in part))

    def _path(self) -> str:
        return f"{self._prefix}-{len(self._result.segments)}"

    def _put(self, array: str, data: Array) -> None:
        checksums = self._checksums.setdefault(array, [])
        file = chunk_file(self._folder / self._path() / array, len(checksums), 2 if array == "X" else 1)
        checksums.append(write_chunk(file, data))
        if array in self._hashes:
            self._hashes[array].update(data.data)

    def _close_segment(self) -> None:
        if not self._checksums:
            return
        group, (chunk_rows, dtype, _) = self._folder / self._path(), self._layout
        n = chunk_rows * len(self._checksums["X"])
        arrays = {"X": ((n, self._result.n_features), dtype), "y": ((n,), _LABEL), "names": ((n,), str)}
        for array in self._checksums:
            shape, kind = arrays[array]
            (group / array / METADATA).put(array_metadata(shape, chunk_rows, kind))
        attributes = {"dtype": dtype, "classes": list(self._classes), "checksums": self._checksums}
        data = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
        (group / METADATA).put(data)
        group.sync()
        self._result.segments.append(Segment(self._path(), n, chunk_rows, xxhash.xxh3_64_hexdigest(data)))
        self._checksums = {}


def _encode_names(names: Iterable[str]) -> Array:
    from numcodecs import VLenUTF8

    # A file's name need not be valid Unicode.
    texts = [str(name).encode(errors="backslashreplace").decode() for name in names]
    return np.frombuffer(VLenUTF8().encode(np.array(texts, dtype=object)), np.uint8)


def write_segments(
    store: Location,
    prefix: str,
    tables: Iterator[tuple[Array, Array | None, Sequence[str] | None]],
    chunk_rows: int | None,
) -> Written:
    """Write blocks of finite rows, labels and names as the segments `prefix`-0, `prefix`-1 and so on."""
    writer = _Writer(store, prefix, chunk_rows)
    for X, labels, names in tables:
        if len(X):
            writer.add(X, labels, names)
    return writer.finish()
