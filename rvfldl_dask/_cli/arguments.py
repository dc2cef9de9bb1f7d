"""Every command's arguments. Nothing heavy is imported here, so help and mistakes show at once."""

import argparse
from typing import Any, TypeAlias

from rvfldl_dask._cli.cluster_flags import add_cluster_flags
from rvfldl_dask._cli.read_flags import add_read_flags
from rvfldl_dask._version import __version__

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"  # noqa: SLF001

_MODEL = "a model or registry"
_STORE = "a store that `rvfldl ingest` made"
_NEW_MODEL = "a new folder or URL for the model, or a registry"
_NEW_OUTPUT = "a new path or URL; it appears only when complete"


class _Command:
    """`run` names its function, as "module:function". That module is imported only if the command runs."""

    def __init__(self, commands: _Commands, name: str, run: str, summary: str, details: str = "") -> None:
        description = details or f"{summary[0].upper()}{summary[1:]}."
        self.parser = commands.add_parser(name, help=summary, description=description)
        self.parser.set_defaults(run=run)

    def add(self, usage: str, text: str, group: Any = None, **how: Any) -> None:
        """`usage` is the argument's name and what stands for its value; a flag without one is a switch."""
        name, _, metavar = usage.partition(" ")
        how |= {"metavar": metavar} if metavar else {"action": "store_true"}
        (group or self.parser).add_argument(name, help=text, **how)

    def applying(self, source: str, out: str = "") -> "_Command":
        """With the arguments of a command that applies a model. Help calls its paths `source` and `out`."""
        self.add("model MODEL", _MODEL)
        self.add(f"source {source}", "a store, or anything that `rvfldl ingest` reads")
        if out:
            self.add(f"out {out}", _NEW_OUTPUT)
        add_read_flags(self.parser)
        add_cluster_flags(self.parser)
        return self

    def training(self) -> "_Command":
        """With a store, and the flags that say which model to train on it."""
        self.add("store STORE", _STORE)
        self.add("--preset NAME", "default, paper, image, sparse, svgdl or gebddl", default="default")
        self.add("--set PARAM=VALUE", "a parameter; may be repeated", action="append", default=[])
        self.add("--seed N", "the seed of every random draw (default: 0)", type=int)
        self.add("--unlabelled", "ignore the labels: learn a dictionary alone")
        text = "regression learns whole-number classes as numbers (default: the store's task)"
        self.add("--task classification|regression", text, choices=("classification", "regression"))
        add_cluster_flags(self.parser)
        return self


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rvfldl", description="Nonlinear dictionary learning and prediction in closed form."
    )
    parser.add_argument("--version", action="version", version=f"rvfldl-dask {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add_commands in (_flows, _data, _training, _using, _registries, _codes):
        add_commands(commands)
    return parser


def _flows(commands: _Commands) -> None:
    details = "Write scikit-learn's handwritten digits and a config into a folder, and run the config."
    demo = _Command(commands, "demo", "flow:demo", "run the whole flow on bundled data", details)
    demo.add("folder FOLDER", "where to work (default: %(default)s)", nargs="?", default="rvfldl-demo")
    demo.add("--json", "print the result as JSON")

    details = (
        "Ingest new files, check them, train or update, evaluate, gate and publish, as a Prefect flow. "
        "The exit status is 3 if the gate refuses the model, and 4 if another run is at work."
    )
    run = _Command(commands, "run", "flow:run", "run a config's flow once", details)
    run.add("config CONFIG.toml", "the config file")
    either = run.parser.add_mutually_exclusive_group()
    run.add("--retrain", "train in full, even if nothing is new", either)
    run.add("--predict", "run the prediction flow of [predict] instead", either)
    run.add("--json", "print the result as JSON")

    details = (
        "Run the training flow on the config's [schedule], and the prediction flow on that of [predict], "
        "until stopped. Without PREFECT_API_URL it starts a Prefect server on loopback."
    )
    serve = _Command(commands, "serve", "flow:serve", "run a config's flows on their schedules", details)
    serve.add("config CONFIG.toml", "the config file")
    serve.add("--port PORT", "port of the server that it starts (default: 4200, if free)", type=int)


def _data(commands: _Commands) -> None:
    details = (
        "Convert files into a zarr store, and print how they were understood. Each file, or each folder of "
        "images, becomes a batch. All are added in one atomic step, or none."
    )
    ingest = _Command(commands, "ingest", "store:ingest", "convert files into a zarr store", details)
    ingest.add("source SOURCE", "a file, folder, quoted pattern or URL")
    ingest.add("store STORE", "a new folder or fsspec URL, unless --append is given")
    ingest.add(
        "--append",
        "add to the store if there is one; a source that it already has is not added twice, and one that "
        "changed since is reported with exit status 1, unless the store has a key",
    )
    ingest.add("--again", "with --append, add a source even if it is known or has changed")
    ingest.add("--chunk-rows N", "rows in a chunk (default: 4096, fewer for wide rows)", type=int)
    add_read_flags(ingest.parser)
    add_cluster_flags(ingest.parser)

    details = (
        "Take a batch out of a store's later versions. Its rows stay on disk, and its source is not ingested "
        "again until it changes. The next update of a model forgets the batch."
    )
    withdraw = _Command(commands, "withdraw", "store:withdraw", "take a bad batch out of a store", details)
    withdraw.add("store STORE", "the store's folder or URL")
    withdraw.add("batch BATCH", "its number, as `rvfldl info` lists it", type=int)
    either = withdraw.parser.add_mutually_exclusive_group()
    withdraw.add("--reason TEXT", "why; `rvfldl info` shows it", either)
    withdraw.add("--undo", "put a withdrawn batch back", either)

    details = "Describe a store and its batches, a model, or a registry's current model."
    info = _Command(commands, "info", "info:info", "describe a store or a model", details)
    info.add("path STORE|MODEL", "a folder or URL; PATH@N is version N of a store or a registry")
    info.add("--json", "print everything, as JSON")
    info.add("--verify", "read all the data and check its checksums")

    details = (
        "Erase rows for good from the store, the checkpoints and every model version. A model without them "
        "becomes current first, whatever the gate would say. If interrupted, run it again. The exit status "
        "is 4 if another run is at work."
    )
    erase = _Command(commands, "erase", "erase:erase", "erase rows from a config's store and models", details)
    erase.add("config CONFIG.toml", "the config file")
    erase.add("--keys FILE", "a table with the store's key columns, or another ID column", required=True)
    erase.add("--json", "print the receipt as JSON")


def _training(commands: _Commands) -> None:
    train = _Command(commands, "train", "train:train", "train a model on a store").training()
    train.add("model MODEL", _NEW_MODEL)
    train.add("--plan", "print the memory, work and traffic needed, and stop")
    train.add("--threads N", "with --plan: the threads of each of --workers, which need not exist", type=int)
    train.add("--rows N", "with --plan: plan for N rows like the store's", type=int)

    update = _Command(commands, "update", "train:update", "learn the rows appended since a model was trained")
    update.add("model MODEL", _MODEL)
    update.add("store STORE", "the store that it was trained on")
    update.add("new_model NEW_MODEL", _NEW_MODEL)
    update.add("--decay F", "multiply earlier weights by F for each new batch", type=float)
    add_cluster_flags(update.parser)
    for command in (train, update):
        command.add("--json", "print the model's summary as JSON")
        command.add("--checkpoint FOLDER", "where sums are kept until the end (default: beside the model)")

    summary = "search for the best parameters and write them as a config"
    details = (
        "Without --try, vary K, L, sigma2, tau, gamma, the penalties and the SVC's degree and C in turn, "
        "starting from the preset. Candidates that differ only in penalties or in the SVC share their sums."
    )
    tune = _Command(commands, "tune", "tune:tune", summary, details).training()
    tune.add("config CONFIG.toml", "a new file, for `rvfldl run`")
    text = "values to try; may be repeated, and every combination is tried"
    tune.add("--try PARAM=A,B,...", text, dest="choices", action="append", default=[])
    text = "the share of rows that only scores the candidates (default: 0.2)"
    tune.add("--validation-fraction F", text, type=float, default=0.2)
    tune.add("--metric KEY", "the score to follow, as `evaluate --json` names it")
    tune.add("--json", "print the trials as JSON")

    summary = "score a store's last periods, each before it is learned"
    details = (
        "Train on the earlier rows; then predict each later period, and learn it. Beside each score stands "
        "that of a naive forecast: the mean, or the commonest class, of the period before."
    )
    backtest = _Command(commands, "backtest", "backtest:backtest", summary, details).training()
    backtest.add("--periods N", "how many (default: 5)", type=int, default=5)
    backtest.add("--json", "print one JSON object")


def _using(commands: _Commands) -> None:
    evaluate = _Command(commands, "evaluate", "evaluate:evaluate", "score a model on a store or a file")
    evaluate.applying("STORE").add("--json", "print one JSON object")

    summary = "write a model's predictions as CSV or Parquet"
    details = (
        "Write a row for each sample in order: its key and ID columns, then its class under `label` or its "
        "number under `prediction`. Images also get the column `file`. Named columns are matched to the "
        "model's by name. The output is Parquet if its name ends in .parquet."
    )
    predict = _Command(commands, "predict", "predict:predict", summary, details).applying("SOURCE", "OUT.csv")
    predict.add("--proba", "add each class's probability, as proba_CLASS")
    predict.add("--top-k K", "add the K likeliest classes, as top1_label, top1_proba and so on", type=int)
    text = "add a regressor's interval, such as 0.9, as lower and upper"
    predict.add("--interval COVERAGE", text, type=float)
    text = "add a regressor's quantiles, such as 0.1,0.5,0.9, as quantile_0.1 and so on"
    predict.add("--quantiles Q,Q", text, type=numbers, default=())
    text = (
        "add the K columns that contribute most, as reason1_column, reason1_value, reason1_contribution and "
        "so on, and the baseline as reason_baseline"
    )
    predict.add("--explain K", text, type=int)
    predict.add("--model-version", "add the registry's version, as model_version")

    details = (
        "Write a classifier or a regressor as one file that predicts with onnxruntime alone. It holds no "
        "training row, and its held-out score is printed beside the model's. Needs the extra 'onnx'."
    )
    export = _Command(commands, "export", "export:export", "write a model as an ONNX file", details)
    export.add("model MODEL", _MODEL)
    export.add("out OUT.onnx", _NEW_OUTPUT)
    export.add("--exact", "write the model as it is, with the training rows that it holds")

    details = (
        "Write one self-contained HTML page: the model's scores, also by period and segment, its worst "
        "mistakes, a table's columns or a dictionary's atoms, and how the training went."
    )
    report = _Command(commands, "report", "report:report", "write an HTML page about a model", details)
    text = "compare with the model in use, whose predictions, classes or scores this column holds"
    report.applying("STORE", "OUT.html").add("--incumbent COLUMN", text)


def _registries(commands: _Commands) -> None:
    actions = commands.add_parser(
        "models",
        help="list, promote or roll back the versions in a registry",
        description="Manage a registry of models. Other commands take REGISTRY for its current version, and "
        "REGISTRY@N for version N.",
    ).add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, run: str, summary: str) -> _Command:
        command = _Command(actions, name, f"models:{run}", summary)
        command.add("registry REGISTRY", "the registry's folder or URL")
        return command

    listing = action("list", "list_versions", "list the versions with their metrics; * marks the current one")
    listing.add("--json", "print each version's whole record, as JSON")
    promote = action("promote", "promote", "make a version the current one")
    promote.add("version VERSION", "its number", type=int)
    action("rollback", "rollback", "go back to the version that was current before this one")
    add = action("add", "add", "copy a saved model in as a new version, creating the registry if need be")
    add.add("model MODEL", "the model's folder or URL")
    add.add("--promote", "make it the current version")
    prune = action("prune", "prune", "delete old versions, but never the current one or that of a rollback")
    prune.add("--keep N", "how many of the newest versions to keep", type=int, required=True)


def _codes(commands: _Commands) -> None:
    def to_zarr(name: str, summary: str, what: str) -> _Command:
        details = f"Write a zarr array with a row for each sample, in order: {what}."
        return _Command(commands, name, f"codes:{name}", summary, details).applying("SOURCE", "OUT.zarr")

    to_zarr("encode", "write each sample's code", "its code")

    what = "what the linear and nonlinear atoms make of its code, in the units of the training data"
    reconstruct = to_zarr("reconstruct", "write each sample's reconstruction", what)
    reconstruct.add("--from-codes", "SOURCE holds codes, as `encode` writes them")

    denoise = to_zarr("denoise", "remove white noise from samples", "the sample without its noise")
    text = (
        "the noise's standard deviation in the data's units (default: the model's `noise`, or else an "
        "estimate for each sample)"
    )
    denoise.add("--noise SIGMA", text, type=float)

    what = "the sample with its missing values filled in. Give --mask, --missing or both"
    inpaint = to_zarr("inpaint", "fill in missing values", what)
    text = (
        "a .npy file, zarr array or image that is true (1, white) where values are missing; one for each "
        "sample, or one for all"
    )
    inpaint.add("--mask FILE", text)
    inpaint.add("--missing VALUE", "the number that stands for a missing value", type=float)

    summary = "write each sample's reconstruction error as CSV"
    details = (
        "Write a header, then a row for each sample in order, with its mean squared reconstruction error in "
        "the column `error`: the higher, the more novel. Images also get the column `file`."
    )
    _Command(commands, "score", "codes:score", summary, details).applying("SOURCE", "OUT.csv")
