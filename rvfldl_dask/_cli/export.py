"""`rvfldl export`."""

import argparse

from rvfldl_dask._cli.parsers import Commands
from rvfldl_dask._cli.printing import printable

_WITHOUT_ROWS = "It holds no training row: its centres are means of 10 or more, and rarer levels are left out"
_EXACT = (
    "It agrees with the model, and so holds training rows as its centres or atoms, the texts of rare levels, "
    "and each column's extremes. Share it only as you would share the data"
)


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="write a model as an ONNX file",
        description="Write a classifier or a regressor as one file that predicts with onnxruntime alone. "
        "It holds no training row, and its held-out score is printed beside the model's. Needs the extra "
        "'onnx'.",
    )
    parser.add_argument("model", metavar="MODEL", help="a model or registry")
    parser.add_argument(
        "out", metavar="OUT.onnx", help="a new file or fsspec URL; it appears only when complete"
    )
    parser.add_argument(
        "--exact", action="store_true", help="write the model as it is, with the training rows that it holds"
    )
    parser.set_defaults(run=_export)


def _export(args: argparse.Namespace) -> None:
    from rvfldl_dask._export import export_model
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask.storage._location import redact

    export = export_model(read_model(args.model), args.out, args.exact)
    print(printable(f"Wrote {redact(args.out)} ({len(export.contents) / 1e6:,.2f} MB)"))
    print(_EXACT if args.exact else _WITHOUT_ROWS)
    print(printable(str(export.scores)))
