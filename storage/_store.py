"""Read one version of a store."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._kinds import split_version, wrong_kind
from rvfldl_dask.storage._labels import label_text, typed_labels
from rvfldl_dask.storage._location import DamagedError, Location, MissingError, Url
from rvfldl_dask.storage._manifest import Batch, Manifest, ManifestHistory, common_dtype
from rvfldl_dask.storage._masks import WAITING, Rows, read_masks
from rvfldl_dask.storage._reshaping import with_features
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segments import Array, SegmentReader, category_names
from rvfldl_dask.storage._slices import SegmentRange, StoreSlice, segment_ranges

if TYPE_CHECKING:
    import dask.array
    import xarray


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
    erased_in : int
        The last version in which rows were erased, or 0.
    batches, withdrawn : tuple
        The batches that make up the rows, and those that were withdrawn. Each has `number`, `source`,
        `added`, `n_samples`, `class_counts`, `withdrawn` and `reason`.
    n_samples, n_features : int
        Only current rows count: none that a later one replaced, that is a copy, or that waits for its label.
    dtype : numpy.dtype
        One that holds the values of every batch.
    feature_names : tuple of str, or None
    image_shape : tuple of int, or None
    column_kinds : tuple of "number", "category" or "time", or None if all columns are numbers
        In the rows, a time is its seconds since 1970, and a category is a key for `category_names`.
    has_gaps : bool
        Whether any value is missing, which the rows show as NaN.
    empty_columns : tuple of int
        The columns that have had no value yet, so that their kinds are open.
    task : "classification", "regression", or None without labels
    label_column : str or None
        The column that the labels came from.
    target_names : tuple of str, or None unless the task is regression
    id_columns : tuple of str
    """

    def __init__(
        self,
        place: Location,
        manifest: Manifest,
        current: Sequence[Rows],
        batches: Sequence[Batch] | None = None,
    ) -> None:
        self._place, self._manifest, self._current = place, manifest, current
        self.url, self.store_id, self.version = place.url, manifest.store_id, manifest.version
        self.erased_in = manifest.erased_in
        self.batches = tuple(manifest.live if batches is None else batches)
        self.withdrawn = tuple(batch for batch in manifest.batches if batch.withdrawn)
        formers = {batch.former_layout for batch in self.batches}
        if len(formers) > 1:
            raise InputError("these batches have different columns, since the store took a new layout")
        layout = self.schema = next(iter(formers), None) or manifest.layout
        self.n_features, self.column_kinds = layout.n_features, layout.column_kinds
        self.feature_names, self.image_shape = layout.feature_names, layout.image_shape
        self.task, self.target_names = layout.task, layout.target_names
        self.label_column, self.id_columns = layout.label_column, layout.id_columns
        self.empty_columns = tuple(layout.empty_columns)
        numbers = {batch.number for batch in self.batches}
        rows = [rows.owned_by(numbers) for rows in current]
        rows += [Rows.current(batch, None) for batch in self.batches if batch.withdrawn]
        self._rows = sorted(filter(len, rows), key=lambda rows: rows.batch.number)
        self._offsets = [0, *accumulate(map(len, self._rows))]
        self.n_samples = self._offsets[-1]
        holders = [rows.batch for rows in self._rows]
        self.has_gaps = any(batch.n_gaps or -1 in (batch.columns or ()) for batch in holders)
        self.dtype = np.dtype(np.float64) if self.column_kinds else common_dtype(holders or manifest.batches)

    @classmethod
    def open(cls, url: Url, version: int | None = None) -> "Store":
        """Open the store in a folder or at an fsspec URL, at its latest version unless one is given.

        "PATH@3" also names version 3.
        """
        address, named = split_version(url)
        place = locate(address)
        manifest = _read_manifest(place, named if version is None else version)
        live = manifest.live
        return cls(place, manifest, [*map(Rows.current, live, read_masks(place, live))])

    def __repr__(self) -> str:
        return f"<Store {self._place}, version {self.version}: {self.n_samples} x {self.n_features}>"

    @cached_property
    def data_version(self) -> str:
        """Text that changes whenever the rows do."""
        return digest([self.store_id, [rows.identity for rows in self._rows]])[:16]

    @cached_property
    def classes(self) -> Array | None:
        """The sorted labels that occur in these rows, or None unless the task is classification."""
        if self.task != "classification":
            return None
        # The type follows from all live batches, so that a selection's labels compare with the store's.
        kinds = {kind for batch in (*self.batches, *self._manifest.live) for kind in batch.label_kinds}
        texts = self._stored_classes
        labels = typed_labels(texts, kinds)
        return np.sort(labels[np.array([text in self.class_counts for text in texts], dtype=bool)])

    @property
    def n_unlabelled(self) -> int:
        """The rows of a classification that have no label."""
        return self.n_samples - sum(self.class_counts.values()) if self.task == "classification" else 0

    @cached_property
    def class_counts(self) -> dict[str, int]:
        """The number of rows for each label's text."""
        counts: Counter[str] = Counter()
        texts = self._stored_classes
        for rows, (start, stop) in zip(self._rows, pairwise(self._offsets), strict=True):
            if rows.numbers is None and rows.labels is None:
                counts.update(rows.batch.class_counts)
            elif self.task == "classification":
                for labels in self._slice(start, stop, texts).labels():
                    counts.update(dict(zip(texts, np.bincount(labels[labels >= 0]).tolist(), strict=False)))
        return dict(+counts)

    def n_waiting(self) -> tuple[int, int]:
        """The stored rows that wait for their label, and the labels that wait for their row."""
        batches, counts = self._manifest.live, [0, 0]
        for batch, mask in zip(batches, read_masks(self._place, batches), strict=True):
            counts[batch.only_labels] += int((mask.owners == WAITING).sum()) if mask else 0
        return counts[0], counts[1]

    def category_names(self, keys: Iterable[float]) -> dict[float, str]:
        """The text of each of these keys that occurs in the store's categories."""
        if "category" not in (self.column_kinds or ()):
            return {}
        segments = (segment for rows in self._rows for segment in rows.batch.segments)
        return category_names(self._place, segments, np.fromiter(keys, np.float64))

    def select(self, batch_numbers: Iterable[int]) -> "Store":
        """A view of these batches alone, withdrawn or not. Its `classes` are those that occur in them.

        It has the current rows that they brought or, where a label came later than its row, labelled.
        """
        batches = [*map(self._manifest.batch, sorted(set(batch_numbers)))]
        return Store(self._place, self._manifest, self._current, batches)

    def where(self, chosen: Array) -> "Store":
        """A view of the rows for which `chosen` is true."""
        parts = zip(self._rows, np.split(chosen, self._offsets[1:-1]), strict=False)
        return Store(self._place, self._manifest, [rows[part] for rows, part in parts], self.batches)

    def with_features(self, names: Sequence[str], kinds_from: Schema | None = None) -> "Store":
        """A view with these features, such as an earlier model's. Where a batch lacks one, it is a gap."""
        manifest = with_features(self._manifest, names, kinds_from)
        current = [replace(rows, batch=manifest.batch(rows.batch.number)) for rows in self._current]
        return Store(self._place, manifest, current, [manifest.batch(batch.number) for batch in self.batches])

    def n_rows_by_column(self) -> Array:
        """For each feature, the rows whose source had that column."""
        counts = np.full(self.n_features, self.n_samples)
        for rows in self._rows:
            if rows.batch.columns:
                counts[np.array(rows.batch.columns) < 0] -= len(rows)
        return counts

    def without(self, other: "Store") -> "Store":
        """A view of the rows that another version or view of this store lacks, or labels otherwise."""
        theirs = {rows.batch.number: rows for rows in other._rows}
        left = [
            rows.without(theirs[rows.batch.number]) if rows.batch.number in theirs else rows
            for rows in self._rows
        ]
        return Store(self._place, self._manifest, left, self.batches)

    def boundaries(self) -> list[int]:
        """The rows at which chunks start, and then `n_samples`."""
        found = {self.n_samples}
        for rows, offset in zip(self._rows, self._offsets, strict=False):
            edges = pairwise(accumulate((segment.n_samples for segment in rows.batch.segments), initial=0))
            sizes = (segment.chunk_rows for segment in rows.batch.segments)
            starts = np.concatenate([np.arange(*ends, size) for ends, size in zip(edges, sizes, strict=True)])
            found.update(
                (offset + (starts if rows.numbers is None else rows.numbers.searchsorted(starts))).tolist()
            )
        return sorted(found)

    def slice(self, start: int, stop: int) -> StoreSlice:
        """The rows from `start` up to `stop`; `.read()` yields them chunk by chunk."""
        if not 0 <= start <= stop:
            raise InputError(f"{start} to {stop} is not a range of rows")
        return self._slice(start, stop, self._class_texts)

    def row_name(self, number: int) -> str:
        """A row as messages name it, by its place in its batch."""
        batch = self._rows[bisect_right(self._offsets, number) - 1].batch
        return f"row {self.slice(number, number + 1).positions()[0]} of batch {batch.number} ({batch.source})"

    def to_dask(self) -> "tuple[dask.array.Array, dask.array.Array | None]":
        """The rows and their labels or numeric targets, as Dask arrays. Nothing is read yet."""
        from rvfldl_dask.storage._lazy import dask_arrays

        return dask_arrays(self)

    def to_xarray(self) -> "xarray.Dataset":
        """`X` and `y` as `to_dask` gives them, and a variable for each ID column. Needs xarray.

        A table with categories or times also has a variable for each column, with its texts or times.
        """
        from rvfldl_dask.storage._lazy import dataset

        return dataset(self)

    def sample_names(self, start: int, stop: int) -> list[str] | None:
        """The names of these rows, such as images' files, or None if no row of the store has one."""
        return self.slice(start, stop).names() if any(batch.named for batch in self.batches) else None

    def check_readable(self) -> None:
        """Raise `StorageError` unless this process sees this same store and can read a chunk of it."""
        if _read_manifest(self._place, self.version).store_id != self.store_id:
            raise StorageError(f"{self._place} holds another store than the one that was opened")
        next(self.slice(max(self.n_samples - 1, 0), self.n_samples).read(), None)

    def verify(self) -> None:
        """Read every chunk, and raise `StorageError` for the first that is missing or damaged."""
        ManifestHistory(self._place).verify(self.version)
        for batch in self.batches:
            try:
                for segment in batch.segments:
                    SegmentReader(self._place, segment, 0, segment.n_samples).verify()
            except StorageError as error:
                raise StorageError(f"batch {batch.number} ({batch.source}): {error}") from None

    def _slice(self, start: int, stop: int, classes: tuple[str, ...]) -> StoreSlice:
        ranges: list[SegmentRange] = []
        at = bisect_right(self._offsets, start) - 1
        while at < len(self._rows) and self._offsets[at] < stop:
            ranges += segment_ranges(self._rows[at], start - self._offsets[at], stop - self._offsets[at])
            at += 1
        labelled = self.task is not None
        return StoreSlice(self._place, tuple(ranges), self.dtype, labelled, classes, self.id_columns)

    @cached_property
    def _stored_classes(self) -> tuple[str, ...]:
        return tuple(self._manifest.classes.union(*(batch.class_counts for batch in self.batches)))

    @cached_property
    def _class_texts(self) -> tuple[str, ...]:
        return () if self.classes is None else tuple(map(label_text, self.classes))


def _read_manifest(place: Location, version: int | None) -> Manifest:
    history = ManifestHistory(place)
    if not (versions := history.files.numbers()):
        raise wrong_kind(place, "store")
    if version is not None and version not in versions:
        raise StorageError(f"the store {place} has no version {version}; its latest is {versions[-1]}")
    try:
        return history.read(version or versions[-1])
    except DamagedError:
        if version and version < history.read(versions[-1]).first_version:
            raise MissingError(f"version {version} of the store {place} was deleted by an erasure") from None
        raise
