"""Work out the masks of a store's next version: which rows later ones replace, repeat or label.

With a key, a row has the features of the last row under that key, and the last label given for it. A row that
changes neither leaves the earlier one standing. Without a key, a row that is sent again counts once. Only the
rows that share a hash with a new or a withdrawn one are looked at.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._archive import write_archive
from rvfldl_dask.storage._copies import are_sent_again, chance_of_agreement
from rvfldl_dask.storage._hashes import id_texts, row_hashes
from rvfldl_dask.storage._index import Index, among, content_hashes, label_values, repeated
from rvfldl_dask.storage._location import DamagedError, MissingError
from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._masks import MASKS, SUPERSEDED, WAITING, Mask, Rows
from rvfldl_dask.storage._segments import Array
from rvfldl_dask.storage._slices import StoreSlice

_SHOWN = 3
_SAMPLE_RUNS, _RUN_ROWS, _SAMPLE_VALUES = 64, 32, 2**22


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows of new batches, other than those that were simply added."""

    repeated: int = 0
    replaced: int = 0
    labelled: int = 0
    waiting: int = 0
    unknown: int = 0

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        phrases = (
            "sent again, and counted once",
            "replacing an earlier row",
            "giving a stored row its label",
            "waiting for a label",
            "with a label for an unknown key, kept until its row arrives",
        )
        return "; ".join(f"{n:,} {phrase}" for n, phrase in zip(astuple(self), phrases, strict=True) if n)


class KeyFault(InputError):
    """A batch has an empty key, or two different rows with one key."""

    batch: Batch


def _changes(keys: Array, values: Array, chosen: Array) -> Array:
    """Which of the chosen entries give their key another value than the chosen entry before them did."""
    at, found = np.flatnonzero(chosen), np.zeros(len(keys), bool)
    found[at] = True
    found[at[1:]] = (np.diff(keys[at]) != 0) | (np.diff(values[at]) != 0)
    return found


def _last(groups: Array, chosen: Array) -> Array:
    """For each entry, the last chosen entry of its group; -1 if there is none."""
    last = np.full(len(groups), -1)
    np.maximum.at(last, groups[chosen], np.flatnonzero(chosen))
    return last[groups]


class _StoredRows:
    """All stored rows of the live batches, current or not. A *place* counts through them in order."""

    def __init__(self, index: Index, manifest: Manifest) -> None:
        self.store, self.schema, self.batches = index.store, manifest.layout, manifest.live
        self.edges = np.cumsum([0, *(batch.n_samples for batch in self.batches)])
        self.keys = index.read(self.schema, self.batches)
        self.counts: dict[int, RowCounts] = {}

    def slices(self, places: Array) -> Iterator[StoreSlice]:
        """The rows at these rising places, batch by batch."""
        runs = np.split(places, places.searchsorted(self.edges[1:-1]))
        for batch, edge, run in zip(self.batches, self.edges, runs, strict=False):
            if len(run):
                rows = Rows(batch, None if len(run) == batch.n_samples else run - edge)
                yield StoreSlice.of(self.store, self.schema, rows)

    def of_batch(self, places: Array, fact: Callable[[Batch], int]) -> Array:
        """A fact about the batch of each place."""
        return np.array([*map(fact, self.batches)])[self.edges.searchsorted(places, "right") - 1]

    def no_mask(self, n_rows: int = 0) -> Mask:
        labels = np.full((n_rows, len(self.schema.target_names or ()) or 1), np.nan)
        return Mask(np.arange(n_rows), np.full(n_rows, SUPERSEDED, np.int32), labels)

    def by_key(self, places: Array) -> Mask:
        """The mask of these places, which hold every row of their keys."""
        keys = self.keys[places]
        self._require_keys(places[keys == 0])
        labels = self.no_mask(len(places)).labels
        if self.schema.task:
            labels = np.concatenate([labels[:0], *map(label_values, self.slices(places))])
        is_row = np.repeat([not batch.only_labels for batch in self.batches], np.diff(self.edges))[places]
        shared, has_label = among(keys, repeated(keys)), ~np.isnan(labels.sum(axis=1))
        contents = np.zeros(len(places), np.uint64)
        found = (content_hashes(rows, self.schema) for rows in self.slices(places[shared & is_row]))
        contents[shared & is_row] = np.concatenate([contents[:0], *found])
        # A labelled row that is alone under its key stands as it is.
        order = np.flatnonzero(shared | ~is_row | (~has_label & bool(self.schema.task)))
        order = order[np.argsort(keys[order], kind="stable")]
        return self._replayed(places[order], contents[order], labels[order], is_row[order], has_label[order])

    def _replayed(
        self, places: Array, contents: Array, labels: Array, is_row: Array, has_label: Array
    ) -> Mask:
        """The entries are in order of their keys, and under each key in order of arrival."""
        groups = np.unique(self.keys[places], return_inverse=True)[1]
        numbers, entries = self.of_batch(places, lambda batch: batch.number), np.arange(len(places))
        label_hashes = row_hashes(labels, exact=True)
        neighbours = (np.diff(groups) == 0) & (np.diff(numbers) == 0)
        clashes = np.flatnonzero(neighbours & ((np.diff(contents) != 0) | (np.diff(label_hashes) != 0)))
        self._require_no_clash(places[clashes], places[clashes + 1])

        new_row, new_label = _changes(groups, contents, is_row), _changes(groups, label_hashes, has_label)
        row, label = _last(groups, new_row), _last(groups, new_label)
        stands, late = entries == row, (entries == row) & (label >= 0) & (label_hashes[label] != label_hashes)
        owners = np.where(stands, np.maximum(numbers, numbers[label] * (label >= 0)), SUPERSEDED)
        waits = stands & (label < 0) & self.of_batch(places, lambda batch: batch.waits)
        unknown = (entries == label) & (row < 0)
        owners[waits | unknown] = WAITING

        is_first = _changes(groups, groups, is_row)
        outcomes = (~new_row & ~new_label, new_row & ~is_first, new_label & ~new_row & (row >= 0))
        size = self.batches[-1].number + 1
        tallies = [np.bincount(numbers[chosen], minlength=size) for chosen in (*outcomes, waits, unknown)]
        self.counts = {n: RowCounts(*counts) for n, counts in enumerate(np.transpose(tallies).tolist())}
        mask = Mask(places, owners.astype(np.int32), np.where(late[:, None], labels[label], np.nan))
        return mask[np.where(is_row, (owners != numbers) | late, unknown)]

    def by_values(self, places: Array, n_known: int) -> Mask:
        """As `by_key`, without a key. Batches after the first `n_known` are judged here, once and for all."""
        keys = self.keys if len(places) == len(self.keys) else self.keys[places]
        places = places[among(keys, repeated(keys))]
        patterns = np.unique(self.keys[places], return_inverse=True)[1]
        current, copies = np.zeros(len(places), np.int64), np.zeros(len(places), bool)
        cuts, chance = places.searchsorted(self.edges), None
        for at, batch in enumerate(self.batches):
            order = cuts[at] + np.argsort(patterns[cuts[at] : cuts[at + 1]], kind="stable")
            found, firsts, counts = np.unique(patterns[order], return_index=True, return_counts=True)
            if batch.counts_once and batch.number > n_known and current[found].any():
                chance = self._chance_of_agreement() if chance is None else chance
                meeting = -np.expm1(-chance * (self.edges[at] - copies.sum()))
                if not are_sent_again(counts, current[found], batch.n_samples, meeting):
                    self.batches[at] = batch = replace(batch, counts_once=False)
            # Of a row that is stored twice and comes three times, one more counts.
            n_copies = np.minimum(counts, current[found]) * batch.counts_once
            copies[order] = np.arange(len(order)) < np.repeat(firsts + n_copies, counts)
            current[found] += counts - n_copies
            self.counts[batch.number] = RowCounts(repeated=int(n_copies.sum()))
        return replace(self.no_mask(int(copies.sum())), rows=places[copies])

    def _chance_of_agreement(self) -> float:
        """From short runs of rows all through the store, since its files may be sorted."""
        length = np.clip(_SAMPLE_VALUES // (_SAMPLE_RUNS * self.schema.n_features), 1, _RUN_ROWS)
        starts = np.linspace(0, len(self.keys), _SAMPLE_RUNS, endpoint=False, dtype=np.int64)
        places = np.unique(np.minimum(starts[:, None] + np.arange(length), len(self.keys) - 1))
        tables = []
        for rows in self.slices(places):
            columns = [np.concatenate([X for X, _ in rows.read()]), rows.weights()]
            columns += [label_values(rows)] if rows.labelled else []
            tables.append(np.column_stack([*columns, *(rows.id_hashes([name]) for name in rows.id_columns)]))
        return chance_of_agreement(np.concatenate(tables), np.full(len(places), 1 / len(places)))

    def _require_keys(self, empty: Array) -> None:
        if len(empty):
            self._refuse(empty, "an empty key", lambda at: self._row(empty[at]))

    def _require_no_clash(self, firsts: Array, seconds: Array) -> None:
        def pair(at: int) -> str:
            (rows,) = self.slices(np.array([firsts[at], seconds[at]]))
            X = np.concatenate([X for X, _ in rows.read()])
            differing = np.flatnonzero(~np.isclose(X[0], X[1], rtol=0, atol=0, equal_nan=True))[:_SHOWN]
            where = ", ".join(self.schema.column(int(column)) for column in differing)
            return (
                f"{self._row(firsts[at])} and {self._row(seconds[at])} differ in "
                f"{where or 'the label, the weight or an ID'}"
            )

        if len(firsts):
            self._refuse(firsts, "different rows with one key", pair)

    def _refuse(self, places: Array, fault: str, example: Callable[[int], str]) -> None:
        numbers = self.of_batch(places, lambda batch: batch.number)
        batch = next(batch for batch in self.batches if batch.number == numbers.min())
        found = np.flatnonzero(numbers == batch.number)
        shown = "; ".join(map(example, found[np.argsort(places[found])][:_SHOWN]))
        error = KeyFault(f"{batch.source} has {fault} ({len(found):,} in all; rows count from 0): {shown}")
        error.batch = batch
        raise error

    def _row(self, place: int) -> str:
        (rows,) = self.slices(np.array([place]))
        ids = replace(rows, id_columns=self.schema.key_columns).ids()
        assert ids is not None
        key = ", ".join(f"{name} {id_texts(ids[name])[0].as_py() or ''!r:.60}" for name in ids.column_names)
        return f"row {rows.positions()[0]} ({key})"


def _unaffected(manifest: Manifest, fresh: Sequence[Batch], lost: bool) -> bool:
    """Whether the masks plainly stay as they are, so that no index is needed."""
    live = manifest.live
    if lost and any(batch.mask for batch in live):
        return False
    if manifest.layout.key_columns or not fresh:
        return not fresh
    return not any(batch.counts_once and batch.number >= fresh[0].number for batch in live[1:])


def with_masks(
    index: Index, before: Manifest | None, after: Manifest, folder: str
) -> tuple[Manifest, dict[int, RowCounts]]:
    """Bring the masks up to date with a change. New ones are written in `folder`."""
    same_key = before is not None and before.layout.key_columns == after.layout.key_columns
    earlier = {(batch.number, batch.segments) for batch in before.live} if before and same_key else set()
    fresh = [batch for batch in after.live if (batch.number, batch.segments) not in earlier]
    lost = len(after.live) - len(fresh) < len(earlier)
    if _unaffected(after, fresh, lost):
        return after, {}
    store, stored = index.store, _StoredRows(index, after)
    touched, masks = np.zeros(len(stored.keys), bool), []
    for batch, edge in zip(stored.batches, stored.edges, strict=False):
        try:
            mask, whole = Mask.read(store, batch), (batch.number, batch.segments) not in earlier
        except (DamagedError, MissingError):
            mask, whole = stored.no_mask(batch.n_samples), True
        masks.append(mask or stored.no_mask())
        # What a withdrawn batch did to other rows is in their masks, so it need not be readable.
        touched[edge + masks[-1].rows] = lost
        touched[edge : edge + batch.n_samples] |= whole
    if not touched.all():
        touched = among(stored.keys, stored.keys[touched])
    places = np.flatnonzero(touched)
    if after.layout.key_columns:
        found = stored.by_key(places)
    else:
        found = stored.by_values(places, len(before.batches) if before else 0)
    found = found[np.argsort(found.rows)]
    cuts = found.rows.searchsorted(stored.edges)
    for at, (batch, old, edge) in enumerate(zip(stored.batches, masks, stored.edges, strict=False)):
        new = found[np.arange(cuts[at], cuts[at + 1])]
        mask = old[~touched[edge + old.rows]] + replace(new, rows=new.rows - edge)
        if not len(mask.rows):
            stored.batches[at] = replace(batch, mask=None)
        elif any(a.tobytes() != b.tobytes() for a, b in zip(astuple(mask), astuple(old), strict=True)):
            file = f"{folder}/{batch.number}.npz"
            checksum = write_archive(store / MASKS / file, vars(mask), {}, replace=True)
            stored.batches[at] = replace(batch, mask=(file, checksum))
    return after.with_batches(stored.batches), stored.counts
