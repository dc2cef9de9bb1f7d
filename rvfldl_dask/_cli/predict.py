"""`rvfldl predict`."""

import argparse
from typing import Any

from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
from rvfldl_dask._cli.printing import counted, printable
from rvfldl_dask._cli.read_flags import add_read_flags, read_options


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="write a model's predictions as CSV",
        description="Write a header, then a row for each sample in order, with its class under `label`. "
        "Images also get the column `file`. Named columns are matched to the model's by name.",
    )
    parser.add_argument("model", metavar="MODEL", help="a model or registry")
    parser.add_argument("source", metavar="SOURCE", help="a store, or anything that `rvfldl ingest` reads")
    parser.add_argument(
        "out", metavar="OUT.csv", help="a new file or fsspec URL; it appears only when complete"
    )
    parser.add_argument("--proba", action="store_true", help="add each class's probability, as proba_CLASS")
    parser.add_argument(
        "--top-k",
        type=int,
        metavar="K",
        help="add the K likeliest classes, as top1_label, top1_proba and so on",
    )
    add_read_flags(parser)
    add_cluster_flags(parser)
    parser.set_defaults(run=_predict)


def _predict(args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.prediction import check_request, write_predictions
    from rvfldl_dask.storage._location import redact

    options, model = read_options(args), read_model(args.model)
    check_request(model, args.out, args.top_k)
    with open_executor(args) as executor:
        count = write_predictions(model, args.source, args.out, executor, options, args.proba, args.top_k)
    print(printable(f"Wrote {counted(count, 'row')} to {redact(args.out)}"))
