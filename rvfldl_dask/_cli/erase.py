"""`rvfldl erase`."""

import argparse
import json
from dataclasses import asdict

from rvfldl_dask._cli.printing import counted, printable, some
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._pipeline import erasing
from rvfldl_dask._pipeline.config import load_config
from rvfldl_dask._pipeline.erasing import Receipt
from rvfldl_dask._pipeline.run_lock import BusyError


def erase(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    try:
        receipt = erasing.erase(config, args.keys, LazyCluster(config.cluster))
    except BusyError as error:
        skipped = {"status": "skipped", "reason": str(error)}
        print(json.dumps(skipped) if args.json else f"Nothing was erased: {error}")
        return 4
    print(json.dumps(asdict(receipt), indent=2) if args.json else "\n".join(map(printable, _lines(receipt))))
    return 0


def _lines(receipt: Receipt) -> list[str]:
    rows = receipt.store
    batches = some([f"{count:,} in batch {number}" for number, count in rows.rows.items()])
    serving = (
        "No version is current." if receipt.current is None else f"Version {receipt.current} is current."
    )
    return [
        f"Erased {counted(sum(rows.rows.values()), 'stored row')}" + (f": {batches}." if batches else "."),
        f"The store held {rows.n_found:,} of the {counted(rows.n_keys, 'value')} of {some(rows.columns)}, "
        "and refuses all of them from now on.",
        f"Deleted the store's versions before {rows.store_version}, its lists of skipped rows, "
        "and the checkpoints.",
        f"Deleted model versions: {some(receipt.deleted_versions, 50) or 'none'}.",
        serving + " It was trained without the rows." * (receipt.trained is not None),
        "Not reached:",
        *(f"  {place}" for place in receipt.not_reached),
    ]
