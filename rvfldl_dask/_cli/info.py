"""`rvfldl info`."""

import argparse
import json
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rvfldl_dask._cli.printing import counted, print_table, printable, some

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store

_BATCH_KEYS = ("number", "source", "added", "n_samples", "n_skipped", "dtype", "withdrawn", "reason")


def add_info(commands: Any) -> None:
    parser = commands.add_parser(
        "info",
        help="describe a store or a model",
        description="Describe a store and its batches, a model, or a registry's current model.",
    )
    parser.add_argument(
        "path", metavar="STORE|MODEL", help="a folder or URL; PATH@N is version N of a store or a registry"
    )
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    parser.add_argument("--verify", action="store_true", help="read all the data and check its checksums")
    parser.set_defaults(run=_info)


def _info(args: argparse.Namespace) -> None:
    from rvfldl_dask.storage._files import locate
    from rvfldl_dask.storage._kinds import kind_of, wrong_kind

    kind = kind_of(args.path)
    if kind is None:
        raise wrong_kind(locate(args.path), "store, model or registry")
    (_store_info if kind == "store" else _model_info)(args)
    if args.verify and not args.json:
        print("\nAll checksums match.")


def store_facts(store: "Store") -> Iterator[tuple[str, str]]:
    """The size of a store in a few lines."""
    yield "rows", f"{store.n_samples:,} in {counted(len(store.batches), 'batch', 'batches')}"
    shape = f", images of {'x'.join(map(str, store.image_shape))}" if store.image_shape else ""
    names = f": {some(store.feature_names, 6)}" if store.feature_names else ""
    yield "features", f"{store.n_features:,} ({store.dtype}{shape}){names}"
    yield "classes", "none" if store.classes is None else f"{len(store.classes):,}: {some([*store.classes])}"


def _store_info(args: argparse.Namespace) -> None:
    from rvfldl_dask.storage import Store
    from rvfldl_dask.storage._files import redact
    from rvfldl_dask.storage._labels import label_text

    store = Store.open(args.path)
    if args.verify:
        store.verify()
    if not args.json:
        print(printable(f"Store {redact(store.url)}, version {store.version}"))
        print_table(store_facts(store), "  ")
        print()
        rows = [("batch", "rows", "added", "source", "")]
        for batch in sorted(store.batches + store.withdrawn, key=lambda batch: batch.number):
            state = f"withdrawn {batch.withdrawn}" + (f": {batch.reason}" if batch.reason else "")
            cells = (str(batch.number), f"{batch.n_samples:,}", batch.added, batch.source)
            rows.append((*cells, state if batch.withdrawn else ""))
        print_table(rows)
        return
    classes = None if store.classes is None else store.classes.tolist()
    facts = {
        "kind": "store",
        "n_samples": store.n_samples,
        "n_features": store.n_features,
        "classes": classes,
        "class_counts": classes and [store.class_counts[label_text(label)] for label in classes],
        "dtype": str(store.dtype),
        "feature_names": store.feature_names,
        "image_shape": store.image_shape,
        "store_id": store.store_id,
        "version": store.version,
        "data_version": store.data_version,
        "batches": [{key: getattr(batch, key) for key in _BATCH_KEYS} for batch in store.batches],
        "withdrawn": [{key: getattr(batch, key) for key in _BATCH_KEYS} for batch in store.withdrawn],
    }
    print(json.dumps(facts, indent=2))


def _model_info(args: argparse.Namespace) -> None:
    from rvfldl_dask.storage import Registry
    from rvfldl_dask.storage._bundle import read_meta, verify_bundle
    from rvfldl_dask.storage._kinds import kind_of, split_version
    from rvfldl_dask.storage._registry import resolve_model

    address, version = split_version(args.path)
    facts: dict[str, Any] = {"kind": "model"}
    if kind_of(address) == "registry":
        registry = Registry(address)
        version = registry.current() if version is None else version
        url = registry.model_url(version)
        facts = {"kind": "registry", "version": version, "current": registry.current()}
    else:
        url = resolve_model(args.path)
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
