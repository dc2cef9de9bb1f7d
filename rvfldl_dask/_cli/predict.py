"""`rvfldl predict`."""

import argparse
import logging

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import counted, print_written, printable
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations.prediction import Extras, check_extras, pinned, write_predictions
from rvfldl_dask.storage._files import require_new_file


def predict(args: argparse.Namespace) -> None:
    address, version = pinned(args.model, args.model_version)
    options, model = read_options(args), read_model(address)
    extras = Extras(args.proba, args.top_k, args.interval, version, args.quantiles, args.explain)
    check_extras(model, extras)
    require_new_file(args.out)
    with open_executor(args) as executor:
        scored = write_predictions(model, args.source, args.out, executor, options, extras)
    if drift := model.drift(scored.counts):
        logging.getLogger("rvfldl_dask").warning("Warning: %s", printable(drift))
    print_written(args.out, counted(scored.n_rows, "row"))
