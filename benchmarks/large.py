"""Ingest, train and predict on 6,000,000 rows of shifted MNIST against 600,000, and add 1% to the model.

Each is a whole `rvfldl` command, with K = 450 and L = 1000. The files take about 8 GB. With --work, the
steps can be run one at a time, in order.
"""

import shutil
from pathlib import Path

import numpy as np
from commands import HEADER, Cost, add_work_flag, compare, rvfldl, train, work_folder
from common import load, parser, print_table
from shifted_mnist import as_files

STEPS = ("write", "ingest", "train", "predict")


def growth(step: str, small: Cost, large: Cost) -> list[list[str]]:
    return [
        compare(f"{step}, time", large.seconds, small.seconds, "s", "<= 10.5"),
        compare(f"{step}, peak memory", large.memory / 1e9, small.memory / 1e9, "GB", "<= 1.2"),
    ]


def ingest(files: tuple[Path, Path], store: Path) -> Cost:
    shutil.rmtree(store, ignore_errors=True)
    return rvfldl("ingest", files[0], store, "--labels", files[1])


def add_rows(files: tuple[Path, Path], store: Path, model: Path, full: Cost) -> list[list[str]]:
    updated = model.with_name("updated")
    shutil.rmtree(updated, ignore_errors=True)
    append = rvfldl("ingest", files[0], store, "--labels", files[1], "--append")
    update = rvfldl("update", model, store, updated, "--json")
    assert update.summary["n_samples"] == full.summary["n_samples"] + len(np.load(files[1]))
    print("Update:", {stage: round(value, 2) for stage, value in update.summary["stage_seconds"].items()})
    return [
        compare("update with 1% more / full training", update.seconds, full.seconds, "s", "<= 0.05"),
        compare("the same with its ingest", append.seconds + update.seconds, full.seconds, "s", "<= 0.05"),
    ]


def predict(model: Path, store: str, labels: Path) -> Cost:
    out = model.with_name("predictions.csv")
    out.unlink(missing_ok=True)
    cost = rvfldl("predict", model, store, out)
    found, expected = np.loadtxt(out, np.uint8, delimiter=",", skiprows=1), np.load(labels)
    print(f"Predicted {len(found):,} rows, {np.mean(found == expected):.2%} of them rightly")
    return cost


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    arguments.add_argument("--rows", type=int, default=6_000_000, help="the larger size")
    args = arguments.parse_args()
    mnist, sizes, rows = load(args.data, "MNIST"), (args.rows // 10, args.rows), []
    with work_folder(args.work) as work:
        files = [as_files(mnist, size, work) for size in sizes]
        more = as_files(mnist, args.rows // 100, work, first_copy=-(-args.rows // len(mnist.X_train)))
        stores, models = ([work / f"{kind}-{size}" for size in sizes] for kind in ("store", "model"))
        # Version 1 of a store is what it held before the 1% was appended.
        first = [f"{store}@1" for store in stores]
        if "ingest" in args.steps:
            rows += growth("ingest", *map(ingest, files, stores))
        if "train" in args.steps:
            small, large = map(train, first, models)
            for cost in (small, large):
                print({stage: round(value, 2) for stage, value in cost.summary["stage_seconds"].items()})
            rows += growth("train", small, large) + add_rows(more, stores[1], models[1], large)
        if "predict" in args.steps:
            rows += growth("predict", *map(predict, models, first, (labels for _, labels in files)))
    if rows:
        print_table(HEADER, rows)


if __name__ == "__main__":
    main()
