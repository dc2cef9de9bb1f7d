"""`rvfldl predict`."""

import argparse
import logging

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.parsers import Commands, add_model_command
from rvfldl_dask._cli.printing import counted, print_written, printable
from rvfldl_dask._cli.read_flags import read_options


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def add_commands(commands: Commands) -> None:
    text = (
        "Write a row for each sample in order: its key and ID columns, then its class under `label` or its "
        "number under `prediction`. Images also get the column `file`. Named columns are matched to the "
        "model's by name. The output is Parquet if its name ends in .parquet."
    )
    summary = "write a model's predictions as CSV or Parquet"
    parser = add_model_command(commands, "predict", _predict, summary, text, "OUT.csv")
    parser.add_argument("--proba", action="store_true", help="add each class's probability, as proba_CLASS")
    parser.add_argument(
        "--top-k",
        type=int,
        metavar="K",
        help="add the K likeliest classes, as top1_label, top1_proba and so on",
    )
    parser.add_argument(
        "--interval",
        type=float,
        metavar="COVERAGE",
        help="add a regressor's interval, such as 0.9, as lower and upper",
    )
    parser.add_argument(
        "--quantiles",
        type=numbers,
        default=(),
        metavar="Q,Q",
        help="add a regressor's quantiles, such as 0.1,0.5,0.9, as quantile_0.1 and so on",
    )
    parser.add_argument(
        "--explain",
        type=int,
        metavar="K",
        help="add the K columns that contribute most, as reason1_column, reason1_value, reason1_contribution "
        "and so on, and the baseline as reason_baseline",
    )
    parser.add_argument(
        "--model-version", action="store_true", help="add the registry's version, as model_version"
    )


def _predict(args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.prediction import Extras, check_extras, pinned, write_predictions
    from rvfldl_dask.storage._files import require_new_file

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
