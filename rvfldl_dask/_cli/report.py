"""`rvfldl report`."""

import argparse
from typing import Any

from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
from rvfldl_dask._cli.printing import printable
from rvfldl_dask._cli.read_flags import add_read_flags, read_options
from rvfldl_dask._errors import StorageError


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="write an HTML page about a model",
        description="Write one self-contained HTML page: the model's scores, its worst mistakes, "
        "a table's columns or a dictionary's atoms, and how the training went.",
    )
    parser.add_argument("model", metavar="MODEL", help="a model or registry")
    parser.add_argument("source", metavar="STORE", help="a store, or anything that `rvfldl ingest` reads")
    parser.add_argument("out", metavar="OUT.html", help="a new file or fsspec URL")
    add_read_flags(parser)
    add_cluster_flags(parser)
    parser.set_defaults(run=_report)


def _report(args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.inputs import open_input
    from rvfldl_dask._report.page import build_report
    from rvfldl_dask.storage._files import locate
    from rvfldl_dask.storage._location import redact

    out = locate(args.out)
    if out.exists():
        raise StorageError(f"{out} already exists; choose another path, or remove it")
    out.require_writable()
    options, model = read_options(args), read_model(args.model)
    source = open_input(args.source, options, model)
    with open_executor(args, source.stores) as executor:
        page = build_report(model, source, executor, redact(args.model), redact(args.source), options.shape)
    out.write(page.encode(errors="backslashreplace"))
    print(printable(f"Wrote {redact(args.out)}"))
