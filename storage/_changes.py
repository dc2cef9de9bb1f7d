"""Change a store: add batches in one atomic step, or withdraw one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._documents import Document, digest
from rvfldl_dask.storage._files import (
    TOKEN,
    Url,
    is_abandoned,
    locate,
    new_token,
    now,
    redact,
    require_vacant,
)
from rvfldl_dask.storage._kinds import store_history, wrong_kind
from rvfldl_dask.storage._manifest import Batch, Layout, Manifest
from rvfldl_dask.storage._segments import SEGMENTS, Array, Written, write_segments
from rvfldl_dask.storage._store import Store

SEEN = "seen"


@dataclass(frozen=True)
class Arrival:
    """A source whose rows are written, and that waits to become a batch."""

    source: str
    stamp: str | None
    rows: Written
    feature_names: tuple[str, ...] | None
    image_shape: tuple[int, ...] | None
    n_skipped: int = 0

    @property
    def layout(self) -> Layout:
        return Layout(self.rows.n_features, bool(self.rows.label_kinds), self.feature_names, self.image_shape)

    @cached_property
    def digest(self) -> str:
        return digest([self.rows.digests, self.feature_names])

    def join(self, manifest: Manifest | None) -> Manifest:
        manifest = manifest or Manifest(self.layout)
        layout, columns = manifest.layout.admit(self.layout, self.source)
        batch = Batch(
            number=len(manifest.batches) + 1,
            source=self.source,
            added=now(),
            n_samples=self.rows.n_samples,
            dtype=self.rows.dtype,
            class_counts=dict(self.rows.class_counts),
            label_kinds=sorted(self.rows.label_kinds),
            named=self.rows.named,
            stamp=self.stamp,
            digest=self.digest,
            segments=tuple(self.rows.segments),
            columns=columns,
            n_skipped=self.n_skipped,
        )
        return replace(manifest, layout=layout, batches=(*manifest.batches, batch))


class Transaction:
    """Segments are written in folders of this writer's own; `commit` then lists them in a new manifest.

    On leaving, whatever the latest manifest does not list is deleted again.
    """

    def __init__(self, url: Url, append: bool, chunk_rows: int | None) -> None:
        if chunk_rows is not None and chunk_rows < 1:
            raise InputError(f"chunk_rows must be at least 1, not {chunk_rows}")
        self.place, self._append = locate(url), append
        self._history = store_history(self.place)
        self._folders: list[str] = []
        self._in_doubt = False
        self._existed = self.place.exists()
        self.manifest = self._admit(self._history.latest()[1])
        if self.manifest is None:
            require_vacant(self.place, f"{SEGMENTS}|manifests|{SEEN}")
            require_vacant(self.place / SEGMENTS, TOKEN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._folders or self._in_doubt:
            return
        try:
            document = self._history.latest()[1]
            present = (self.place / SEGMENTS).names()
        except StorageError:
            return
        batches = Manifest.from_document(document).batches if document else ()
        listed = {segment.path.partition("/")[0] for batch in batches for segment in batch.segments}
        abandoned = filter(is_abandoned, present) if document else ()
        for name in {*self._folders, *abandoned} - listed:
            (self.place / SEGMENTS / name).remove()
        if document is None and not self._existed:
            for folder in (self.place / SEGMENTS, self._history.folder, self.place):
                folder.remove_if_empty()

    def new_folder(self) -> str:
        """A folder for the segments of one source."""
        self._folders.append(new_token())
        return self._folders[-1]

    def commit(self, change: Callable[[Manifest | None], Manifest | None]) -> int:
        """Add `change(latest manifest)` unless it is None, and return the store's version."""
        if any(map(is_abandoned, self._folders)):
            raise StorageError("this ingest took over a week, so another may have cleared its files away")

        def on_documents(document: Document | None) -> Document | None:
            self._in_doubt = False
            changed = change(self._admit(document))
            self._in_doubt = self.place.is_remote
            return None if changed is None else changed.to_document()

        version = self._history.commit(on_documents)
        self._in_doubt = False
        return version

    def _admit(self, document: Document | None) -> Manifest | None:
        if document and not self._append:
            raise StorageError(f"the store {self.place} already exists; pass --append to add to it")
        return Manifest.from_document(document) if document else None


def _checked(blocks: Iterable[Any]) -> Iterator[tuple[Array, Array | None, None]]:
    first_row = 0
    for block in blocks:
        rows, labels = block if isinstance(block, tuple) else (block, None)
        try:
            X, y = np.asarray(rows), None if labels is None else np.asarray(labels)
        except ValueError:
            raise InputError("a block must be a matrix with rows of one length, or a tuple (X, y)") from None
        if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf" or X.itemsize > 8:
            raise InputError(f"a block must be a matrix of numbers, not {X.shape} of {X.dtype}")
        if y is not None and y.shape != (len(X),):
            raise InputError(f"a block of {len(X)} rows has labels of the shape {y.shape}")
        if X.dtype.kind == "f" and not (finite := np.isfinite(X)).all():
            row, column = np.argwhere(~finite)[0]
            what = "NaN" if np.isnan(X[row, column]) else "infinity"
            raise InputError(f"X contains {what} in row {first_row + row}, column {column} (counted from 0)")
        first_row += len(X)
        yield X, y, None


def write_blocks(
    store: Url,
    blocks: Iterable[Any],
    *,
    append: bool = False,
    chunk_rows: int | None = None,
    feature_names: Sequence[str] | None = None,
    image_shape: Sequence[int] | None = None,
    source: str = "blocks",
) -> Store:
    """Write blocks of rows as one batch, holding only one block in memory, and return the store.

    Parameters
    ----------
    store : folder or fsspec URL
    blocks : iterable of (X, y), or of X alone
        X has the shape (n, n_features); y has n labels, or is None.
    append : add to the store if there is one. Unlike `ingest`, this adds the same rows twice if asked to.
    chunk_rows : rows in a chunk; by default 4096, fewer for wide rows.
    feature_names, image_shape : describe the columns.
    source : what `rvfldl info` shows as the batch's origin.
    """
    names = None if feature_names is None else tuple(map(str, feature_names))
    shape = None if image_shape is None else tuple(map(int, image_shape))
    with Transaction(store, append, chunk_rows) as change:
        rows = write_segments(change.place, f"{change.new_folder()}/0", _checked(blocks), chunk_rows)
        if not rows.n_samples:
            raise InputError("the blocks hold no rows")
        if names is not None and len(names) != rows.n_features:
            raise InputError(f"there are {len(names)} feature names for {rows.n_features} features")
        if shape is not None and prod(shape) != rows.n_features:
            raise InputError(f"image_shape {shape} does not match the {rows.n_features} features")
        arrival = Arrival(redact(source), None, rows, names, shape)
        version = change.commit(lambda latest: arrival.join(latest and latest.open_to(arrival.layout)))
    return Store.open(store, version)


def _amend(store: Url, number: int, amended: Callable[[Batch], Batch]) -> Store:
    place = locate(store)

    def change(document: Document | None) -> Document | None:
        if document is None:
            raise wrong_kind(place, "store")
        manifest = Manifest.from_document(document)
        old, batches = manifest.batch(number), list(manifest.batches)
        batches[number - 1] = new = amended(old)
        if new == old:
            return None
        changed = replace(manifest, batches=tuple(batches))
        if new.former_layout and not new.withdrawn:
            if not manifest.is_empty:
                raise InputError(
                    f"batch {number} has other columns than the store has now; "
                    "it can be put back once every other batch is withdrawn"
                )
            changed = changed.with_layout(new.former_layout)
        return changed.to_document()

    return Store.open(store, store_history(place).commit(change))


def withdraw(store: Url, batch: int, reason: str | None = None) -> Store:
    """Take a batch out of the store's later versions, and return the store.

    Its rows stay on disk: earlier versions hold them, and an update reads them in order to forget them.
    Withdrawing a batch a second time changes nothing.
    """
    why = reason and redact(reason)
    return _amend(
        store, batch, lambda old: old if old.withdrawn else replace(old, withdrawn=now(), reason=why)
    )


def restore(store: Url, batch: int) -> Store:
    """Undo the withdrawal of a batch, and return the store."""

    def restored(old: Batch) -> Batch:
        if not old.withdrawn:
            raise InputError(f"batch {batch} is not withdrawn")
        return replace(old, withdrawn=None, reason=None, restored=True)

    return _amend(store, batch, restored)
