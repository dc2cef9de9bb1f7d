"""`rvfldl report`."""

import argparse

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import print_written
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations.inputs import open_input
from rvfldl_dask._report.incumbent import read_incumbent
from rvfldl_dask._report.page import build_report
from rvfldl_dask.storage import Registry
from rvfldl_dask.storage._files import require_new_file
from rvfldl_dask.storage._kinds import kind_of, split_version
from rvfldl_dask.storage._location import redact


def report(args: argparse.Namespace) -> None:
    out = require_new_file(args.out)
    options, model = read_options(args), read_model(args.model)
    source = open_input(args.source, options, model)
    address, version = split_version(args.model)
    history = []
    if kind_of(address) == "registry" and (version := version or Registry(address).current()):
        history = Registry(address).record(version).get("history", [])
    with open_executor(args, source.stores) as executor:
        incumbent = args.incumbent and read_incumbent(
            args.incumbent, args.source, options, model, source, executor
        )
        names = redact(args.model), redact(args.source)
        page = build_report(model, source, executor, *names, options.shape, history, incumbent)
    out.write(page.encode(errors="backslashreplace"))
    print_written(args.out)
