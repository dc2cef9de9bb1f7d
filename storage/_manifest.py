"""The batches of each version of a store. A manifest file holds only what its version changed."""

import gzip
import secrets
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._documents import FORMATS, Document, damaged, decode, encode
from rvfldl_dask.storage._kinds import store_history
from rvfldl_dask.storage._layout import admits
from rvfldl_dask.storage._location import Location
from rvfldl_dask.storage._migration import migrated_manifest
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segments import Segment

if TYPE_CHECKING:
    from rvfldl_dask.storage._tally import Tally

_LISTED_COLUMNS = 100  # keeps the manifests of a wide table small
SUMMARY = "summary.json.gz"
_MOST_UNSUMMARISED = 4
_SETTINGS = ("erased", "first_version", "erased_in")  # only an erasure changes them, and it has no parent


@dataclass(frozen=True)
class Batch:
    """The rows of one source.

    Attributes
    ----------
    number : counts from 1 in order of arrival, and is never used again
    source : the file or folder, without credentials
    added, withdrawn : times in UTC; `withdrawn` is None while the batch is live
    reason : why it was withdrawn
    restored : whether it was ever put back after a withdrawal
    n_samples : its stored rows, current or not
    n_skipped : the source's bad rows that were left out
    class_counts : rows for each label's text; empty without classes
    stamp : the source's fingerprint, a hash of its sizes, times and options; None for rows from memory
    digest : a hash of the rows and labels
    columns : for each of the store's columns its place in the segments, or -1 where it lacks the column;
        None if the order is the same, and empty for a batch of only keys and labels
    idle_columns : the place and kind of each column that it has and the store no longer does, by name
    n_gaps, gaps : missing values in all, and as (column, count) for the 100 columns that have most
    n_categories : (column, number of values) for up to 100 categories; from 1024 up it is an estimate
    format : the store format of its segments
    former_layout : for a withdrawn batch, the layout that it has if the store has since taken another
    mask : the file and checksum of its `Mask`, unless all of its rows stand as they were stored
    counts_once : in a store without a key, whether its rows that an earlier batch has are copies
    waits : whether its rows are not current until they have a label
    n_erased : the rows that were erased from it
    """

    number: int
    source: str
    added: str
    label_kinds: list[str] = field(repr=False)
    stamp: str | None = field(repr=False)
    digest: str = field(repr=False)
    n_samples: int = 0
    dtype: str = "|b1"
    class_counts: dict[str, int] = field(default_factory=dict, repr=False)
    named: bool = field(default=False, repr=False)
    segments: tuple[Segment, ...] = field(default=(), repr=False)
    columns: list[int] | None = field(default=None, repr=False)
    idle_columns: dict[str, tuple[int, str]] = field(default_factory=dict, repr=False)
    withdrawn: str | None = None
    reason: str | None = None
    restored: bool = False
    n_skipped: int = 0
    n_gaps: int = 0
    gaps: tuple[tuple[int, int], ...] = field(default=(), repr=False)
    n_categories: tuple[tuple[int, int], ...] = field(default=(), repr=False)
    sparse: bool = field(default=False, repr=False)
    format: int = field(default=1, repr=False)
    former_layout: Schema | None = field(default=None, repr=False)
    mask: tuple[str, str] | None = field(default=None, repr=False)
    counts_once: bool = field(default=False, repr=False)
    waits: bool = field(default=False, repr=False)
    n_erased: int = 0

    @property
    def only_labels(self) -> bool:
        return self.columns == []

    def holding(self, rows: "Tally") -> "Batch":
        """With these segments, and what was counted in them."""
        places = {place: at for at, place in enumerate(self.columns or ())}

        def by_column(counts: dict[int, int]) -> tuple[tuple[int, int], ...]:
            largest = Counter(counts).most_common(_LISTED_COLUMNS)
            return tuple(sorted((places.get(at, at), n) for at, n in largest if at in places or not places))

        return replace(
            self,
            n_samples=rows.n_samples,
            dtype=rows.dtype,
            class_counts=dict(rows.class_counts),
            named=rows.named,
            segments=tuple(rows.segments),
            n_gaps=rows.gaps.total(),
            gaps=by_column(rows.gaps),
            n_categories=by_column({at: rows.n_distinct(at) for at in rows.sketches}),
            sparse=rows.sparse,
            format=FORMATS["store"],
        )

    def to_document(self) -> Document:
        values = vars(self) | {"former_layout": self.former_layout and self.former_layout.to_document()}
        return {
            item.name: values[item.name]
            for item in _BATCH_FIELDS
            if values[item.name] not in (item.default, {})
        }

    @classmethod
    def from_document(cls, entry: Document) -> "Batch":
        values = {item.name: entry[item.name] for item in _BATCH_FIELDS if item.name in entry}
        values["segments"] = tuple(Segment(*segment) for segment in entry.get("segments", ()))
        values |= {name: tuple(map(tuple, entry.get(name, ()))) for name in ("gaps", "n_categories")}
        values["former_layout"] = entry.get("former_layout") and Schema.from_document(entry["former_layout"])
        values["mask"] = entry.get("mask") and tuple(entry["mask"])
        values["idle_columns"] = {name: tuple(held) for name, held in entry.get("idle_columns", {}).items()}
        return cls(**values)


_BATCH_FIELDS = fields(Batch)


def common_dtype(batches: Iterable[Batch]) -> np.dtype:
    """One that holds the values of all these batches, and a gap where one lacks a column."""
    return np.result_type(bool, *{"<f8" if -1 in (batch.columns or ()) else batch.dtype for batch in batches})


@dataclass(frozen=True)
class Manifest:
    """One version of a store. `batches` has the withdrawn ones too, so batch n is at index n - 1.

    Attributes
    ----------
    version : that of the file it was read from, also while it is being changed into the next
    erased : for some ID columns, as JSON, the hashes of the values whose rows may not come back, in hex
    first_version : the oldest version that the last erasure left
    erased_in : the last version in which rows were erased; no model of an earlier one is free of them
    """

    layout: Schema
    batches: tuple[Batch, ...] = ()
    store_id: str = field(default_factory=lambda: secrets.token_hex(8))
    version: int = 0
    erased: dict[str, str] = field(default_factory=dict)
    first_version: int = 1
    erased_in: int = 0

    def batch(self, number: int) -> Batch:
        if not 1 <= number <= len(self.batches):
            raise InputError(f"the store has no batch {number}; its batches are 1 to {len(self.batches)}")
        return self.batches[number - 1]

    @property
    def live(self) -> list[Batch]:
        return [batch for batch in self.batches if not batch.withdrawn]

    @property
    def is_empty(self) -> bool:
        return not self.live

    @property
    def classes(self) -> set[str]:
        """The texts of the live batches' labels."""
        return {text for batch in self.live for text in batch.class_counts}

    @property
    def folders(self) -> set[str]:
        """The tokens of the folders that hold its segments and masks."""
        paths = [segment.path for batch in self.batches for segment in batch.segments]
        return {
            path.partition("/")[0] for path in paths + [batch.mask[0] for batch in self.batches if batch.mask]
        }

    def with_batches(self, changed: Iterable[Batch]) -> "Manifest":
        batches = {batch.number: batch for batch in (*self.batches, *changed)}
        return replace(self, batches=tuple(batches.values()))

    def with_layout(self, layout: Schema) -> "Manifest":
        """An empty store under another layout. Its withdrawn batches remember their own."""
        formers = (batch.former_layout or self.layout for batch in self.batches)
        batches = (
            replace(batch, former_layout=None if former == layout else former)
            for batch, former in zip(self.batches, formers, strict=True)
        )
        return replace(self, layout=layout, batches=tuple(batches))

    def open_to(self, layout: Schema) -> "Manifest":
        """An empty store takes the layout of rows that its own would refuse."""
        return self.with_layout(layout) if self.is_empty and not admits(self.layout, layout) else self

    def changes_since(self, earlier: "Manifest | None") -> Document:
        old = earlier.batches if earlier else ()
        changed = [batch for at, batch in enumerate(self.batches) if old[at : at + 1] != (batch,)]
        layout = {} if earlier and earlier.layout == self.layout else self.layout.to_document()
        settings = {name: getattr(self, name) for name in _SETTINGS if not earlier}
        batches = [batch.to_document() for batch in changed]
        return {"store_id": self.store_id, **settings, **layout, "batches": batches}

    @classmethod
    def replay(cls, changes: list[Document], version: int) -> "Manifest":
        """Apply changes, oldest first. The first has no parent, and holds everything."""
        layout = next(migrated_manifest(change) for change in reversed(changes) if "n_features" in change)
        entries = {entry["number"]: entry for change in changes for entry in change["batches"]}
        batches = tuple(map(Batch.from_document, entries.values()))
        settings = {name: changes[0][name] for name in _SETTINGS if name in changes[0]}
        return cls(Schema.from_document(layout), batches, changes[-1]["store_id"], version, **settings)


class ManifestHistory:
    """A store's versions. Each manifest names its parent, by the token of the parent's writer.

    A summary holds copies of all but the last few, so that opening takes few requests. Nothing rests on it:
    a manifest that it lacks is read from its own file, so it may be stale, damaged or missing.
    """

    def __init__(self, store: Location) -> None:
        self.files = store_history(store)
        self._summary = self.files.folder / SUMMARY
        self._summarised: set[str] | None = None
        self._by_writer: dict[str, Document] = {}
        self._replayed: dict[str, Manifest] = {}

    def read(self, version: int) -> Manifest:
        return self._replay(version, self.files.read(version))

    def latest(self) -> Manifest | None:
        version, document = self.files.latest()
        return None if document is None else self._replay(version, document)

    def commit(self, change: Callable[[Manifest | None], Manifest | None]) -> int:
        """Add `change(latest manifest)` unless it is None, and return the version that then holds."""
        earlier: list[Document] = []

        def on_documents(version: int, document: Document | None) -> Document | None:
            latest = None if document is None else self._replay(version, document)
            changed = change(latest)
            earlier.clear()
            if changed is None:
                return None
            if document is None or changed.first_version > version:
                return changed.changes_since(None) | {"parent": None}
            earlier.extend(self._lineage(version, document))
            return changed.changes_since(latest) | {"parent": document["writer"]}

        version = self.files.commit(on_documents)
        lacking = {document["writer"] for document in earlier} - (self._summarised or set())
        if len(lacking) > min(_MOST_UNSUMMARISED, len(earlier) // 16):
            with suppress(StorageError):
                data = gzip.compress(encode("store", {"manifests": earlier}), compresslevel=1)
                self._summary.write(data, replace=True)
        return version

    def verify(self, version: int) -> None:
        """Read each file that the version rests on, though the summary may stand in for it."""
        while self.files.read(version).get("parent"):
            version -= 1

    def _replay(self, version: int, document: Document) -> Manifest:
        if document["writer"] not in self._replayed:
            self._replayed = {document["writer"]: Manifest.replay(self._lineage(version, document), version)}
        return self._replayed[document["writer"]]

    def _lineage(self, version: int, document: Document) -> list[Document]:
        lineage = [document]
        while parent := lineage[-1].get("parent"):
            if self._summarised is None:
                self._by_writer |= (summarised := self._read_summary())
                self._summarised = set(summarised)
            if parent not in self._by_writer:
                found = self.files.read(version - len(lineage))
                if found["writer"] != parent:
                    raise damaged(self.files.file(version - len(lineage)), "the next one does not follow it")
                self._by_writer[parent] = found
            lineage.append(self._by_writer[parent])
        return lineage[::-1]

    def _read_summary(self) -> dict[str, Document]:
        with suppress(StorageError, OSError, EOFError, zlib.error):
            summary = decode("store", gzip.decompress(self._summary.read()), self._summary)
            return {document["writer"]: document for document in summary["manifests"]}
        return {}
