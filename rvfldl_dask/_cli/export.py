"""`rvfldl export`."""

import argparse

from rvfldl_dask._cli.printing import printable
from rvfldl_dask._export import export_model
from rvfldl_dask._model.format import read_model
from rvfldl_dask.storage._location import redact

_WITHOUT_ROWS = "It holds no training row: its centres are means of 10 or more, and rarer levels are left out"
_EXACT = (
    "It agrees with the model, and so holds training rows as its centres or atoms, the texts of rare levels, "
    "and each column's extremes. Share it only as you would share the data"
)


def export(args: argparse.Namespace) -> None:
    written = export_model(read_model(args.model), args.out, args.exact)
    print(printable(f"Wrote {redact(args.out)} ({len(written.contents) / 1e6:,.2f} MB)"))
    print(_EXACT if args.exact else _WITHOUT_ROWS)
    print(printable(str(written.scores)))
