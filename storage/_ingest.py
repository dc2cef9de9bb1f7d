"""Convert source files into batches of a store, and recognise those that it already has."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._changes import SEEN, Arrival, Draft, Transaction
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._index import Run
from rvfldl_dask.storage._keys import KeyFault, RowCounts
from rvfldl_dask.storage._layout import admits, founding_layout
from rvfldl_dask.storage._limits import MAX_CLASSES
from rvfldl_dask.storage._location import Location, MissingError, Url, redact
from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._readers import Expected, ReadOptions, Unit, check_classes, list_units, open_units
from rvfldl_dask.storage._readers.screening import Part, Reading
from rvfldl_dask.storage._recognition import Fingerprint, KnownBatches, fingerprint
from rvfldl_dask.storage._segment_writer import write_segments
from rvfldl_dask.storage._segments import SEGMENTS, SKIPPED
from rvfldl_dask.storage._tally import Tally

# A large source has its parts joined, up to this many to a task, so that it makes fewer and larger files.
_MOST_JOINED_PARTS, _ENOUGH_TASKS = 4, 64
_SOURCE_FAULTS = (InputError, OSError, MissingError)


@dataclass(frozen=True)
class Added:
    """A source that became a batch, and what it was understood to hold.

    `skipped_rows` has the first bad rows that were left out; the files in `skipped_list` have them all.
    Warnings are the `notes` that start with "warning: ". `counts` are its rows that were not simply added.
    """

    batch: Batch
    format: str
    n_features: int
    image_shape: tuple[int, ...] | None
    labels_from: str | None
    notes: tuple[str, ...]
    skipped_rows: tuple[str, ...]
    skipped_list: str | None
    counts: RowCounts = field(default_factory=RowCounts)


@dataclass
class IngestReport:
    """What became of each source. No name or message in it holds a credential.

    Attributes
    ----------
    version : the store's version afterwards; 0 if there is no store
    added : for each new batch, the batch and how its source was read
    known : for each source whose rows the store already has, the batch that has them; it may be withdrawn
    changed : for each source that differs from what was ingested under its name, that batch. It is not added.
    failed : with `skip_bad`, the error for each source that could not be read or did not fit
    skipped_files : files that are not data, each with the reason
    """

    version: int = 0
    added: list[Added] = field(default_factory=list)
    known: dict[str, Batch] = field(default_factory=dict)
    changed: dict[str, Batch] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    skipped_files: list[str] = field(default_factory=list)

    @property
    def batches(self) -> list[int]:
        """The numbers of the new batches."""
        return [added.batch.number for added in self.added]


def _convert(
    store: Location, chunk_rows: int | None, skip_bad: bool, task: tuple[str, int, tuple[Part, ...]]
) -> Tally | str:
    """Write parts as a folder's nth segments. With `skip_bad`, a fault of the source comes back as text."""
    folder, number, parts = task
    tables = (table for part in parts for table in part.tables())
    try:
        return write_segments(store, folder, tables, chunk_rows, number)
    except _SOURCE_FAULTS as error:
        if not skip_bad:
            raise
        return redact(str(error))


_Ready = tuple[Arrival, Added]


def _joined(parts: tuple[Part, ...]) -> list[tuple[Part, ...]]:
    size = min(max(len(parts) // _ENOUGH_TASKS, 1), _MOST_JOINED_PARTS)
    return [parts[start : start + size] for start in range(0, len(parts), size)]


@dataclass
class _Ingest:
    """One ingest, stage by stage. Each stage passes on the sources that are still in play."""

    change: Transaction
    options: ReadOptions
    chunk_rows: int | None
    again: bool
    skip_bad: bool
    run: Run
    report: IngestReport = field(default_factory=IngestReport)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)

    @cached_property
    def _stamped(self) -> ReadOptions:
        """The options that count in a fingerprint. Ignoring a stored column must not make old sources new."""
        if (manifest := self.change.manifest) is None or manifest.is_empty:
            return self.options
        stored = set(manifest.layout.feature_names or ()).union(*(old.idle_columns for old in manifest.live))
        ignored = tuple(name for name in self.options.ignore_columns if name not in stored)
        return replace(self.options, ignore_columns=ignored)

    def unknown(self, units: Iterable[Unit]) -> list[Unit]:
        """Leave out the sources whose sizes and times show that the store has them."""
        manifest = None if self.again else self.change.manifest
        known = KnownBatches(self.change.place, manifest).by_fingerprint() if manifest else {}
        fresh = []
        for unit in units:
            with self._trying(unit.name):
                mark = self.fingerprints[unit.name] = fingerprint(unit, self._stamped)
                if mark.text in known:
                    self.report.known[redact(unit.name)] = known[mark.text]
                else:
                    fresh.append(unit)
        return fresh

    def open(self, units: list[Unit]) -> list[tuple[Unit, Reading]]:
        manifest, expected, ordered = self.change.manifest, Expected(), units
        sizes = {unit.name: self.fingerprints[unit.name].n_bytes for unit in units}
        if manifest and not manifest.is_empty:
            expected = Expected.of(manifest.layout, classes=tuple(sorted(manifest.classes)) or None)
        else:  # the first source settles the others' types and task, so it must not be a stray small one
            least = max(sizes.values()) / 2
            ordered = sorted(units, key=lambda unit: sizes[unit.name] < least)
        try:
            found = open_units(ordered, self.options, expected, run=self.run)
            readings = {unit.name: reading for unit, reading in zip(ordered, found, strict=True)}
        except _SOURCE_FAULTS:
            if not self.skip_bad:
                raise
            readings = self._open_apart(units, expected, sizes)
        return [(unit, readings[unit.name]) for unit in units if unit.name in readings]

    def _open_apart(self, units: list[Unit], expected: Expected, sizes: dict[str, int]) -> dict[str, Reading]:
        """Open the sources one by one, to find which are at fault."""
        readings = {}
        for unit in units:
            with self._trying(unit.name):
                (readings[unit.name],) = open_units([unit], self.options, expected)
        if readings and not expected.n_features:
            # A source that reads differently by itself may fit the others once it is told their types.
            layout = founding_layout((reading.schema, sizes[name]) for name, reading in readings.items())
            for unit in units:
                if unit.name in readings and not admits(layout, readings[unit.name].schema):
                    with suppress(*_SOURCE_FAULTS):
                        (readings[unit.name],) = open_units([unit], self.options, Expected.of(layout))
        return readings

    def convert(self, opened: list[tuple[Unit, Reading]]) -> list[_Ready]:
        folders = [self.change.new_folder() for _ in opened]
        tasks = [
            (folder, index, parts)
            for folder, (_, reading) in zip(folders, opened, strict=True)
            for index, parts in enumerate(_joined(reading.parts))
        ]
        convert = partial(_convert, self.change.place, self.chunk_rows, self.skip_bad)
        results, ready = iter(self.run(convert, tasks)), []
        for folder, (unit, reading) in zip(folders, opened, strict=True):
            parts = list(islice(results, len(_joined(reading.parts))))
            with self._trying(unit.name):
                ready.append(self._gather(unit, reading, folder, parts))
        return ready

    def commit(self, ready: list[_Ready]) -> IngestReport:
        before = self.report

        def join(latest: Manifest | None) -> Manifest | None:
            # This runs again if another writer commits first, and that one may have added the same source.
            copies = {name: getattr(before, name).copy() for name in ("added", "known", "changed", "failed")}
            self.report, new = replace(before, **copies), ready
            keyed = latest and self._with_key(latest)
            if keyed and not self.again:
                known = KnownBatches(self.change.place, keyed)
                new = [source for source in ready if not self._recognise(source[0], known)]
            return (self._add(new, keyed) if new else None) or (keyed if keyed != latest else None)

        try:
            version = self.change.commit(join)
        except KeyFault as fault:
            if not (self.skip_bad and fault.batch.number in self.report.batches):
                raise
            self.report = replace(before, failed=before.failed | {fault.batch.source: redact(str(fault))})
            return self.commit([source for source in ready if source[0].batch.source != fault.batch.source])
        if manifest := self.change.committed:
            self.report.added = [self._as_committed(manifest, added) for added in self.report.added]
        for arrival, _ in ready:
            if (stamp := arrival.batch.stamp) and (holder := self.report.known.get(arrival.batch.source)):
                with suppress(StorageError):  # it only spares reading a copied or touched file again
                    (self.change.place / SEEN / f"{stamp}-{holder.digest}").put(b"")
        return replace(self.report, version=version)

    def _with_key(self, manifest: Manifest) -> Manifest:
        """A store takes ID columns as its key even if no source is new."""
        layout, key = manifest.layout, tuple(map(str, self.options.key_columns))
        if key and not layout.key_columns and set(key) <= set(layout.id_columns):
            return replace(manifest, layout=replace(layout, key_columns=key))
        return manifest

    def _as_committed(self, manifest: Manifest, added: Added) -> Added:
        batch = manifest.batch(added.batch.number)
        added = replace(added, batch=batch, counts=self.change.counts.get(batch.number, RowCounts()))
        if not batch.n_erased:
            return added
        note = f"{batch.n_erased:,} of its rows are left out, since their keys were erased"
        return replace(added, notes=(*added.notes, note), skipped_list=None)

    def _add(self, sources: list[_Ready], latest: Manifest | None) -> Manifest | None:
        layout = founding_layout(
            (new.layout, new.rows.n_samples * bool(new.layout.n_features)) for new, _ in sources
        )
        draft, firsts = Draft(latest, layout, MAX_CLASSES), dict[str, int]()
        for arrival, added in sources:
            with self._trying(arrival.batch.source):
                batch, warnings = draft.add(arrival)
                notes = [*added.notes, *(f"warning: {text}" for text in warnings)]
                if (first := firsts.setdefault(batch.digest, batch.number)) != batch.number:
                    notes.append(f"it has the same rows as batch {first}")
                self.report.added.append(replace(added, batch=batch, notes=tuple(map(redact, notes))))
        return draft.manifest if self.report.added else None

    def _gather(self, unit: Unit, reading: Reading, token: str, parts: list[Tally | str]) -> _Ready:
        name, mark = redact(unit.name), self.fingerprints[unit.name]
        if fingerprint(unit, self._stamped) != mark:
            raise InputError(f"{name} changed while it was being read; ingest it once it is complete")
        rows = Tally()
        for part in parts:
            if isinstance(part, str):
                raise InputError(part)
            rows += part
        rows.skips.require_rows(name)
        folder = self.change.place / SEGMENTS / token
        if not {segment.path for segment in rows.segments} <= {f"{token}/{n}" for n in folder.names()}:
            raise StorageError(
                f"what the workers wrote to {self.change.place} is not visible here; "
                "put the store on a file system or at a URL that they share with this process"
            )
        check_classes(rows.class_counts, name)
        arrival = Arrival.of(name, mark.text, rows, reading.schema)
        batch = replace(
            arrival.batch,
            n_skipped=rows.skips.n_skipped,
            counts_once=not (self.again or reading.sparse),  # a sparse row would be hashed dense
            waits=arrival.batch.waits and self.options.unlabelled_value is None,
        )
        # The reader has refused a source that lacks a column, unless the options ignore it.
        known = self.change.manifest and self.change.manifest.layout.feature_names
        ignored = frozenset(known or ()).difference(reading.feature_names or ())
        facts = reading.format, reading.n_features, reading.image_shape
        lines = tuple(redact(str(row)) for row in rows.skips.first)
        skipped = lines, str(folder / SKIPPED) if lines else None
        added = Added(
            batch, *facts, reading.labels_from and redact(reading.labels_from), reading.notes, *skipped
        )
        return replace(arrival, batch=batch, ignored=ignored), added

    def _recognise(self, arrival: Arrival, known: KnownBatches) -> bool:
        name = arrival.batch.source
        if holder := known.holder(known.with_known_digest(arrival)):
            self.report.known[name] = holder
        elif known.by_source.get(name) and not arrival.layout.key_columns:  # with a key, it restates its rows
            self.report.changed[name] = known.by_source[name][-1]
        else:
            return False
        return True

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        """With `skip_bad`, a fault of this source is reported, and the others go on."""
        try:
            yield
        except _SOURCE_FAULTS as error:
            if not self.skip_bad:
                raise
            self.report.failed[redact(name)] = redact(str(error))


def ingest(
    source: Url | Sequence[Unit],
    store: Url,
    options: ReadOptions | None = None,
    *,
    append: bool = False,
    chunk_rows: int | None = None,
    again: bool = False,
    skip_bad: bool = False,
    run: Run | None = None,
) -> IngestReport:
    """Add each file of a source to a store as a batch. All are added in one atomic step, or none.

    Parameters
    ----------
    source : a file, folder, pattern or URL
    store : folder or fsspec URL
    options : what the source does not say about itself
    append : add to the store if there is one. A source whose rows it has is not added twice, and unless the
        store has a key, one that changed since it was ingested is not added at all; the report names both.
    chunk_rows : rows in a chunk; by default 4096, fewer for wide rows
    again : add every source, even if it is known or has changed
    skip_bad : report a file that cannot be read or does not fit the store, and add the others
    run : `run(function, items)` gives the results in order, such as a thread pool's `map`. By default the
        parts of the source are converted one after another.
    """
    options = options or ReadOptions()
    with Transaction(store, append, chunk_rows, run or map) as change:
        work = _Ingest(change, options, chunk_rows, again, skip_bad, run or map)
        if isinstance(source, str | os.PathLike):
            listing = list_units(os.fspath(source), options)
            work.report.skipped_files += (redact(str(file)) for file in listing.skipped)
            source = listing.units
        inside = change.place.url.rstrip("/") + "/"  # a store may lie in the folder that feeds it
        fresh = work.unknown(unit for unit in source if not f"{locate(unit.name).url}/".startswith(inside))
        return work.commit(work.convert(work.open(fresh)) if fresh else [])
