"""Columns that come and go. No segment changes: each batch only lists anew where its columns lie."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rvfldl_dask.storage._manifest import Batch, Manifest
from rvfldl_dask.storage._schema import Schema


def with_features(manifest: Manifest, names: Sequence[str], new: Schema | None = None) -> Manifest:
    """The store with these features. One that it lacks has its kind from `new`, and is a gap in its rows."""
    old = manifest.layout
    if old.feature_names is None or tuple(names) == old.feature_names:
        return manifest
    kinds = {name: kind for batch in manifest.batches for name, (_, kind) in batch.idle_columns.items()}
    empty: set[str] = set()
    for schema in filter(None, (new, old)):
        given = schema.feature_names or ()
        kinds |= zip(given, schema.kinds.tolist(), strict=True)
        empty = empty - set(given) | {given[at] for at in schema.empty_columns}
    layout = replace(
        old,
        n_features=len(names),
        feature_names=tuple(names),
        image_shape=None,
        column_kinds=tuple(map(kinds.__getitem__, names)) if {*map(kinds.get, names)} != {"number"} else None,
        empty_columns=tuple(at for at, name in enumerate(names) if name in empty),
        time_column=old.time_column if old.time_column in (*names, "none") else None,
    )
    batches = (batch for batch in manifest.batches if not batch.former_layout and not batch.only_labels)
    return replace(manifest, layout=layout).with_batches(_moved(batch, old, layout) for batch in batches)


def _moved(batch: Batch, old: Schema, new: Schema) -> Batch:
    old_names, names = old.feature_names or (), new.feature_names or ()
    held = zip(old_names, batch.columns or range(old.n_features), old.kinds.tolist(), strict=True)
    idle = batch.idle_columns | {name: (place, kind) for name, place, kind in held if place >= 0}
    columns = [
        idle.pop(name)[0] if name in idle and idle[name][1] == kind else -1
        for name, kind in zip(names, new.kinds.tolist(), strict=True)
    ]

    def moved(counts: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        return tuple((names.index(old_names[at]), count) for at, count in counts if old_names[at] in names)

    gaps, n_categories = moved(batch.gaps), moved(batch.n_categories)
    return replace(batch, columns=columns, idle_columns=idle, gaps=gaps, n_categories=n_categories)


def making_room(manifest: Manifest, new: Schema, ignored: Collection[str]) -> Manifest:
    """The store with the further columns of a source, and without those that are now `ignored`."""
    names, given = manifest.layout.feature_names, new.feature_names
    if names is None or given is None or set(names).isdisjoint(given) or manifest.layout.image_shape:
        return manifest
    if manifest.is_empty:  # a stray file must not set the columns that all later ones need
        return manifest
    known = set(names)
    kept = [name for name in names if name not in ignored]
    return with_features(manifest, kept + [name for name in given if name not in known], new)


def after_withdrawal(manifest: Manifest, amended: Batch) -> Manifest:
    """A column goes with the last live batch that has it, and returns when that batch does."""
    layout, live = manifest.layout, [batch for batch in manifest.live if not batch.only_labels]
    if layout.feature_names is None or not live:
        return manifest
    names = [
        name
        for at, name in enumerate(layout.feature_names)
        if any(batch.columns is None or batch.columns[at] >= 0 for batch in live)
    ]
    ignored = {name for batch in live if batch.number != amended.number for name in batch.idle_columns}
    back = [name for name in amended.idle_columns if name not in (*ignored, *names) and not amended.withdrawn]
    return with_features(manifest, names + back)
