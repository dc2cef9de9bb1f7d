"""`rvfldl models`: list a registry's versions, and choose the current one."""

import argparse
import json

from rvfldl_dask._cli.printing import print_table, some
from rvfldl_dask.storage import Registry
from rvfldl_dask.storage._bundle import copy_bundle, read_meta
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._kinds import registry_history, wrong_kind
from rvfldl_dask.storage._registry import resolve_model


def _existing(url: str) -> Registry:
    if not registry_history(locate(url)).numbers():
        raise wrong_kind(locate(url), "registry")
    return Registry(url)


def list_versions(args: argparse.Namespace) -> None:
    versions = _existing(args.registry).versions()
    if args.json:
        print(json.dumps([vars(version) for version in versions], indent=2))
        return
    rows = [("", "version", "added", "action", "data version", "gate", "metrics")]
    for version in versions:
        record = version.record
        passed = (record.get("gate") or {}).get("passed")
        numbers = {key: value for key, value in (record.get("metrics") or {}).items() if type(value) is float}
        metrics = ", ".join(f"{key} {value:.4f}" for key, value in numbers.items())
        if metrics and record.get("validation_rows"):
            metrics += f" on {record['validation_rows']}"
        rows.append(
            (
                "*" if version.current else "",
                str(version.version),
                version.added,
                record.get("action") or "-",
                record.get("data_version") or "-",
                "-" if passed is None else "passed" if passed else "refused",
                metrics or "-",
            )
        )
    print_table(rows)


def promote(args: argparse.Namespace) -> None:
    _existing(args.registry).promote(args.version)
    print(f"Version {args.version} is current.")


def rollback(args: argparse.Namespace) -> None:
    print(f"Version {_existing(args.registry).rollback()} is current again.")


def add(args: argparse.Namespace) -> None:
    model = resolve_model(args.model)[0]
    meta = read_meta(model)
    record = {key: meta["summary"].get(key) for key in ("params", "seed", "data_version")}
    record |= {"action": "add", "package_version": meta["package_version"]}
    version = Registry(args.registry).add(lambda url: copy_bundle(model, url), record, args.promote)
    print(f"Added version {version}{', which is current' if args.promote else ''}.")


def prune(args: argparse.Namespace) -> None:
    deleted = _existing(args.registry).prune(args.keep)
    print(f"Deleted versions: {some(deleted, 50) or 'none'}.")
