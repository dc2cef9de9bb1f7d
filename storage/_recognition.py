"""Find the batch that already holds a source: by its fingerprint, without reading it, or by its rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._changes import SEEN, Arrival
from rvfldl_dask.storage._documents import FORMATS, digest
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._index import content_hashes, label_values
from rvfldl_dask.storage._layout import admit
from rvfldl_dask.storage._location import Location, redact
from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._masks import Rows
from rvfldl_dask.storage._readers import ReadOptions, Unit
from rvfldl_dask.storage._slices import StoreSlice

# What the file systems call a file's version or its time of change.
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
# Stores hold fingerprints, so these are hashed for good in this order. Other options count only when given.
_FIRST_OPTIONS = (
    *("labels", "label_column", "ignore_columns", "x_key", "y_key", "split", "samples_in", "image_shape"),
    *("n_features", "first_index", "exclude", "delimiter", "decimal", "header", "skip_rows", "encoding"),
    "on_error",
)


def _marks(folder: str, files: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """For each file its name, its size, and whatever shows a change."""
    listed: dict[str, Any] = {}
    if len(files) > 2 and "://" in folder and files[0].startswith(folder):
        listed = locate(folder).request("read", lambda system, path: system.find(path, detail=True))
    for file in files:
        if "://" not in file:
            status = Path(file).stat()
            # The second time shows a rewrite whose first time was set back, as `cp -p` does.
            yield file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            continue
        info = locate(file).request("read", lambda system, path: listed.get(path) or system.info(path))
        mark = next((str(info[key]) for key in _MARKS if info.get(key)), None)
        yield redact(file), info.get("size"), mark


def _options_text(options: ReadOptions) -> str:
    values = vars(options) | {"on_error": options.on_error or "stop"}
    later = (item for item in fields(options) if item.name not in _FIRST_OPTIONS)
    given = sorted((item.name, values[item.name]) for item in later if values[item.name] != item.default)
    return redact(repr((*(values[name] for name in _FIRST_OPTIONS), *given)))


class Fingerprint(NamedTuple):
    """`text` is a hash of the files' names, sizes and times and of the options; None without a time."""

    text: str | None
    n_bytes: int


def fingerprint(unit: Unit, options: ReadOptions) -> Fingerprint:
    marks = list(_marks(unit.name, unit.files))
    text = None if any(mark[-1] is None for mark in marks) else digest([marks, _options_text(options)])
    return Fingerprint(text, sum(mark[1] or 0 for mark in marks))


class KnownBatches:
    """A store's batches by digest, where a live one wins, and its live ones by source."""

    def __init__(self, store: Location, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        batches = sorted(manifest.batches, key=lambda batch: not batch.withdrawn)
        self.by_digest = {batch.digest: batch for batch in batches}
        self.by_source: dict[str, list[Batch]] = defaultdict(list)
        self._earlier_formats: dict[int, list[Batch]] = defaultdict(list)  # by their number of rows
        for batch in batches:
            if not batch.withdrawn:
                self.by_source[batch.source].append(batch)
            if batch.format < FORMATS["store"] and not batch.former_layout:
                self._earlier_formats[batch.n_samples].append(batch)

    def by_fingerprint(self) -> dict[str, Batch]:
        """With the fingerprints of touched and copied sources that were recognised earlier."""
        known = {batch.stamp: batch for batch in self._manifest.batches if batch.stamp}
        for name in (self._store / SEEN).names():
            stamp, _, content = name.partition("-")
            if content in self.by_digest:
                known[stamp] = self.by_digest[content]
        return known

    def holder(self, arrival: Arrival) -> Batch | None:
        """The batch that has this source's rows, unless the source is to count as a new one.

        With a key, a file of a new name may restate what a later one changed, so only a moved one is known.
        """
        namesakes, twin = self.by_source.get(arrival.batch.source), self.by_digest.get(arrival.batch.digest)
        if twin is None:
            return None
        if not self._manifest.layout.key_columns:
            # A file that was overwritten with another batch's rows has changed all the same.
            return twin if not namesakes or any(old.digest == twin.digest for old in namesakes) else None
        if namesakes and not twin.withdrawn:
            return namesakes[-1] if namesakes[-1].digest == twin.digest else None
        names = {PurePath(old.source).name for old in self._manifest.live if old.digest == twin.digest}
        return twin if twin.withdrawn or PurePath(arrival.batch.source).name in names else None

    def with_known_digest(self, arrival: Arrival) -> Arrival:
        """Give a source the digest of a batch of an earlier format that has the same rows.

        Those digests depend on how the readers of their day cut and typed a file, so the rows are compared.
        """
        rows = arrival.rows
        alike = [
            old for old in self._earlier_formats[rows.n_samples] if old.class_counts == rows.class_counts
        ]
        if not alike or arrival.batch.digest in self.by_digest:
            return arrival
        try:
            new = arrival.as_batch(0, admit(self._manifest.layout, arrival.layout, "")[1])
        except InputError:
            return arrival
        for old in sorted(
            alike, key=lambda batch: (batch.source != arrival.batch.source, bool(batch.withdrawn))
        ):
            if all(self._hashes(old, some) == self._hashes(new, some) for some in (np.arange(1), None)):
                return replace(arrival, batch=replace(arrival.batch, digest=old.digest))
        return arrival

    def _hashes(self, batch: Batch, numbers: np.ndarray | None) -> bytes:
        schema = replace(self._manifest.layout, key_columns=())
        rows = StoreSlice.of(self._store, schema, Rows(batch, numbers))
        return content_hashes(rows, schema).tobytes() + (label_values(rows).tobytes() if schema.task else b"")
