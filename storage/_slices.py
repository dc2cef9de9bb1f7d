"""Consecutive rows of a store, as a task reads them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rvfldl_dask.storage._location import Location
from rvfldl_dask.storage._masks import Rows, class_codes
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segments import Array, Segment, SegmentReader, find_texts, to_arrow

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_CHUNKS_PASSED = 8  # a longer stretch without a wanted row is not read
_CHUNKS_AT_ONCE = 8


class SegmentRange(NamedTuple):
    """The rows `start` to `stop` of a segment, which begins at row `offset` of its batch.

    `wanted` has a bit for each, unless all are wanted. `labels` are those of `Rows`, for the wanted ones.
    `earlier` are the segments that its writer wrote before it, whose vocabulary it goes on with.
    """

    segment: Segment
    columns: list[int] | None
    offset: int
    start: int
    stop: int
    earlier: tuple[Segment, ...]
    wanted: bytes | None = None
    labels: Array | None = None

    @property
    def chosen(self) -> Array:
        if self.wanted is None:
            return np.ones(self.stop - self.start, bool)
        return np.unpackbits(np.frombuffer(self.wanted, np.uint8), count=self.stop - self.start).view(bool)


def segment_ranges(rows: Rows, start: int, stop: int) -> Iterator[SegmentRange]:
    """Where those of the rows from `start` up to `stop` lie."""
    end = 0
    for number, segment in enumerate(rows.batch.segments):
        offset, end = end, end + segment.n_samples
        first, last = (offset, end) if rows.numbers is None else rows.numbers.searchsorted([offset, end])
        first, last = max(int(first), start), min(int(last), stop)
        if first >= last:
            continue
        writer = segment.path.rpartition("-")[0] + "-"
        earlier = tuple(other for other in rows.batch.segments[:number] if other.path.startswith(writer))
        whole = SegmentRange(segment, rows.batch.columns, offset, first - offset, last - offset, earlier)
        if rows.numbers is None:
            yield whole._replace(labels=None if rows.labels is None else rows.labels[first:last])
            continue
        numbers = rows.numbers[first:last] - offset
        gaps = np.flatnonzero(np.diff(numbers) > _MOST_CHUNKS_PASSED * segment.chunk_rows)
        for run in np.split(numbers, gaps + 1):
            wanted = np.packbits(np.bincount(run - run[0])).tobytes()
            labels = None if rows.labels is None else rows.labels[first : first + len(run)]
            yield whole._replace(start=int(run[0]), stop=int(run[-1]) + 1, wanted=wanted, labels=labels)
            first += len(run)


@dataclass(frozen=True)
class StoreSlice:
    """Consecutive rows of a store, not yet read. It pickles small, so a task can read its own."""

    place: Location
    ranges: tuple[SegmentRange, ...]
    dtype: np.dtype[Any]
    labelled: bool
    classes: tuple[str, ...]
    id_columns: tuple[str, ...]

    @classmethod
    def of(cls, place: Location, schema: Schema, rows: Rows) -> "StoreSlice":
        """Rows of one batch as they were stored, in float64 and with that batch's own classes."""
        ranges, classes = tuple(segment_ranges(rows, 0, len(rows))), tuple(sorted(rows.batch.class_counts))
        return cls(place, ranges, np.dtype(np.float64), schema.task is not None, classes, schema.id_columns)

    def read(self) -> Iterator[tuple[Array, Array | None]]:
        """Yield blocks of dense rows, which may be read-only, with their labels as `labels` gives them."""
        for part, reader in self._readers():
            labels, chosen = self._labels(part, reader) if self.labelled else None, part.chosen
            for stored in reader.rows():
                X = stored if part.wanted is None else stored[chosen[: len(stored)]]
                chosen = chosen[len(stored) :]
                if len(X):
                    yield self._arranged(X, part.columns), None if labels is None else labels[: len(X)]
                labels = None if labels is None else labels[len(X) :]

    def labels(self) -> Iterator[Array]:
        """Yield the labels alone: indices into the store's classes, or targets of shape (n, n_targets)."""
        return (self._labels(part, reader) for part, reader in self._readers())

    def names(self) -> list[str]:
        """Each row's name; empty text for a row without one."""
        names = []
        for part, reader in self._readers():
            blocks = reader.names() if "names" in reader else [[""] * (part.stop - part.start)]
            names += np.array([name for block in blocks for name in block], object)[part.chosen].tolist()
        return names

    def ids(self) -> "pa.Table | None":
        """The ID columns, with nulls for a batch that lacks one; None if the store has none.

        A column whose batches disagree on its type comes as text.
        """
        if not self.id_columns:
            return None
        import pyarrow as pa

        columns: dict[str, list[pa.Array]] = {name: [] for name in self.id_columns}
        for part, reader in self._readers():
            batches = list(reader.ids()) if "ids" in reader else []
            for name, pieces in columns.items():
                found = [batch[name] for batch in batches if name in batch.schema.names]
                column = pa.chunked_array(found or [pa.nulls(part.stop - part.start)])
                pieces += (column.take(to_arrow(part.chosen.nonzero()[0])) if part.wanted else column).chunks
        joined = []
        for pieces in columns.values():
            kinds = {piece.type for piece in pieces} - {pa.null()}
            kind = kinds.pop() if len(kinds) == 1 else pa.string()
            joined.append(pa.chunked_array([piece.cast(kind) for piece in pieces], kind))
        return pa.Table.from_arrays(joined, self.id_columns)

    def id_hashes(self, columns: Sequence[str]) -> Array:
        """A uint64 for each row, from the text of its values in these ID columns. 0 if one is empty."""
        from rvfldl_dask.storage._hashes import id_hashes

        # One range at a time, so that no batch's IDs are cast to the type of another's.
        tables = (replace(self, ranges=(part,), id_columns=tuple(columns)).ids() for part in self.ranges)
        return np.concatenate([np.empty(0, np.uint64), *map(id_hashes, tables)])

    def weights(self) -> Array:
        """Each row's weight; 1 in a batch without a weight column."""
        runs = [np.empty(0)]
        for part, reader in self._readers():
            blocks = [*reader.weights()] if "weights" in reader else [np.ones(part.stop - part.start)]
            runs.append(np.concatenate(blocks)[part.chosen])
        return np.concatenate(runs)

    def positions(self) -> Array:
        """Each row's number within its batch, from 0."""
        runs = (part.offset + part.start + np.flatnonzero(part.chosen) for part in self.ranges)
        return np.concatenate([np.empty(0, np.int64), *runs])

    def category_names(self, keys: Iterable[float]) -> dict[float, str]:
        """The texts of these rows' keys. Each lies where its writer first met it, so the search goes back."""
        stops: dict[Segment, int] = {}
        for part in self.ranges:
            stops |= {segment: segment.n_samples for segment in part.earlier} | {part.segment: part.stop}
        readers = (
            SegmentReader(self.place, segment, start, min(start + _CHUNKS_AT_ONCE * segment.chunk_rows, stop))
            for segment, stop in reversed(stops.items())
            for start in reversed(range(0, stop, _CHUNKS_AT_ONCE * segment.chunk_rows))
        )
        return find_texts(readers, np.fromiter(keys, np.float64))

    def _readers(self) -> Iterator[tuple[SegmentRange, SegmentReader]]:
        for part in self.ranges:
            yield part, SegmentReader(self.place, part.segment, part.start, part.stop)

    def _arranged(self, X: Array, columns: list[int] | None) -> Array:
        if columns is None:
            return X.astype(self.dtype, copy=False)
        X = X.take(columns, axis=1).astype(self.dtype, copy=False)
        if -1 in columns:
            X[:, np.array(columns) < 0] = np.nan
        return X

    def _labels(self, part: SegmentRange, reader: SegmentReader) -> Array:
        labels = np.concatenate([*reader.labels()])
        labels = labels if part.wanted is None else labels[part.chosen]
        if "targets" in reader:
            return labels if part.labels is None else np.where(np.isnan(part.labels), labels, part.labels)
        # A class that only superseded rows have is none of the store's.
        index = {text: number for number, text in enumerate(self.classes)}
        labels = np.array([*(index.get(text, -1) for text in reader.classes), -1], np.intp)[labels]
        if part.labels is not None:
            late, codes = ~np.isnan(part.labels[:, 0]), class_codes(self.classes)
            order = np.argsort(codes)
            labels[late] = order[codes.searchsorted(part.labels[late, 0], sorter=order)]
        return labels
