"""`rvfldl evaluate`."""

import argparse
from typing import Any

from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
from rvfldl_dask._cli.read_flags import add_read_flags, read_options


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="score a model on a store or a file")
    parser.add_argument("model", metavar="MODEL", help="a model or registry")
    parser.add_argument("source", metavar="STORE", help="a store, or anything that `rvfldl ingest` reads")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_read_flags(parser)
    add_cluster_flags(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(args: argparse.Namespace) -> None:
    import json

    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.inputs import open_input

    model = read_model(args.model)
    source = open_input(args.source, read_options(args), model)
    with open_executor(args, source.stores) as executor:
        scores = model.evaluate(source, executor)
    lines = [f"{scores.n_samples:,} samples", *(scores.describe() if scores.n_samples else ())]
    print(json.dumps(scores.as_json(), ensure_ascii=False) if args.json else "\n".join(lines))
