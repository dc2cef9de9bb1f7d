"""`rvfldl info`."""

import argparse
import json
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rvfldl_dask._cli.printing import counted, print_table, printable, some
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._bundle import read_meta, verify_bundle
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._kinds import kind_of, wrong_kind
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._location import redact
from rvfldl_dask.storage._registry import resolve_model

_BATCH_KEYS = ("number", "source", "added", "n_samples", "n_skipped", "n_erased", "dtype")
_SCHEMA_KEYS = ("feature_names", "image_shape", "column_kinds", "task", "label_column", "target_names")
_ROLES = ("id_columns", "key_columns", "group_column", "time_column", "weight_column", "text_columns")
_LISTED_COLUMNS, _LISTED_BATCHES = 60, 200
_PLURALS = {"number": "numbers", "category": "categories", "time": "times"}


def info(args: argparse.Namespace) -> None:
    kind = kind_of(args.path)
    if kind is None:
        raise wrong_kind(locate(args.path), "store, model or registry")
    (_store_info if kind == "store" else _model_info)(args)
    if args.verify and not args.json:
        print("\nAll checksums match.")


def print_store(store: Store) -> None:
    """A store's size and target, and its columns' types: one by one, or for a wide table by kind."""
    listed = store.feature_names is not None and store.n_features <= _LISTED_COLUMNS
    print_table([*_store_facts(store), *([] if listed else _columns_by_kind(store))], "  ")
    if listed:
        print()
        print_table(_column_table(store), "  ")


def _store_facts(store: Store) -> Iterator[tuple[str, str]]:
    yield "rows", f"{store.n_samples:,} in {counted(len(store.batches), 'batch', 'batches')}"
    if store.column_kinds:
        kinds = Counter(store.schema.kinds.tolist())
        held = [counted(kinds[kind], kind, plural) for kind, plural in _PLURALS.items() if kinds[kind]]
    else:
        held = [str(store.dtype), *["sparse"] * any(batch.sparse for batch in store.batches)]
    held += [f"images of {'x'.join(map(str, store.image_shape))}"] if store.image_shape else []
    yield "features", f"{store.n_features:,} ({', '.join(held)})"
    roles = {"key": some(store.schema.key_columns), "weight": store.schema.weight_column}
    roles["text"] = some(store.schema.text_columns)
    yield from ((role, names) for role, names in roles.items() if names)
    if store.id_columns != store.schema.key_columns:
        yield "IDs", some(store.id_columns)
    if store.task:
        targets = store.target_names or [name for name in [store.label_column] if name]
        yield "task", store.task + (f" of {some(targets, 6)}" if targets else "")
    if store.task != "regression":
        classes = store.classes
        yield "classes", "none" if classes is None else f"{len(classes):,}: {some([*classes])}"
    if store.n_unlabelled:
        yield "unlabelled", counted(store.n_unlabelled, "row")
    n_rows, n_labels = store.n_waiting()
    if n_rows or n_labels:
        yield "waiting", f"{counted(n_rows, 'row')} for a label, {counted(n_labels, 'label')} for a row"
    if store.has_gaps:
        yield "gaps", counted(sum(batch.n_gaps for batch in store.batches), "missing value")


def _gaps(store: Store) -> Counter[int]:
    gaps: Counter[int] = Counter()
    for batch in store.batches:
        gaps.update(dict(batch.gaps))
    return gaps


def _column_table(store: Store) -> Iterator[tuple[str, ...]]:
    gaps, values = _gaps(store), Counter[int]()
    for batch in store.batches:
        values |= Counter(dict(batch.n_categories))
    yield "column", "type", "gaps" * store.has_gaps
    for at, (name, kind) in enumerate(zip(store.feature_names or (), store.schema.kinds, strict=True)):
        hedge = "at least " if len(store.batches) > 1 else "about " if values[at] >= 1024 else ""
        size = f", {hedge}{counted(values[at], 'value')}" if values[at] else ""
        yield name, kind + size, f"{gaps[at]:,}" if gaps[at] else ""


def _columns_by_kind(store: Store) -> Iterator[tuple[str, str]]:
    if not (names := store.feature_names):
        return
    for kind, plural in _PLURALS.items():
        if found := [name for name, its in zip(names, store.schema.kinds, strict=True) if its == kind]:
            yield plural, some(found, 6)
    if store.has_gaps:
        yield "most gaps", ", ".join(f"{names[at]} ({n:,})" for at, n in _gaps(store).most_common(6))


def _print_batches(store: Store) -> None:
    batches = sorted(store.batches + store.withdrawn, key=lambda batch: batch.number)
    rows = [("batch", "rows", "added", "source", "")]
    for batch in batches[-_LISTED_BATCHES:]:
        state = f"withdrawn {batch.withdrawn}" + (f": {batch.reason}" if batch.reason else "")
        cells = (str(batch.number), f"{batch.n_samples:,}", batch.added, batch.source)
        rows.append((*cells, state if batch.withdrawn else ""))
    print_table(rows)
    if len(batches) > _LISTED_BATCHES:
        print(f"These are the last {_LISTED_BATCHES} of {len(batches):,} batches; --json lists all.")


def _store_info(args: argparse.Namespace) -> None:
    store = Store.open(args.path)
    if args.verify:
        store.verify()
    if not args.json:
        print(printable(f"Store {redact(store.url)}, version {store.version}"))
        print_store(store)
        print()
        _print_batches(store)
        return
    classes = None if store.classes is None else store.classes.tolist()
    n_waiting, n_unmatched = store.n_waiting()
    facts: dict[str, object] = {
        "kind": "store",
        "n_samples": store.n_samples - store.n_unlabelled,
        "n_features": store.n_features,
        "classes": classes,
        "class_counts": classes and [store.class_counts[label_text(label)] for label in classes],
        "n_unlabelled": store.n_unlabelled + n_waiting,
        "n_unmatched_labels": n_unmatched,
        "dtype": str(store.dtype),
        **{key: getattr(store.schema, key) for key in _SCHEMA_KEYS + _ROLES},
        "n_gaps": sum(batch.n_gaps for batch in store.batches),
        "store_id": store.store_id,
        "version": store.version,
        "data_version": store.data_version,
    }
    keys = (*_BATCH_KEYS, "withdrawn", "reason")
    for name in ("batches", "withdrawn"):
        facts[name] = [{key: getattr(batch, key) for key in keys} for batch in getattr(store, name)]
    print(json.dumps(facts, indent=2))


def _model_info(args: argparse.Namespace) -> None:
    url, registry, version = resolve_model(args.path)
    facts: dict[str, Any] = {"kind": "model"}
    if registry:
        facts = {"kind": "registry", "version": version, "current": registry.current()}
    meta = read_meta(url)
    if args.verify:
        verify_bundle(url)
    facts = {**meta["summary"], "package_version": meta["package_version"], **facts}
    if args.json:
        print(json.dumps(facts, indent=2))
        return
    params = facts.pop("params")
    print_table((key, _brief(value)) for key, value in facts.items() if value not in (None, [], {}))
    print("\nParameters as given")
    print(textwrap.fill(printable(_brief(params)), 100, initial_indent="  ", subsequent_indent="  "))


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_brief(item)}" for key, item in value.items())
    if isinstance(value, list):
        nested = any(isinstance(item, dict | list) for item in value)
        return (
            f"{counted(len(value), 'entry', 'entries')} (see --json)"
            if nested
            else some([*map(_brief, value)])
        )
    return f"{value:.6g}" if isinstance(value, float) else str(value)
