"""`rvfldl report`."""

import argparse

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import print_written
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations.inputs import open_input
from rvfldl_dask._report.incumbent import read_incumbent
from rvfldl_dask._report.page import build_report
from rvfldl_dask.storage._files import require_new_file
from rvfldl_dask.storage._location import redact
from rvfldl_dask.storage._registry import resolve_model


def report(args: argparse.Namespace) -> None:
    out = require_new_file(args.out)
    address, registry, version = resolve_model(args.model)
    options, model = read_options(args), read_model(address)
    source = open_input(args.source, options, model)
    history = registry.record(version).get("history", []) if registry and version else []
    with open_executor(args, source.stores) as executor:
        incumbent = args.incumbent and read_incumbent(
            args.incumbent, args.source, options, model, source, executor
        )
        names = redact(args.model), redact(args.source)
        page = build_report(model, source, executor, *names, options.shape, history, incumbent)
    out.write(page.encode(errors="backslashreplace"))
    print_written(args.out)
