"""Read one version of a store."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._files import Location, Url, locate
from rvfldl_dask.storage._kinds import split_version, store_history, wrong_kind
from rvfldl_dask.storage._labels import label_text, typed_labels
from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._segments import Array, Segment, SegmentReader


class _Piece(NamedTuple):
    """The rows `start` to `stop` of one segment."""

    segment: Segment
    columns: list[int] | None
    start: int
    stop: int

    def chunks(self) -> Iterator[tuple[int, slice]]:
        size = self.segment.chunk_rows
        for chunk in range(self.start // size, -(-self.stop // size)):
            yield chunk, slice(max(self.start - chunk * size, 0), self.stop - chunk * size)


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a store, not yet read. It pickles small, so a task can read its own."""

    place: Location
    pieces: tuple[_Piece, ...]
    dtype: np.dtype[Any]
    classes: tuple[str, ...] | None

    def read(self) -> Iterator[tuple[Array, Array | None]]:
        """Yield each chunk's rows, which may be read-only, and their labels as indices into the classes."""
        index = {text: number for number, text in enumerate(self.classes or ())}
        for piece in self.pieces:
            reader = SegmentReader(self.place, piece.segment)
            numbers = np.array([index[text] for text in reader.classes], dtype=np.intp)
            for chunk, rows in piece.chunks():
                X = reader.rows(chunk)[rows]
                X = X if piece.columns is None else X.take(piece.columns, axis=1)
                labels = None if self.classes is None else numbers[reader.labels(chunk)[rows]]
                yield X.astype(self.dtype, copy=False), labels

    def names(self) -> list[str]:
        """Each row's name; empty text for a row without one."""
        names = []
        for piece in self.pieces:
            reader = SegmentReader(self.place, piece.segment)
            for chunk, rows in piece.chunks():
                names += reader.names(chunk)[rows]
        return names


class Store:
    """One version of a store: a fixed sequence of rows, whatever is appended or withdrawn later.

    Make one with `Store.open`. The estimators take it in place of X and y.

    Attributes
    ----------
    url : str
    store_id : str
        Drawn when the store was made. A copy of the store keeps it.
    version : int
        Counts from 1. Each ingest and each withdrawal adds one.
    batches, withdrawn : tuple
        The batches that make up the rows, and those that were withdrawn. Each has `number`, `source`,
        `added`, `n_samples`, `class_counts`, `withdrawn` and `reason`.
    n_samples, n_features : int
    dtype : numpy.dtype
        One that holds the values of every batch.
    feature_names : tuple of str, or None
    image_shape : tuple of int, or None
    """

    def __init__(self, place: Location, version: int, manifest: Manifest, batches: Iterable[Batch]) -> None:
        self._place, self._manifest = place, manifest
        self.url, self.store_id, self.version = place.url, manifest.store_id, version
        self.batches = tuple(batches)
        self.withdrawn = tuple(batch for batch in manifest.batches if batch.withdrawn)
        formers = {batch.former_layout for batch in self.batches}
        if len(formers) > 1:
            raise InputError("these batches have different columns, since the store took a new layout")
        self._layout = layout = next(iter(formers), None) or manifest.layout
        self.n_features = layout.n_features
        self.feature_names, self.image_shape = layout.feature_names, layout.image_shape
        dtypes = {batch.dtype for batch in self.batches or manifest.batches}
        self.dtype: np.dtype[Any] = reduce(np.promote_types, map(np.dtype, sorted(dtypes)))
        self._segments = [(segment, batch.columns) for batch in self.batches for segment in batch.segments]
        self._offsets = [0, *accumulate(segment.n_samples for segment, _ in self._segments)]
        self.n_samples = self._offsets[-1]

    @classmethod
    def open(cls, url: Url, version: int | None = None) -> "Store":
        """Open the store in a folder or at an fsspec URL, at its latest version unless one is given.

        "PATH@3" also names version 3.
        """
        address, named = split_version(url)
        place, version = locate(address), named if version is None else version
        history = store_history(place)
        if not (versions := history.numbers()):
            raise wrong_kind(place, "store")
        if version is None:
            version = versions[-1]
        elif version not in versions:
            raise StorageError(f"the store {place} has no version {version}; its latest is {versions[-1]}")
        manifest = Manifest.from_document(history.read(version))
        return cls(place, version, manifest, (batch for batch in manifest.batches if not batch.withdrawn))

    def __repr__(self) -> str:
        return f"<Store {self._place}, version {self.version}: {self.n_samples} x {self.n_features}>"

    @cached_property
    def data_version(self) -> str:
        """Text that changes whenever the rows do."""
        return digest([self.store_id, [(batch.number, batch.digest) for batch in self.batches]])[:16]

    @cached_property
    def classes(self) -> Array | None:
        """The sorted labels that occur in these rows, or None if the store has no labels."""
        if not self._layout.labelled:
            return None
        # The type follows from all live batches, so that a selection's labels compare with the store's.
        batches = [*self.batches, *(batch for batch in self._manifest.batches if not batch.withdrawn)]
        texts = list({text for batch in batches for text in batch.class_counts})
        labels = typed_labels(texts, {kind for batch in batches for kind in batch.label_kinds})
        return np.sort(labels[np.array([text in self.class_counts for text in texts], dtype=bool)])

    @cached_property
    def class_counts(self) -> dict[str, int]:
        """The number of rows for each label's text."""
        counts: Counter[str] = Counter()
        for batch in self.batches:
            counts.update(batch.class_counts)
        return dict(counts)

    def select(self, batch_numbers: Iterable[int]) -> "Store":
        """A view of these batches alone, withdrawn or not. Its `classes` are those that occur in them."""
        batches = map(self._manifest.batch, sorted(set(batch_numbers)))
        return Store(self._place, self.version, self._manifest, batches)

    def boundaries(self) -> list[int]:
        """The rows at which chunks start, and then `n_samples`."""
        spans = zip(self._segments, self._offsets, self._offsets[1:], strict=False)
        starts = (range(start, stop, segment.chunk_rows) for (segment, _), start, stop in spans)
        return [*(row for rows in starts for row in rows), self.n_samples]

    def slice(self, start: int, stop: int) -> Rows:
        """The rows from `start` up to `stop`; `.read()` yields them chunk by chunk."""
        if not 0 <= start <= stop:
            raise InputError(f"{start} to {stop} is not a range of rows")
        pieces, stop = [], min(stop, self.n_samples)
        index = bisect_right(self._offsets, start) - 1
        while start < stop:
            offset, end = self._offsets[index], min(self._offsets[index + 1], stop)
            pieces.append(_Piece(*self._segments[index], start - offset, end - offset))
            start, index = end, index + 1
        return Rows(self._place, tuple(pieces), self.dtype, self._class_texts)

    def sample_names(self, start: int, stop: int) -> list[str] | None:
        """The names of these rows, such as images' files, or None if no row of the store has one."""
        return self.slice(start, stop).names() if any(batch.named for batch in self.batches) else None

    def check_readable(self) -> None:
        """Raise `StorageError` unless this process sees this same store and can read a chunk of it."""
        if Store.open(self.url, self.version).store_id != self.store_id:
            raise StorageError(f"{self._place} holds another store than the one that was opened")
        next(self.slice(max(self.n_samples - 1, 0), self.n_samples).read(), None)

    def verify(self) -> None:
        """Read every chunk, and raise `StorageError` for the first that is missing or damaged."""
        for batch in self.batches:
            try:
                for segment in batch.segments:
                    reader = SegmentReader(self._place, segment)
                    for chunk in range(segment.n_samples // segment.chunk_rows):
                        reader.rows(chunk)
                        reader.names(chunk)
                        if batch.class_counts:
                            reader.labels(chunk)
            except StorageError as error:
                raise StorageError(f"batch {batch.number} ({batch.source}): {error}") from None

    @cached_property
    def _class_texts(self) -> tuple[str, ...] | None:
        return None if self.classes is None else tuple(map(label_text, self.classes))
