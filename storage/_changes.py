"""Change a store: add batches in one atomic step, or withdraw one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._files import locate, require_vacant
from rvfldl_dask.storage._index import Index, Run
from rvfldl_dask.storage._keys import RowCounts, with_masks
from rvfldl_dask.storage._kinds import kind_of, wrong_kind
from rvfldl_dask.storage._labels import MOST_CLASSES, bare_text
from rvfldl_dask.storage._layout import admit
from rvfldl_dask.storage._limits import MAX_CLASSES
from rvfldl_dask.storage._location import TOKEN, Url, is_abandoned, new_token, now, redact
from rvfldl_dask.storage._manifest import Batch, Manifest, ManifestHistory
from rvfldl_dask.storage._masks import MASKS
from rvfldl_dask.storage._purging import purged
from rvfldl_dask.storage._reshaping import after_withdrawal, making_room
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._segments import SEGMENTS
from rvfldl_dask.storage._store import Store
from rvfldl_dask.storage._tally import Tally
from rvfldl_dask.storage._words import listed

SEEN = "seen"
_MANY_CATEGORIES = 100_000


@dataclass(frozen=True)
class Arrival:
    """A source whose rows are written, and the batch that it will be once it has a number and its columns.

    `ignored` are the store's features that were left out of it.
    """

    batch: Batch
    rows: Tally
    layout: Schema
    ignored: frozenset[str] = frozenset()

    @classmethod
    def of(cls, source: str, stamp: str | None, rows: Tally, layout: Schema) -> Self:
        empty = sorted(at for at, count in rows.gaps.items() if count == rows.n_samples)
        layout = replace(layout, empty_columns=tuple(empty) if layout.feature_names else ())
        content, waits = digest([rows.digests, layout.feature_names]), bool(layout.key_columns)
        return cls(
            Batch(0, source, now(), sorted(rows.label_kinds), stamp, content, waits=waits), rows, layout
        )

    def as_batch(self, number: int, columns: list[int] | None) -> Batch:
        return replace(self.batch, number=number, columns=columns).holding(self.rows)


def _require_class_limit(known: set[str], new: set[str], most: int, source: str) -> None:
    if new and len(known) + len(new) > most:
        raise InputError(
            f"{source} would bring the store to {len(known) + len(new):,} classes, and the limit is {most:,}"
        )


class Draft:
    """The next manifest, to which batches are added one by one. `layout` founds a new or an empty store."""

    def __init__(self, latest: Manifest | None, layout: Schema, most_classes: int) -> None:
        self.manifest = latest.open_to(layout) if latest else Manifest(layout)
        self._most_classes = most_classes
        self._classes = self.manifest.classes
        self._spellings = {bare_text(text): text for text in sorted(self._classes)}

    def add(self, arrival: Arrival) -> tuple[Batch, list[str]]:
        """Return the batch and warnings about it. One that does not fit is an `InputError`."""
        manifest, source = making_room(self.manifest, arrival.layout, arrival.ignored), arrival.batch.source
        if arrival.layout.n_features:
            layout, columns = admit(manifest.layout, arrival.layout, source)
        elif manifest.layout.n_features:  # it has only keys and labels, which must be of the store's kind
            layout, columns, given = manifest.layout, [], arrival.layout
            admit(layout, replace(layout, task=given.task, target_names=given.target_names), source)
        else:
            raise InputError(f"{source} has only keys and labels, and the store has no rows yet")
        new = arrival.rows.class_counts.keys() - self._classes
        _require_class_limit(self._classes, new, self._most_classes, source)
        bare = {text: bare_text(text) for text in sorted(new)}
        twins = [
            f"{text!r} and {self._spellings[key]!r}" for text, key in bare.items() if key in self._spellings
        ]
        warnings = _many_valued(arrival)
        if twins:
            warnings.append(
                f"new classes differ from known ones only by punctuation or case, and count as other "
                f"classes: {listed(twins, 3)}. If they are the same, withdraw this batch and mend its labels"
            )
        before, after = (set(schema.feature_names or ()) for schema in (self.manifest.layout, layout))
        for name in sorted(before ^ after) if before else ():
            fate = "new, and a gap in earlier rows" if name in after else "ignored, in earlier rows too"
            warnings.append(f"column {name!r} is {fate}")
        self._classes |= new
        self._spellings |= {key: text for text, key in bare.items()}
        batch = arrival.as_batch(len(manifest.batches) + 1, columns)
        self.manifest = replace(manifest, layout=layout).with_batches([batch])
        return batch, warnings


def _many_valued(arrival: Arrival) -> list[str]:
    rows, names = arrival.rows, arrival.layout.feature_names
    return [
        f"{arrival.layout.column(at)} has about {rows.n_distinct(at):,} different values in "
        f"{rows.n_samples:,} rows; if it names the rows, pass it as --id-column"
        for at in sorted(rows.sketches)
        if rows.n_distinct(at) >= _MANY_CATEGORIES
        and not (names and names[at] in arrival.layout.text_columns)
    ]


class Transaction:
    """Segments and masks are written in folders of this writer's own; `commit` lists them in a new manifest.

    On leaving, whatever was not committed is deleted again. `counts` tells what became of each batch's rows.
    """

    def __init__(self, url: Url, append: bool = True, chunk_rows: int | None = None, run: Run = map) -> None:
        if chunk_rows is not None and chunk_rows < 1:
            raise InputError(f"chunk_rows must be at least 1, not {chunk_rows}")
        self.place, self._append = locate(url), append
        self.history, self._index = ManifestHistory(self.place), Index(self.place, run)
        self.counts: dict[int, RowCounts] = {}
        self.committed: Manifest | None = None
        self._folders: list[str] = []
        self._uncommitted_masks: list[str] = []
        self._in_doubt = False
        self.manifest = self._admit(self.history.latest())
        self._existed = self.manifest is not None or self.place.exists()
        if self.manifest is None:
            require_vacant(self.place, f"{SEGMENTS}|{MASKS}|manifests|{SEEN}")
            require_vacant(self.place / SEGMENTS, TOKEN)

    @classmethod
    def on_store(cls, url: Url) -> Self:
        """A change to a store that must exist."""
        if kind_of(url) != "store":
            raise wrong_kind(locate(url), "store")
        return cls(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not (self._folders or self._uncommitted_masks) or self._in_doubt:
            return
        try:
            latest = self.history.latest()
            present = (self.place / SEGMENTS).names()
        except StorageError:
            return
        used = latest.folders if latest else set()
        abandoned = filter(is_abandoned, set(present) - used) if latest else ()
        for name in {*self._folders, *abandoned} - used:
            (self.place / SEGMENTS / name).remove()
        for name in set(self._uncommitted_masks) - used:
            (self.place / MASKS / name).remove()
        (self.place / MASKS).remove_if_empty()
        if latest is None and not self._existed:
            for folder in (self.place / SEGMENTS, self.history.files.folder, self.place):
                folder.remove_if_empty()

    def new_folder(self) -> str:
        """A folder for the segments of one source."""
        self._folders.append(new_token())
        return self._folders[-1]

    def commit(self, change: Callable[[Manifest | None], Manifest | None]) -> int:
        """Add `change(latest manifest)`, with its masks, unless it is None. Return the store's version."""
        if any(map(is_abandoned, self._folders[:1])):
            raise StorageError("this ingest took over a week, so another may have cleared its files away")

        def attempt(latest: Manifest | None) -> Manifest | None:
            self._in_doubt = False
            if latest and latest.first_version != (self.manifest.first_version if self.manifest else 1):
                raise StorageError(
                    f"an erasure ran in {self.place} meanwhile, so nothing was changed; try again"
                )
            if (changed := change(self._admit(latest))) is not None:
                new = changed.batches[len(latest.batches) if latest else 0 :]
                changed = purged(self.place, changed, new, self.new_folder)
                self._uncommitted_masks.append(folder := new_token())
                changed, self.counts = with_masks(self._index, latest, changed, folder)
            self._in_doubt = self.place.is_remote
            self.committed = changed
            return changed

        version = self.history.commit(attempt)
        self._in_doubt = False
        if self.committed:
            self._uncommitted_masks.pop()
            self._index.save()
        return version

    def _admit(self, latest: Manifest | None) -> Manifest | None:
        if latest and not self._append:
            raise StorageError(f"the store {self.place} already exists; pass --append to add to it")
        return latest


def _amend(store: Url, number: int, amended: Callable[[Manifest, Batch], Batch]) -> Store:
    def change(latest: Manifest | None) -> Manifest | None:
        assert latest is not None
        if (new := amended(latest, latest.batch(number))) == latest.batch(number):
            return None
        changed = latest.with_batches([replace(new, mask=None)])
        return changed.with_layout(new.former_layout) if new.former_layout else after_withdrawal(changed, new)

    with Transaction.on_store(store) as transaction:
        return Store.open(store, transaction.commit(change))


def withdraw(store: Url, batch: int, reason: str | None = None) -> Store:
    """Take a batch out of the store's later versions, and return the store.

    Its rows stay on disk, since earlier versions hold them.
    The rows that it replaced, and later copies of its own, come back. Withdrawing it again changes nothing.
    """
    why = reason and redact(reason)
    return _amend(
        store, batch, lambda _, old: old if old.withdrawn else replace(old, withdrawn=now(), reason=why)
    )


def restore(store: Url, batch: int) -> Store:
    """Undo the withdrawal of a batch, and return the store."""

    def restored(latest: Manifest, old: Batch) -> Batch:
        if not old.withdrawn:
            raise InputError(f"batch {batch} is not withdrawn")
        if old.former_layout and not latest.is_empty:
            raise InputError(
                f"batch {batch} has other columns than the store has now; "
                "it can be put back once every other batch is withdrawn"
            )
        known, most = latest.classes, MAX_CLASSES if old.stamp else MOST_CLASSES
        _require_class_limit(known, old.class_counts.keys() - known, most, f"batch {batch}")
        return replace(old, withdrawn=None, reason=None, restored=True)

    return _amend(store, batch, restored)
