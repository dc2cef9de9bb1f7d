"""Each public table through `ingest`, `train`, `evaluate` and `predict`, as Parquet and as CSV.

The only flags name the target, the task and the dropped columns. With --flights, the flights table arrives
as monthly Parquet files instead, and the flow runs after each month.
"""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import tomli_w
from commands import add_work_flag, rvfldl, work_folder
from common import parser, print_table
from sklearn.model_selection import train_test_split
from table_sets import TABLES, kept

ALL = TABLES | {
    "mammography": ("mammography", "class", False, ()),
    "shuttle": ("shuttle", "Class", False, ()),
}


def run(data: Path, work: Path, name: str, suffix: str) -> dict[str, float]:
    file, target, regression, dropped = ALL[name]
    frame, work = pd.read_parquet(data / "tables" / f"{file}.parquet"), work / "files"
    if name == "Adult":
        parts = frame, pd.read_parquet(data / "tables" / "adult_test.parquet")
    else:
        parts = train_test_split(frame.dropna(subset=[target]), test_size=0.2, random_state=0)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    train, test, out = (work / f"{own}.{suffix}" for own in ("train", "test", "out"))
    for part, path in zip(parts, (train, test), strict=True):
        getattr(part, f"to_{suffix}")(path, index=False)
    flags = [f"--ignore-column={column}" for column in dropped] + ["--task=regression"] * regression
    rvfldl("ingest", train, work / "store", f"--label-column={target}", *flags)
    rvfldl("train", work / "store", work / "model", "--seed=0")
    scores = rvfldl("evaluate", work / "model", test, "--json").summary
    rvfldl("predict", work / "model", test, out, *["--interval=0.9"] * regression)
    found, truth = getattr(pd, f"read_{suffix}")(out), parts[1][target].to_numpy()
    if not regression:
        metric = "roc_auc" if len(scores["per_class"]) == 2 else "accuracy"
        return {metric: 100 * scores[metric], "predictions right": 100 * (found["label"] == truth).mean()}
    inside = (found.iloc[:, -2] <= truth) & (truth <= found.iloc[:, -1])
    return {"rmse": scores["rmse"], "in the 90% interval": 100 * inside.mean()}


def nightly_flights(data: Path, work: Path) -> None:
    file, target, _, dropped = TABLES["flights"]
    (work / "incoming").mkdir()
    files = {"source": "incoming/*.parquet", "store": "store", "settle": "0s"}
    columns = {"label_column": target, "ignore_columns": list(dropped), "task": "regression"}
    (work / "flights.toml").write_text(
        tomli_w.dumps({"data": files | columns, "model": {"output": "models"}})
    )
    for month, rows in pd.read_parquet(data / "tables" / f"{file}.parquet").groupby("month"):
        rows.to_parquet(work / "incoming" / f"{month:02}.parquet", index=False)
        cost = rvfldl("run", work / "flights.toml")
        print(f"Month {month}, {cost.seconds:.0f} s: {cost.output.strip()}", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=ALL, default=list(ALL))
    arguments.add_argument("--flights", action="store_true")
    args, rows = arguments.parse_args(), []
    with work_folder(args.work) as work:
        if args.flights:
            return nightly_flights(args.data, work)
        for name in args.tables:
            found = [
                kept(work, f"{name}-{own}", partial(run, args.data, work, name, own))
                for own in ("parquet", "csv")
            ]
            rows += [[name, key, *(f"{own[key]:.5g}" for own in found)] for key in found[0]]
    print_table(["Table", "Measure", "Parquet", "CSV"], rows)


if __name__ == "__main__":
    main()
