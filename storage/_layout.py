"""Which rows may join a store, and the schema that it then has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._schema import Schema
from rvfldl_dask.storage._words import quoted

_FOUNDING_CANDIDATES = 20
_LABELS = {None: "no labels", "classification": "labels", "regression": "numeric targets"}


def admit(store: Schema, new: Schema, source: str) -> tuple[Schema, list[int] | None]:
    """The schema after rows from `source` join, and the order in which to take their columns."""
    columns = None
    if store.feature_names and new.feature_names and store.feature_names != new.feature_names:
        columns = _match_columns(store.feature_names, new.feature_names, source)
    if store.image_shape and new.image_shape and store.image_shape != new.image_shape:
        mine, theirs = ("x".join(map(str, schema.image_shape or ())) for schema in (store, new))
        raise InputError(f"{source} has images of {theirs}, but the store has images of {mine}")
    if new.n_features != store.n_features:
        raise InputError(f"{source} has {new.n_features} features, but the store has {store.n_features}")
    _require_same_target(store, new, source)
    if store.key_columns and new.key_columns and store.key_columns != new.key_columns:
        theirs, mine = quoted(new.key_columns), quoted(store.key_columns)
        raise InputError(f"{source} has the key {theirs}, but the store has the key {mine}")
    _require_same_notation(store, new, source)
    joined = replace(
        store.with_notations_of(new),
        feature_names=store.feature_names or new.feature_names,
        image_shape=store.image_shape or new.image_shape,
        label_column=store.label_column or new.label_column,
        id_columns=tuple(dict.fromkeys(store.id_columns + new.id_columns)),
        time_column=new.time_column or store.time_column,
        group_column=new.group_column or store.group_column,
        key_columns=store.key_columns or new.key_columns,
        weight_column=new.weight_column or store.weight_column,
        text_columns=tuple(dict.fromkeys(store.text_columns + new.text_columns)),
        ignored_columns=tuple(sorted({*store.ignored_columns, *new.ignored_columns})),
    )
    return _with_kinds(joined, new, columns or range(store.n_features), source), columns


def admits(store: Schema, new: Schema) -> bool:
    with suppress(InputError):
        return bool(admit(store, new, ""))
    return False


def _require_same_target(store: Schema, new: Schema, source: str) -> None:
    if new.task != store.task:
        mine = _LABELS[store.task] if store.task else "none"
        advice = f"; pass --task {store.task} if these are the same" if store.task and new.task else ""
        raise InputError(f"{source} has {_LABELS[new.task]}, but the store has {mine}{advice}")
    # As with classes, a single target may go by another name.
    targets = [schema.target_names or () for schema in (new, store)]
    if targets[0] != targets[1] and max(map(len, targets)) > 1:
        theirs, mine = map(quoted, targets)
        raise InputError(f"{source} has the targets {theirs}, but the store has {mine}")


def _require_same_notation(store: Schema, new: Schema, source: str) -> None:
    """Files that arrive together may each have been the first to fill a column."""
    known = dict(store.notations or ())
    for key, theirs in new.notations or ():
        mine = known.get(key, theirs)
        if any(
            (getattr(mine, how) or 0) != (getattr(theirs, how) or 0) for how in ("unit", "digits", "true")
        ):
            raise InputError(f"{source} writes column {key!r} otherwise than the other files; add it alone")


def _with_kinds(store: Schema, new: Schema, columns: Sequence[int], source: str) -> Schema:
    if not (store.column_kinds or new.column_kinds or store.empty_columns):
        return store
    kinds, given = store.kinds.tolist(), new.kinds.tolist()
    empty, lacking = set(store.empty_columns), set(new.empty_columns)
    for at, place in enumerate(columns):
        if place in lacking:
            continue
        if at in empty:
            kinds[at] = given[place]
            empty.remove(at)
        elif kinds[at] != given[place]:
            raise InputError(
                f"in {source}, {store.column(at)} is a {given[place]}, but in the store it is a {kinds[at]}"
            )
    typed = None if set(kinds) == {"number"} else tuple(kinds)
    return replace(store, column_kinds=typed, empty_columns=tuple(sorted(empty)))


def founding_layout(sources: Iterable[tuple[Schema, int]]) -> Schema:
    """Of schemas and their numbers of rows, the one that admits most rows, so that no stray file sets it."""
    rows: Counter[Schema] = Counter()
    for schema, n_samples in sources:
        rows[schema] += n_samples
    largest = rows.most_common()

    def founded(schema: Schema) -> tuple[int, Schema]:
        total = 0
        for other, n_samples in largest:  # a schema without names takes those of the largest that has some
            with suppress(InputError):
                schema, total = admit(schema, other, "")[0], total + n_samples
        return total, schema

    candidates = dict(largest[:_FOUNDING_CANDIDATES])
    return max((founded(schema) for schema in rows if schema in candidates), key=lambda pair: pair[0])[1]


def _match_columns(wanted: Sequence[str], given: Sequence[str], source: str) -> list[int]:
    missing, extra = Counter(wanted) - Counter(given), Counter(given) - Counter(wanted)
    faults = [f"lacks the store's columns {quoted(missing)}"] if missing else []
    faults += [f"has columns that the store lacks: {quoted(extra)}"] if extra else []
    if faults:
        raise InputError(f"{source} " + ", and ".join(faults))
    places = {name: place for place, name in enumerate(given)}
    if len(places) < len(given):
        raise InputError(f"{source} has its columns in another order, and some of them share a name")
    return [places[name] for name in wanted]
